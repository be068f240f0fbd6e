"""Damaged, hostile and old run folders."""

import hashlib
import json
import shutil
import sys

import numpy as np
import pytest
import zstandard
from toys import ROOT, flags, last, same_weights

import qcade
from dqn.replay import buffer
from qcade_core.storage import checkpoints
from qcade_core.storage.pieces import StoredPiece
from qcade_core.storage.run_folder import RunFolder

SETTINGS = {"preset": "mlp", "device": "cpu", "warmup_steps": 100, "eval_every": 300, "eval_episodes": 1}
STORED_RUNS = sorted((ROOT / "tests/stored_runs").glob("format-*/*"))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return qcade.train("CartPole-v1", steps=600, replay_size=1000, out=tmp_path_factory.mktemp("run"), **SETTINGS).path


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def forge(run, change):
    """Edits every checkpoint as a stranger could, with a right checksum."""
    for file in run.glob("checkpoints/*/checkpoint.json"):
        manifest = json.loads(file.read_text())
        change(manifest["content"])
        manifest["sha256"] = hashlib.sha256(json.dumps(manifest["content"], sort_keys=True).encode()).hexdigest()
        file.write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", ["checkpoint.json", "policy.safetensors", "training.safetensors"])
@pytest.mark.parametrize("damage", ["truncated", "altered", "missing"])
def test_damage_is_named_and_resume_falls_back(name, damage, run, original, cli):
    newest = last(run)
    file = newest.path / name
    content = bytearray(file.read_bytes())
    content[content.rindex(b"0")] ^= 1
    file.write_bytes(content[: len(content) // 2] if damage == "truncated" else content)
    if damage == "missing":
        file.unlink()
    status, out, _ = cli("train", "--resume", run)
    assert status == 0 and str(file) in out and "Falling back" in out
    assert same_weights(run, original)


def test_nothing_whole_is_an_error_that_deletes_nothing(run, cli):
    files = list(run.glob("checkpoints/*/policy.safetensors"))
    for file in files:
        file.write_bytes(b"")
    for command in (["eval", run], ["train", "--resume", run]):
        status, _, err = cli(*command)
        assert status == 2 and "policy.safetensors is truncated or altered" in err
    assert all(file.exists() for file in files)


@pytest.mark.parametrize("edit", [lambda text: text[:200], lambda text: text.replace("gamma = 0.99", "gamma = 0.5")])
def test_an_altered_config_is_named_and_repaired(edit, run, cli):
    (run / "config.toml").write_text(edit((run / "config.toml").read_text()))
    assert "config.toml is missing, truncated or altered" in cli("train", "--resume", run, "--steps", 700)[1]
    assert "gamma = 0.99" in (run / "config.toml").read_text()


def test_a_save_that_dies_half_way_leaves_the_first(tmp_path):
    store = checkpoints.CheckpointStore(tmp_path)
    store.save("last", {"step": 1, "config": {}}, {"q": np.ones(2)}, {})
    dying = checkpoints.Pieces({"good": lambda: np.ones(2), "bad": lambda: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        store.save("last", {"step": 2, "config": {}}, {"q": np.zeros(2)}, {"frames": dying})
    assert store.load("last", pytest.fail, training=True).policy["q"].tolist() == [1, 1]


def test_replay_is_saved_incrementally_and_disk_use_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(buffer, "PIECE_BYTES", 1280)  # 80 steps
    packed, compress = [], zstandard.compress
    monkeypatch.setattr(zstandard, "compress", lambda data, level: packed.append(data.nbytes) or compress(data, level))
    settings = SETTINGS | {
        "replay_size": 1600,
        "log_every": 200,
        "checkpoint_minutes": 0,
        "update_every": 100,
    }
    cut = qcade.train("CartPole-v1", steps=8000, out=tmp_path / "cut", **settings)
    assert sum(packed) < 2.5 * 8000 * 16  # whole copies would be 8 times the frames seen
    assert len(list(cut.path.glob("replay/*"))) < 30 and len(list(cut.path.glob("checkpoints/*"))) <= 4
    qcade.train(resume=cut, steps=9000)
    assert same_weights(cut, qcade.train("CartPole-v1", steps=9000, out=tmp_path / "whole", **settings))


def test_a_stored_module_is_imported_only_when_the_user_names_it(run, cli, tmp_path):
    (tmp_path / "strangers_code.py").write_text("")
    forge(run, lambda content: content["config"].update(env="strangers_code:CartPole-v1"))
    config = run / "config.toml"
    config.write_text(config.read_text().replace('"CartPole-v1"', '"strangers_code:CartPole-v1"'))
    for command in (["eval", run], ["train", "--resume", run, "--steps", 700], ["train", "--config", config]):
        status, _, err = cli(*command)
        assert status == 2 and "--env strangers_code:CartPole-v1" in err
    assert qcade.load(run).act([0, 0, 0, 0]) in (0, 1)
    assert "strangers_code" not in sys.modules
    assert cli("eval", run, "--env", "strangers_code:CartPole-v1")[0] == 0
    assert sys.modules.pop("strangers_code")


@pytest.mark.skipif(sys.platform == "win32", reason="making a link takes a privilege")
@pytest.mark.parametrize("name", ["metrics.jsonl", "replay", "run.lock"])
def test_links_out_of_the_folder_are_refused(name, run, cli, tmp_path):
    shutil.move(run / name, tmp_path / "outside")
    (run / name).symlink_to(tmp_path / "outside")
    status, _, err = cli("train", "--resume", run, "--steps", 700)
    assert status == 2 and "is a link" in err


@pytest.mark.parametrize(
    ("change", "command", "message"),
    [
        (lambda c: c["pieces"].update(x={"0": "../../outside"}), "resume", "outside the run"),
        (lambda c: c["config"].update(env="/etc/outside.csv"), "eval", "model.csv is missing"),
        (lambda c: c["config"].update(hidden=10**12), "eval", "--hidden must be"),
        (lambda c: c["config"].update(mlp_layers=[16_384] * 16), "eval", "which its settings call for"),
        (lambda c: c["spaces"].update(shape=[10**6, 10**6]), "eval", "which its settings call for"),
        (
            lambda c: c["config"].update(replay_size=2 * 10**9, batch_size=65_536),
            "resume",
            "GB",
        ),
        (lambda c: c["values"].pop("learner/steps", None), "resume", "not a checkpoint that qcade wrote"),
    ],
)
def test_a_forged_checkpoint_is_refused(change, command, message, run, cli):
    forge(run, change)
    status, _, err = cli(*(["eval", run] if command == "eval" else ["train", "--resume", run, "--steps", 700]))
    assert status == 2 and message in err


def test_a_piece_that_unpacks_to_more_than_its_place_is_refused(tmp_path):
    (tmp_path / "piece").write_bytes(zstandard.compress(bytes(10**7)))
    with pytest.raises(ValueError):
        StoredPiece(tmp_path / "piece").read_into(np.zeros(10, np.uint8))


def test_a_newer_format_asks_for_an_upgrade(run, cli):
    for file in run.glob("checkpoints/*/checkpoint.json"):
        file.write_text(file.read_text().replace('"format": 1', '"format": 99'))
    assert "Upgrade qcade" in cli("eval", run)[2]


def test_every_format_has_stored_runs():
    assert {run.parent.name for run in STORED_RUNS} == {f"format-{n + 1}" for n in range(checkpoints.FORMAT)}


@pytest.mark.parametrize("stored", STORED_RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_opens_whole(stored, cli, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    expected = json.loads((run / "expected.json").read_text())
    q = qcade.load(run, "last").q_values(np.full(expected["shape"], expected["fill"]))
    assert q == pytest.approx(expected["q"], abs=1e-4)
    assert cli("eval", run, "--episodes", 1)[0] == 0
    step = last(run).metadata["step"]
    status, out, _ = cli("train", "--resume", run, *flags(steps=step + 20))
    assert status == 0 and f"Resuming at step {step:,}" in out and "altered" not in out
    assert cli("train", "--config", run / "config.toml", "--steps", 10)[0] == 0


def test_settings_carry_their_schema(run):
    folder = RunFolder(run)
    settings = folder.read_config()
    assert settings["schema"] == folder.checkpoints.load("last", print).metadata["config"]["schema"] == 2
    folder.write_config(settings | {"schema": 3})
    with pytest.raises(qcade.UserError, match="Upgrade qcade"):
        qcade.train(config=folder.config_file)

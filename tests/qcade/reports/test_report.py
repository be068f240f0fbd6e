"""`qcade report`, on run folders with chosen scores."""

import base64
import dataclasses
import html.parser
import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import gymnasium as gym
import pytest

import qcade
from qcade.runs import presets, provenance
from qcade.runs.configuration import config_from_dict
from qcade.runs.presets import read_preset
from qcade_core.estimation.estimate import Estimate
from qcade_core.storage.run_folder import RunFolder


def write_run(path, env, score, seed=0, preset="laptop", summary=(), **settings):
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    values = read_preset(preset) | {"env": env, "seed": seed, "preset": preset, "eval_episode_steps": 0} | settings
    folder.write_config(config_from_dict(values).to_dict())
    rows = [{"step": 100 * i, "seconds": i, "rollout/ep_rew_mean": i + seed, "eval/mean_reward": 999} for i in (1, 2)]
    folder.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    protocol = f"sticky actions {settings.get('sticky_actions', 0)}"
    usual = {"env": env, "protocol": protocol, "steps": 200, "seconds": 2, "finished": True, "score": score}
    folder.write_summary(usual | dict(summary))
    return folder


@pytest.fixture
def report(cli):
    def run(*folders):
        status, out, _ = cli("report", *(folders or ["runs"]), "--json")
        assert status == 0
        return json.loads(out)

    return run


def test_seeds_spellings_and_machines_are_pooled(report):
    write_run("runs/a", "Pong", 14.6)
    write_run("runs/deep/b", "pong", -20.7, seed=1, cores=3)
    write_run("runs/c", "PongNoFrameskip-v4", 14.6, seed=2, device="cpu")
    (group,) = report("runs", "runs/a", "./runs/deep")["groups"]
    assert (group["env"], group["runs"], group["notes"]) == ("Pong", 3, [])
    assert group["mean"] == group["iqm"] == pytest.approx(8.5 / 3)
    assert group["interval"] is None
    assert group["human_normalised"] == pytest.approx(2 / 3)
    assert not Path("report.html").exists()


def test_a_logs_estimate_is_shown_with_its_interval_and_its_doubts(report, cli):
    sure = Estimate(226.4, 197.2, 262.1, 15, 200, 12, 180.3, "better", 0.5, 0)
    doubtful = dataclasses.replace(sure, verdict="cannot tell", doubts=("<b>Log more.</b>",))
    for seed, figures in enumerate([sure.to_summary(), doubtful.to_summary(), sure.to_summary() | {"doubts": 5}]):
        write_run(f"runs/{seed}", "", None, seed, "cloning", {"env": "log.csv", "data": figures}, data="log.csv")
    out = " ".join(cli("report", "runs")[1].split())
    assert "0 226 197 to 262 12 180 better." in out and "1 226 197 to 262 12 180 cannot tell. <b>Log more." in out
    page = Path("report.html").read_text(encoding="utf-8")
    assert "197 to 262" in page and "&lt;b&gt;Log more." in page
    estimates = [folder.get("estimate") for folder in report()["groups"][0]["folders"]]
    assert estimates == [sure.to_summary(), doubtful.to_summary(), None]


def test_one_run_is_not_said_to_beat_another(report, cli):
    write_run("runs/a", "Pong", 1, lr=0.1)
    write_run("runs/b", "Pong", 2, lr=0.2)
    assert [pair["probability"] for pair in report()["comparisons"]] == [None]
    assert "beats" not in cli("report", "runs")[1] + Path("report.html").read_text(encoding="utf-8")


def test_a_swept_secret_is_not_shared_through_the_folders_name(cli):
    for token in ("abc123", "xyz789"):
        folder, arguments = f"runs/Lake/size=4/token={token}/seed-0", {"token": token, "size": 4}
        write_run(folder, "lake:make", 1, preset="tabular", env_kwargs=arguments)
    shared = cli("report", "runs", "--json", "--out", "a.html")[1]
    assert json.loads(shared)["groups"][0]["folders"][0]["path"] == str(Path("runs/Lake/size=4/token=<hidden>/seed-0"))
    shared += Path("a.html").read_text(encoding="utf-8")
    assert "abc123" not in shared and "xyz789" not in shared
    assert "tabular token=abc123" in cli("report", "runs", "--show", "token")[1]


def test_sticky_and_plain_scores_never_meet(report):
    for sticky, score in ((0, 20), (0.25, 2)):
        for game in ("Pong", "Breakout"):
            write_run(f"runs/{game}{sticky}", game, score, sticky_actions=sticky)
    result = report()
    assert [(group["runs"], group["mean"]) for group in result["groups"]] == [(1, 20), (1, 2)] * 2
    assert [aggregate["runs"] for aggregate in result["aggregates"]] == [2, 2]
    for group in result["groups"]:
        assert {score["sticky_actions"] for score in group["published"]} == {group["settings"]["sticky_actions"]}
    nature = next(score for score in result["groups"][0]["published"] if score["name"] == "DQN 2015")
    assert (nature["score"], nature["steps"]) == (401.2, 50_000_000)


def test_labels_name_what_differs(report):
    write_run("runs/a", "Pong", 1, lr=0.123, gamma=0.9)
    write_run("runs/b", "Pong", 2, lr=0.5, gamma=0.9)
    write_run("runs/c", "Pong", 3, preset="rainbow", gamma=0.9)
    labels = {group["label"]: group["mean"] for group in report()["groups"]}
    assert labels == {"laptop lr=0.123": 1, "laptop lr=0.5": 2, "rainbow": 3}


def write_provenance(folder, step=0, environment=(), code=(), **versions):
    versions = {"qcade": "1.0", "torch": "2.13.0", "ale-py": "0.12", "numpy": "2"} | versions
    summary = folder.read_summary()
    made_by = provenance.Provenance(summary["env"], summary["protocol"], versions, dict(environment), dict(code))
    provenance.record(folder, made_by, step, print)


def runs_by_label(result):
    return {group["label"]: group["runs"] for group in result["groups"]}


def test_a_label_names_a_group_and_sets_it_apart(report):
    for seed, label in enumerate(["mine", "mine", "other", ""]):
        write_run(f"runs/{seed}", "Pong", 1, seed, label=label)
    assert runs_by_label(report()) == {"mine": 2, "other": 1, "laptop": 1}
    write_run("runs/slow", "Pong", 1, label="other", gamma=0.5)
    assert "other gamma=0.5" in runs_by_label(report())


def test_versions_that_bear_on_a_run_set_it_apart(report, cli):
    for seed, versions in enumerate([{}, {"torch": "2.13.0+cu130", "numpy": "3"}, {"torch": "2.14.0"}]):
        write_provenance(write_run(f"runs/net{seed}", "Pong", 1, seed), **versions)
        write_provenance(write_run(f"runs/table{seed}", "mario", 1, seed, preset="tabular"), **versions)
    write_run("runs/old", "mario", 1, preset="tabular")
    write_provenance(write_run("runs/resumed", "mario", 1, preset="tabular"), step=100)
    assert runs_by_label(report()) == {
        "laptop torch=2.13.0": 2,
        "laptop torch=2.14.0": 1,
        "tabular qcade=1.0": 3,
        "tabular qcade=unrecorded": 1,
        "tabular qcade=unrecorded then 1.0": 1,
    }
    pooled = report("runs", "--pool-over", "versions")
    assert runs_by_label(pooled) == {"laptop": 3, "tabular": 5}
    assert pooled["groups"][0]["notes"] == ["pooled over torch"]
    assert "Did you mean torch" in cli("report", "runs", "--pool-over", "torhc")[2]


def test_fingerprints_set_runs_apart_and_are_not_shown(report):
    for seed, digest in enumerate(["feed01", "beef02", "feed01"]):
        write_provenance(write_run(f"runs/{seed}", "Pong", 1, seed, torso="custom"), code={"torso": digest})
    result = report()
    assert runs_by_label(result) == {"laptop torso.code=v1": 2, "laptop torso.code=v2": 1}
    assert "feed01" not in json.dumps(result)


def test_lambdas_and_wrappers_are_different_experiments(report):
    def lake(slippery):
        return lambda: gym.make("FrozenLake-v1", is_slippery=slippery)

    def scaled(scale):
        return lambda: gym.wrappers.TransformReward(gym.make("Taxi-v4"), lambda reward: scale * reward)

    for seed, env in enumerate([lake(True), lake(True), lake(False), scaled(2), scaled(3), scaled(3)]):
        qcade.train(env, steps=10, eval_episodes=1, max_episode_steps=5, compiled=False, seed=seed, quiet=True)
    assert sorted(group["runs"] for group in report()["groups"]) == [1, 1, 2, 2]
    assert runs_by_label(report(*Path("runs").glob("Frozen*"))) == {
        "tabular-stepped FrozenLakeEnv.is_slippery=true env.code=v1": 2,
        "tabular-stepped FrozenLakeEnv.is_slippery=false env.code=v2": 1,
    }


WALK = """
import gymnasium as gym

class Walk(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1, seed=None):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, float(self.pay), True, False, {}

def make_env(seed, run_name):
    return lambda: Walk(1, seed) if run_name else None
"""


@pytest.fixture
def walk(cli, monkeypatch, tmp_path):
    Path("report_walk.py").write_text(WALK)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("report_walk")
    del sys.modules["report_walk"]


def train(env, seed, out, **settings):
    return qcade.train(env, seed=seed, out=out, quiet=True, **{"steps": 20, "eval_episodes": 1} | settings)


def test_spellings_seeds_and_run_names_are_one_experiment(report, walk):
    for seed, env in enumerate([walk.Walk, "report_walk:Walk", "report_walk.py:Walk"]):
        train(env, seed, f"spelled/{seed}", env_kwargs={"seed": seed})
        train(walk.make_env(seed, f"walk__{seed}"), seed, f"thunks/{seed}")
    for folder in ("spelled", "thunks"):
        assert [(group["runs"], group["notes"]) for group in report(folder)["groups"]] == [(3, [])]


def test_an_argument_can_be_pooled_over(report, walk):
    for seed in (1, 2):
        train(walk.Walk, seed, f"runs/{seed}", env_kwargs={"pay": seed})
    assert len(report()["groups"]) == 2
    (group,) = report("runs", "--pool-over", "pay")["groups"]
    assert (group["notes"], group["protocol"][:8]) == (["pooled over pay"], "episodes")


def test_a_starting_policy_counts_by_its_weights(report, walk):
    for seed, (pay, start) in enumerate([(1, "pre"), (1, "moved"), (2, "pre")]):
        shutil.rmtree(start, ignore_errors=True)
        train(walk.Walk, 0, start, env_kwargs={"pay": pay})
        train(walk.Walk, seed, f"runs/{seed}", init_from=start, env_kwargs={"pay": 3})
    assert list(runs_by_label(report()).values()) == [2, 1]


def test_a_run_that_a_callback_stopped_is_set_apart(report, walk):
    for seed, callback in enumerate([None, lambda event: True, lambda event: event.step < 5]):
        train(walk.Walk, seed, f"runs/{seed}", log_every=5, callback=callback)
    assert len(report()["groups"]) == 3
    whole, stopped = report("runs", "--pool-over", "callback.code")["groups"]
    assert whole["runs"] == 2 and stopped["label"].endswith("stopped=early") and "at step 5" in stopped["notes"][0]


def test_a_run_with_no_record_or_a_damaged_one_pools_over_versions(report, cli):
    for seed in range(3):
        write_provenance(write_run(f"runs/{seed}", "Taxi-v4", 1, seed, "tabular"))
    Path("runs/0/provenance.json").unlink()
    Path("runs/1/provenance.json").write_text("[{")
    status, out, errors = cli("report", "runs")
    assert status == 0 and "qcade=unrecorded" in out and "restore it" in errors
    assert runs_by_label(report("runs", "--pool-over", "versions")) == {"tabular": 3}


def test_stored_runs_report_the_same_whatever_presets_become(report, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "stored_runs/format-1", "runs")
    stored = RunFolder("runs/mlp").read_config()
    for name, settings in (("rewritten", {"seed": 1}), ("slower", {"lr": 0.5})):  # with every setting added since
        shutil.copytree("runs/mlp", f"runs/{name}")
        RunFolder(f"runs/{name}").write_config(config_from_dict(stored | settings).to_dict())
    before = report()
    assert runs_by_label(before).items() >= {"cartpole lr=0.001": 2, "cartpole lr=0.5": 1, "tabular": 1}.items()
    Path("presets").mkdir()
    Path("presets/cartpole.toml").write_text("lr = 0.5")
    monkeypatch.setattr(presets, "FOLDER", Path("presets"))
    assert report() == before


def test_a_label_names_only_its_own_change_after_many_were_tried(report):
    changes = {"lr": 0.5, "gamma": 0.5, "hidden": 7, "batch_size": 7, "torso": "impala", "max_episode_steps": 9}
    write_run("runs/plain", "Pong", 1)
    for name, value in changes.items():
        write_run(f"runs/{name}", "Pong", 1, **{name: value})
    assert set(runs_by_label(report())) == {"laptop", *(f"laptop {name}={value}" for name, value in changes.items())}


def test_a_label_stays_short_where_a_preset_has_changed(report):
    write_provenance(write_run("runs/a", "Pong", 1))
    changes = {"lr": 0.5, "gamma": 0.5, "hidden": 7, "batch_size": 7, "num_envs": 7}
    write_provenance(write_run("runs/b", "Pong", 1, **changes), qcade="2.0")
    old, new = runs_by_label(report())
    assert old.startswith("laptop qcade=1.0 ") and new.startswith("laptop qcade=2.0 ") and new.endswith(" and 2 more")


def test_secrets_set_runs_apart_and_reach_no_output(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "annabel")
    for seed, token in enumerate(["abc123", "xyz789", "abc123"]):
        arguments = {"size": 5, "token": token, "db": {"at": "postgres://ann:swordfish@db"}, "file": "/home/annabel/a"}
        protocol = ", ".join(f"{name}={value}" for name, value in arguments.items()) + ", episodes of at most 9 steps"
        wrapper = "/home/annabel/shop.py:Feed(key='swordfish')"
        summary = {"protocol": protocol, "env": "/home/annabel/shop.py:Shop"}  # as format 1 has them
        write_run(f"annabel/{seed}", summary["env"], 1, seed, "mlp", summary, env_kwargs=arguments, wrapper=[wrapper])
    printed, as_json = (cli("report", tmp_path / "annabel", *flags)[1] for flags in ([], ["--json"]))
    page = Page("report.html")
    charts = b"".join(base64.b64decode(link.partition(",")[2]) for link in page.links).decode()
    for text in (printed, as_json, page.text + charts):
        assert "size=5" in text and "at most 9 steps" in text
        assert not any(secret in text for secret in ("abc123", "xyz789", "swordfish", "annabel"))
    assert runs_by_label(json.loads(as_json)) == {"mlp token=<hidden 1>": 2, "mlp token=<hidden 2>": 1}
    assert json.loads(as_json)["comparisons"] == []  # other arguments make another environment


def test_the_probability_that_one_group_beats_another(report, cli):
    for label, pong, boxing in (("a", (1, 2, 3), (0, 0, 0)), ("b", (2, 4, 5), (7, 8, 9))):
        for seed in range(3):
            write_run(f"runs/pong{label}{seed}", "Pong", pong[seed], seed, label=label)
            write_run(f"runs/boxing{label}{seed}", "Boxing", boxing[seed], seed, label=label)
    pairs = report()["comparisons"]
    assert [(pair["env"], pair["better"]) for pair in pairs] == [("Boxing", "b"), ("Pong", "b"), (None, "b")]
    assert [pair["probability"] for pair in pairs] == pytest.approx([1, 7.5 / 9, (1 + 7.5 / 9) / 2])
    assert pairs[0]["p_value"] == pytest.approx(2 / 20)
    assert "83%" in cli("report", "runs")[1] and "83%" in Page("report.html").text


def test_dopamines_scores_are_training_returns(report, cli):
    write_run("runs/a", "Pong", 1, sticky_actions=0.25)
    measures = {score["name"]: score["measure"] for score in report()["groups"][0]["published"]}
    assert measures.pop("BTR") == "evaluation" and set(measures.values()) == {"training returns"}
    cli("report", "runs")
    assert "training returnssticky actions" in Page("report.html").text


def test_runs_without_a_final_score_get_none(report, cli):
    write_run("runs/a", "Pong", 5)
    write_run("runs/b", "Pong", 21, seed=1, summary={"finished": False})
    write_run("runs/c", "Pong", 21, seed=2).summary_file.unlink()
    write_run("runs/d", "Boxing", None, eval_episodes=0, summary={"training_score": 50})
    boxing, pong = report()["groups"]
    assert (pong["runs"], pong["mean"], pong["interval"], pong["notes"]) == (1, 5, None, ["2 unfinished"])
    assert (boxing["runs"], boxing["mean"], boxing["notes"]) == (0, None, ["1 not evaluated"])
    assert "2 unfinished" in cli("report", "runs")[1]


def test_aggregate_is_on_the_human_scale(report):
    for game, (random, human), shares in (("Pong", (-20.7, 14.6), (0, 1)), ("Breakout", (1.7, 30.5), (2, 9))):
        for seed, share in enumerate(shares):
            write_run(f"runs/{game}{seed}", game, random + share * (human - random), seed)
    write_run("runs/pole", "CartPole-v1", 500)
    (aggregate,) = report()["aggregates"]
    assert aggregate["games"] == ["Breakout", "Pong"]
    assert (aggregate["iqm"], aggregate["mean"]) == pytest.approx((1.5, 3))


def test_games_cut_short_are_not_set_against_the_human(report):
    write_run("runs/a", "Pong", -4, max_episode_steps=200, summary={"evaluation": {"truncated": [True]}})
    (group,) = report()["groups"]
    assert (group["mean"], group["human_normalised"]) == (-4, None)
    assert "cut short" in group["notes"][0]


def test_a_repeated_seed_is_pointed_out(report):
    write_run("runs/a", "Pong", 1)
    write_run("runs/copy", "Pong", 1)
    assert "seed repeats" in report()["groups"][0]["notes"][0]


def test_models_that_share_a_name_are_kept_apart(report):
    for name in "ab":
        write_run(f"runs/{name}", "maze.csv", 1, preset="tabular").model_file.write_text(name)
    assert len(report()["groups"]) == 2


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_page_is_self_contained_and_names_stay_text(cli):
    name = "<script>alert(1)</script> $\\nonsense{$ [bold]"
    write_run("runs/a", name + "\x1b[2J", 1, preset="mlp", label="<b> $\\x{$ 東京")
    write_run("runs/b", name + "\x1b[2J", 2, preset="mlp", label="</td>")
    for seed, game in enumerate(["Pong", "Pong", "Qbert", "Qbert"]):
        write_run(f"runs/{seed}", game, seed, seed)
    status, out, _ = cli("report", "runs", "--out", "pages/all.html")
    page = Page("pages/all.html")
    assert status == 0 and name in out and "\x1b" not in out
    assert not page.tags & {"script", "b", "link"}
    assert [link.startswith("data:image/svg") for link in page.links if link[0] != "#"] == [True] * 5
    legends = [ElementTree.fromstring(base64.b64decode(link.partition(",")[2])) for link in page.links if "," in link]
    assert {"#1 </td>", "#2 <b> $\\x{$ 東京", "evaluation", "training return"} <= {*legends[-1].itertext()}
    for words in (name, "</td>", "Across games", "Mnih et al. 2015", "Settings that differ"):
        assert words in page.text


def test_an_unreadable_run_is_named_and_the_rest_reported(cli):
    write_run("runs/a", "Pong", 1)
    write_run("runs/b", "Pong", 2, seed=1).summary_file.write_text("{")
    Path("runs/c").mkdir()
    Path("runs/c/planned.toml").touch()
    status, out, errors = cli("report", "runs", "--json")
    assert (status, json.loads(out)["groups"][0]["scores"]) == (0, [1])
    assert str(Path("runs/b")) in errors and "1 of the 3 planned runs" in errors


def test_mistakes_overwrite_nothing(cli):
    write_run("runs/a", "Pong", 1)
    Path("report.html").write_text("mine")
    for arguments, words in (
        (["runs"], "--out"),
        (["nowhere", "--json"], "no run in nowhere"),
        (["runs", "--out", "runs/a/config.toml"], ".html"),
    ):
        status, _, errors = cli("report", *arguments)
        assert status == 2 and words in errors
    assert Path("report.html").read_text() == "mine"


def test_a_real_table_goes_through_every_command_without_torch(tmp_path):
    run = qcade.train("mario", steps=500, eval_episodes=3, out=tmp_path / "run", quiet=True)
    script = """
import sys
from qcade.cli import main
for command in ("eval run --video a.gif", "export run a.onnx", "sweep --envs mario --out s --dry-run"):
    assert main(command.split()) == 0
assert main(["report", "run"]) == 0
assert "torch" not in sys.modules
main(["report", "run", "--json"])
"""
    out = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert json.loads(out.splitlines()[-1])["groups"][0]["scores"] == [run.score]
    assert "mario" in Page(tmp_path / "report.html").text

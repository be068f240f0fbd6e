"""`qcade report`, on run folders with chosen scores."""

import html.parser
import json
import subprocess
import sys
from pathlib import Path

import pytest

import qcade
from qcade.runs.configuration import config_from_dict
from qcade.runs.presets import read_preset
from qcade_core.storage.run_folder import RunFolder


def write_run(path, env, score, seed=0, preset="laptop", summary=(), **settings):
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    values = read_preset(preset) | {"env": env, "seed": seed, "preset": preset} | settings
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
    assert group["interval"] == pytest.approx([-20.7, 14.6])
    assert group["human_normalised"] == pytest.approx(2 / 3)
    assert not Path("report.html").exists()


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
    write_run("runs/b", "Pong", 2, gamma=0.9)
    write_run("runs/c", "Pong", 3, preset="rainbow", gamma=0.9)
    labels = {group["label"]: group["mean"] for group in report()["groups"]}
    assert labels == {"laptop lr=0.123": 1, "laptop": 2, "rainbow": 3}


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
    assert aggregate["interval"] == pytest.approx([1, 5])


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
    write_run("runs/a", name + "\x1b[2J", 1, preset="mlp", env_kwargs={"k": "<b>"})
    write_run("runs/b", name + "\x1b[2J", 2, preset="mlp", env_kwargs={"k": "</td>"})
    for seed, game in enumerate(["Pong", "Pong", "Qbert", "Qbert"]):
        write_run(f"runs/{seed}", game, seed, seed)
    status, out, _ = cli("report", "runs", "--out", "pages/all.html")
    page = Page("pages/all.html")
    assert status == 0 and name in out and "\x1b" not in out
    assert not page.tags & {"script", "b", "link"}
    assert [link.startswith("data:image/svg") for link in page.links if link[0] != "#"] == [True] * 4
    for words in (name, '{"k": "</td>"}', "Across games", "Mnih et al. 2015", "Settings that differ"):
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

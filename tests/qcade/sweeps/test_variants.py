"""`qcade.sweep`, with the user's own functions and objects."""

import importlib.util
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import pytest

import qcade
from qcade.sweeps.planning import plan_jobs

SCRIPT = """
import sys
import gymnasium as gym
import qcade

class Coin(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, float(action), True, False, {}

class Counter:
    def __init__(self):
        self.steps = []

    def __call__(self, event):
        self.steps.append(event.step)
        event.metrics["mine/calls"] = len(self.steps)

gym.register("Coin-v0", "__main__:Coin")
counter = Counter()
for steps in (20, 20, 30):
    runs = qcade.sweep(
        envs=["Coin-v0"], seeds=[0, 1], variants={"mine": {"callback": counter}}, out="out", steps=steps,
        log_every=10, eval_episodes=1, ray=sys.argv[1] or None,
    )
    print("calls", [run.metrics["mine/calls"].values.tolist() for run in runs], counter.steps)
    if sys.argv[1]:
        break
assert "ray" not in sys.modules
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_script(ray):
    """Runs the script with no file behind it, as a notebook does."""
    return subprocess.check_output([sys.executable, "-c", SCRIPT, ray], text=True)


def test_each_run_has_a_fresh_copy_and_a_repeat_skips_or_resumes():
    out = run_script("")
    assert out.count("calls [[1.0, 2.0], [1.0, 2.0]] []") == 2 and "2 finished, 0 to resume" in out
    assert "0 finished, 2 to resume" in out and "calls [[1.0, 2.0, 1.0], [1.0, 2.0, 1.0]] []" in out


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")
def test_the_same_script_runs_on_ray():
    assert "calls [[1.0, 2.0], [1.0, 2.0]] []" in run_script("local")


def test_a_loss_module_and_a_torso_train_as_they_do_alone():
    import torch

    from dqn.losses import double_target, td_loss

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, batch, online, target):
            return self.scale * td_loss(batch, online, target, double_target).losses

    def variant(width):
        return {"loss_fn": Scaled(), "torso": lambda shape: torch.nn.Linear(shape[0], width)}

    settings = {"steps": 200, "warmup_steps": 100, "eval_episodes": 0, "cores": 1, "quiet": True}
    (swept,) = qcade.sweep(["CartPole-v1"], seeds=[3], variants={"my idea": variant(4)}, out="out", **settings)
    alone = qcade.train("CartPole-v1", seed=3, label="my idea", out="alone", **variant(4), **settings)
    assert swept.path == Path("out/CartPole-v1/my-idea/seed-3")
    assert swept.metrics["train/loss"].values.tolist() == alone.metrics["train/loss"].values.tolist()
    assert qcade.report([swept, alone], metric="train/loss").table["runs"].tolist() == [2]
    with pytest.raises(qcade.UserError, match="other code for torso"):
        qcade.sweep(["CartPole-v1"], seeds=[3], variants={"my idea": variant(5)}, out="out", **settings)


def test_a_failure_is_raised_with_its_cause():
    with pytest.raises(qcade.RunError, match="bad/seed-0: ZeroDivisionError"):
        qcade.sweep(["mario"], variants={"bad": {"callback": lambda event: 1 / 0}}, steps=10, out="out", quiet=True)


def test_a_variant_overrides_the_shared_settings():
    variants = {"base": {}, "slow": {"lr": 0.125, "wrapper": lambda env: env}}
    base, slow = plan_jobs(["Taxi-v4"], [0], [], {}, {"lr": 0.5}, None, Path("out"), variants=variants)
    assert [(job.config.label, job.config.lr) for job in (base, slow)] == [("base", 0.5), ("slow", 0.125)]
    assert list(slow.code.unpack()) == ["env"]


def lake(slippery):
    return lambda: gym.make("FrozenLake-v1", is_slippery=slippery)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"variants": {"mine": print}}, "dict of keywords"),
        ({"variants": {"mine": {"gama": 0.5}}}, "mine: Unknown setting"),
        ({"variants": {"mine": {"hidden": 8}}}, "no effect on any run of the variant 'mine'"),
        ({"variants": {"mine": {"seed": 1}}}, "Use seeds"),
        ({"variants": {"mine": {"label": "other"}}}, "Leave the label out"),
        ({"variants": {"a b": {}, "a-b": {}}}, "share the folder"),
        ({"envs": [lake(True), lake(False)]}, "share the folder"),
        ({"callback": threading.Lock().locked}, "copying failed"),
        ({"grid": {"torso": [print]}}, "in variants"),
        ({"seeds": 3}, "must be a list"),
    ],
)
def test_mistakes_start_nothing(keywords, words):
    with pytest.raises(qcade.UserError, match=words):
        qcade.sweep(**{"envs": ["mario"], "out": "out"} | keywords)
    assert not Path("out").exists()


def test_variants_that_would_get_different_learners_by_default_are_refused(tmp_path):
    variants = {"base": {}, "mine": {"loss_fn": lambda *_: None}}
    with pytest.raises(qcade.UserError, match='add algo="dqn"'):
        qcade.sweep(["FrozenLake-v1"], variants=variants, out=tmp_path, dry_run=True)
    assert qcade.sweep(["FrozenLake-v1"], variants=variants, out=tmp_path, dry_run=True, algo="dqn") == []


def test_a_report_keeps_the_order_of_the_variants(tmp_path):
    qcade.sweep(["mario"], variants={"z": {}, "ε": {"lr": 0.2}, "a": {"lr": 0.3}}, steps=100, out=tmp_path / "runs")
    report = qcade.report(tmp_path / "runs", out=tmp_path / "table.tex", band="none")
    assert list(report.table["label"]) == [text.get_text() for text in report.figure.legends[0].texts] == list("zεa")
    assert r"$\epsilon$" in (tmp_path / "table.tex").read_text(encoding="utf-8")

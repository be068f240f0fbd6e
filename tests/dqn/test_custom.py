"""Users' own target rules and losses, and the manual's examples of them."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from toys import ROOT, TINY, Counter, last, metrics, same_weights

import qcade

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(encoding="utf-8"), re.DOTALL)
QUICK = TINY | {"warmup_steps": 40, "eval_episodes": 0, "quiet": True}


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(word):
        (code,) = (code for code in EXAMPLES if word in code)
        assert len(code.splitlines()) < 30
        exec(code, names := {})
        return names

    return run


def test_the_manuals_target_rule_trains_and_its_policy_loads_without_it(example):
    names = example("expected_sarsa")
    assert names["run"].summary["updates"] > 0
    stored, loaded = last(names["run"].path).policy, qcade.load(names["run"], "last").arrays()
    assert loaded.keys() == stored.keys() and all(np.array_equal(loaded[name], stored[name]) for name in stored)
    with pytest.raises(qcade.UserError, match="target_fn="):
        qcade.train(resume=names["run"], steps=2_100)


def test_the_manuals_two_ideas_go_on_to_a_figure_over_three_seeds(tmp_path):
    ideas = [code for code in EXAMPLES if "SelfPrediction" in code or "shrink_and_perturb" in code]
    assert len(ideas) == 3 and all(len(code.splitlines()) < 30 for code in ideas)
    script = re.sub(r"^run = .*", "", "".join(ideas), flags=re.MULTILINE)
    for long, short in ("30_000", "1_300, eval_episodes=1"), ("3_000", "1_000"), ("8_000", "1_000"):
        script = script.replace(long, short)
    (tmp_path / "idea.py").write_text(script, encoding="utf-8")
    subprocess.run([sys.executable, "idea.py"], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    runs = [file.parent for file in (tmp_path / "runs").rglob("summary.json")]
    assert len({last(run).policy["hidden.weight"].tobytes() for run in runs}) == len(runs) == 9
    assert sum("train/self_prediction" in metrics(run)[-1] for run in runs) == 3
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF") and (tmp_path / "loss.png").exists()
    assert all(name in (tmp_path / "table.tex").read_text(encoding="utf-8") for name in ("DQN", "resets"))


def test_the_manuals_sampling_law_and_bonus_train(example):
    assert example("prefer_recent")["run"].summary["updates"] > 0
    run = example("CountBonus")["run"]
    assert last(run.path).training["learner"]["user_modules"]["bonus_fn"]["counts"].sum() == run.summary["steps"]


def test_the_manuals_torso_is_used(example):
    assert any(isinstance(layer, torch.nn.Tanh) for layer in example("Tanh")["policy"].network.modules())


def test_the_manuals_hook_fires(example):
    assert len(example("register_forward_hook")["features"]) == 1


@pytest.mark.parametrize("returns", ["scalar", "qr"])
def test_q_reaches_the_fixed_point_of_the_users_rule(returns, tmp_path):
    """Q = 1 + ½ × 0.9 × Q."""

    def halved(batch, online, target, q):
        return batch.rewards + batch.discounts * target(batch.next_observations).q.max(1).values / 2

    settings = QUICK | {"gamma": 0.9, "n_step": 1, "update_every": 2, "target_every": 16, "lr": 0.01, "steps": 600}
    run = qcade.train(lambda: Counter(blind=True), target_fn=halved, returns=returns, out=tmp_path, **settings)
    assert qcade.load(run).q_values([0]) == pytest.approx([1 / 0.55] * 2, abs=0.1)


def plain_loss(batch, online, target):
    y = batch.rewards + batch.discounts * target(batch.next_observations).q.max(1).values
    return (online(batch.observations).q.gather(1, batch.actions[:, None])[:, 0] - y).square() / 2


def test_a_loss_written_by_hand_gives_the_built_in_ones_weights_also_across_a_resume(tmp_path):
    built_in = qcade.train("CartPole-v1", loss="squared", steps=200, out=tmp_path / "ours", **QUICK)
    own = qcade.train("CartPole-v1", loss_fn=plain_loss, steps=100, out=tmp_path / "own", **QUICK)
    qcade.train(resume=own, loss_fn=plain_loss, steps=200)
    assert same_weights(built_in, own)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"loss_fn": lambda *arguments: plain_loss(*arguments).mean()},
            r"one number for each sample, \[16\], not \[\]",
        ),
        ({"target_fn": lambda batch, *_: batch.rewards[:, None]}, r"not \[16, 1\]"),
        ({"loss_fn": plain_loss, "double": True}, "no effect on your own"),
        ({"loss_fn": plain_loss, "target_fn": plain_loss}, "no effect on your own loss_fn"),
        ({"lr": lambda progress: 1e-3}, "not a function"),
    ],
)
def test_a_mistake_is_named(settings, message, tmp_path):
    with pytest.raises(qcade.UserError, match=message):
        qcade.train("CartPole-v1", steps=100, out=tmp_path, **QUICK, **settings)

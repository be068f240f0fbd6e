"""A shipped agent's name works wherever a run does."""

import json
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import qcade
from qcade.runs import shipped

ROOT = Path(__file__).parents[3]


def test_a_run_becomes_an_agent_that_goes_by_its_name(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(shipped, "FOLDER", tmp_path / "agents")
    settings = {
        "steps": 8,
        "num_envs": 2,
        "dueling": False,
        "mlp_layers": (8, 8),
        "eval_episodes": 1,
        "replay_size": 400,
    }
    run = qcade.train("CartPole-v1", seed=3, device="cpu", out="run", quiet=True, **settings)
    runpy.run_path(ROOT / "benchmarks/ship_agent.py")["ship"](run.path, episodes=1)

    agent, original = qcade.load("cartpole-v1"), qcade.load(run)
    states = np.random.default_rng(0).normal(0, 0.1, (9, 4))
    np.testing.assert_allclose(agent.q_batch(states), original.q_batch(states), atol=0.01)
    assert json.loads(cli("eval", "CartPole-v1", "--json")[1])["step"] == 8
    assert json.loads(cli("report", "CartPole-v1", "--json")[1])["groups"][0]["runs"] == 1
    assert cli("train", "--resume", "CartPole-v1")[0] == 2

    command = json.loads((shipped.FOLDER / "CartPole-v1/summary.json").read_text())["command"]
    assert cli(*shlex.split(command)[1:], "--out", "again")[0] == 0
    assert qcade.load("again").config == original.config

    shutil.copytree(ROOT / "tests/stored_runs/format-1/q-learning", "CartPole-v1")
    assert qcade.load("CartPole-v1").config.env == "FrozenLake-v1"
    with pytest.raises(qcade.UserError, match="holds no run"):
        qcade.load("./elsewhere/CartPole-v1")


def test_the_shipped_agents_are_small_and_load_and_are_documented():
    assert sum(file.stat().st_size for file in shipped.FOLDER.rglob("*") if file.is_file()) <= 5_000_000
    assert "Pong" in shipped.agents()
    docs = (ROOT / "docs/videos.md").read_text(encoding="utf-8")
    for name, folder in shipped.agents().items():
        agent = qcade.load(folder)
        assert (
            agent.config.env == name
            and np.isfinite(agent.q_values(np.zeros(agent.spaces.observation.shape, np.uint8))).all()
        )
        assert json.loads((folder / "summary.json").read_text())["command"] in docs

"""Each cause of a poor score is planted and must be named, and healthy runs must raise no alarm."""

import contextlib
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from cues import QUICK, Cue
from gymnasium import spaces

import qcade
from qcade.runs.environments import make_task
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.evaluation import Evaluation, EvaluationEnvs
from qcade_core.train_state import TrainState
from qcade_core.verdict import hidden_state
from qcade_core.verdict.causes import ADVICE
from qcade_core.verdict.judging import Evidence, judge
from qcade_core.verdict.random_play import RandomPlay
from qcade_core.verdict.significance import clearly_exceeds

SCORED = QUICK | {"eval_episodes": 30}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Corridor(gym.Env):
    """Five cells, with a prize at the right end. Action 0 goes left."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell = max(0, self.cell + 2 * int(action) - 1)
        return self.cell, float(self.cell == 4), self.cell == 4, False, {}


class Switched(Corridor):
    """All cells look alike, and the second swaps the actions, so that only a random policy gets through."""

    def step(self, action):
        _, _, arrived, *_ = super().step(1 - action if self.cell == 1 else action)
        return 0, -1.0, arrived, False, {}


class Recall(gym.Env):
    """Shows a cue at the start, unless it is not `shown`, and pays for naming it 8 steps later."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, shown=True):
        self.shown = shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return np.array([self.shown * (2 * self.cue - 1), 0], np.float32), {}

    def step(self, action):
        self.time += 1
        reward = (2.0 * (action == self.cue) - 1) * (self.time == 8)
        return np.array([0, self.time == 7], np.float32), reward, self.time == 8, False, {}


def pole_without_speeds():
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda seen: seen[::2], spaces.Box(-9, 9, (2,)))


def pendulum():
    return gym.wrappers.DiscretizeAction(gym.make("Pendulum-v1"), bins=3)


@pytest.mark.parametrize(
    ("cause", "env", "settings"),
    [
        ("no update", Cue, SCORED | {"steps": 90}),
        ("no reward", Cue, SCORED | {"env_kwargs": {"prize": 0}}),
        ("time limit", "MountainCar-v0", {"steps": 4000, "exploration_run": 1}),
        ("stuck", Switched, {"steps": 20_000, "max_episode_steps": 100, "epsilon_end": 0.5}),
        ("diverged", Cue, SCORED | {"gamma": 0.9, "lr": 30, "layer_norm": False, "target_every": 0}),
        ("hidden state", Recall, SCORED | {"steps": 6000, "update_every": 50}),
        ("hidden state", Recall, SCORED | {"steps": 6000, "update_every": 50, "env_kwargs": {"shown": False}}),
    ],
)
def test_a_planted_cause_is_named(cause, env, settings):
    summary = qcade.train(env, **{"quiet": True} | settings).summary
    assert (summary["verdict"], summary["causes"]) == ("not learned", [cause])


@pytest.mark.parametrize(
    ("env", "settings"), [(Cue, SCORED), (Corridor, {"steps": 20_000}), ("FrozenLake-v1", {}), ("mario", {})]
)
def test_a_healthy_run_raises_no_alarm(env, settings):
    summary = qcade.train(env, **{"quiet": True} | settings).summary
    assert (summary["verdict"], summary["causes"]) == ("level", [])


@pytest.mark.parametrize(
    ("env", "is_hidden"),
    [
        *((name, False) for name in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "FrozenLake-v1", "Blackjack-v1")),
        *[(pendulum, False), (Cue, False), (pole_without_speeds, True), (Recall, True)],
    ],
)
def test_history_helps_only_where_the_state_is_hidden(env, is_hidden):
    task = make_task(env, RunConfig())
    with contextlib.closing(EvaluationEnvs(task)) as envs:
        played = RandomPlay(task, envs, 0, RunConfig(), lambda: None).for_steps(3000)
    assert hidden_state.unexplained(task.spaces, played).history_matters == is_hidden


def episodes(mean):
    return Evaluation([mean - 1.0, mean + 1.0] * 10, [5] * 20, [False] * 20)


@pytest.mark.parametrize(
    ("evaluations", "training", "verdict"),
    [
        ([2, 4, 6, 8], [], "still rising"),
        ([2, 8, 8, 8.2], [], "level"),
        ([2, 8, 8, 8.4], [1, 2, 4, 6], "still rising"),  # doubtful, but training agrees
        ([2, 8, 8, 8.4], [1, 6, 6, 6], "level"),
        ([8, 8, 8, 8], [1, 2, 4, 6], "level"),  # only exploration has fallen
        ([8], [1, 2, 4, 6], "still rising"),
        ([8], [1, 6, 6, 6], "level"),
        ([0, 0, 0, 0], [], "not learned"),
    ],
)
def test_the_last_quarter_decides_between_rising_and_level(evaluations, training, verdict):
    logged = [
        {"step": 100 * (place + 1) / len(curve), tag: value}
        for tag, curve in (("eval/mean_reward", evaluations), ("rollout/ep_rew_mean", training))
        for place, value in enumerate(curve)
    ]
    evidence = Evidence(RunConfig(), TrainState(episodes=500), logged, 100, 9, episodes(evaluations[-1]), episodes(0))
    assert judge(evidence) == verdict


@pytest.mark.parametrize(("own", "others"), [(30, 30), (2, 2), (3, 20)])
def test_luck_is_seldom_taken_for_learning(own, others):
    random = np.random.default_rng(0)
    assert sum(clearly_exceeds(random.normal(size=own), random.normal(size=others)) for _ in range(1000)) < 30


def test_three_episodes_can_show_a_large_lead():
    assert qcade.train(Cue, **QUICK).summary["verdict"] == "level"


def test_random_play_and_the_rule_have_the_policys_seeds():
    def rule(observation, info):
        return min(observation.argmax(), 1)

    run = qcade.train(Cue, baseline=rule, **SCORED)
    summary, seed = run.summary, run.summary["evaluation"]["seed"]
    assert summary["baseline_score"] == qcade.evaluate(rule, 30, seed, env=Cue).mean == pytest.approx(20 / 3, abs=1)
    assert summary["random_score"] == qcade.evaluate(rule, 30, seed, 1, env=Cue).mean == pytest.approx(10 / 3, abs=1)
    assert summary["random_error"] == pytest.approx((10 * 2 / 9 / 30) ** 0.5, rel=0.4)
    for figure in (run.plot(), qcade.report(run).figure):
        levels = {line.get_gid(): line.get_ydata()[0] for line in figure.axes[0].lines if line.get_gid()}
        assert levels == {key: summary[key] for key in ("random_score", "baseline_score")}


def test_the_command_prints_the_verdict_and_the_cure(cli):
    Path("pole_rules.py").write_text(
        "def lean(observation, info):\n    return int(observation[2] + observation[3] > 0)\n"
    )
    status, out, _ = cli(
        "train", "--env", "CartPole-v1", "--steps", 200, "--baseline", "pole_rules.py:lean", "--out", "run"
    )
    out = " ".join(out.split())
    assert status == 0 and "Verdict: not learned." in out and ADVICE["no update"] in out and "Your rule" in out
    assert json.loads(Path("run/summary.json").read_text())["baseline_score"] > 400
    assert "not learned" in cli("report", "run")[1]


@pytest.mark.parametrize("baseline", ["rule", "missing.py:rule", lambda observation: 0, 3])
def test_a_faulty_rule_is_refused_before_anything_is_written(baseline):
    with pytest.raises(UserError, match=r"baseline|missing\.py"):
        qcade.train(Cue, baseline=baseline, **SCORED)
    assert not Path("runs").exists()

"""A default run stops once it is level, and goes on while it is rising."""

import pytest
from cues import QUICK, Cue, Slow

import qcade
from qcade.runs.configuration import plan_run
from qcade_core.config import RunConfig
from qcade_core.evaluation import Evaluation
from qcade_core.train_state import TrainState
from qcade_core.verdict.judging import Evidence
from qcade_core.verdict.stopping import should_stop

UNLIMITED = {name: value for name, value in QUICK.items() if name != "steps"} | {"eval_every": 200, "eval_episodes": 5}


def episodes(mean):
    return Evaluation([mean - 1.0, mean + 1.0] * 10, [5] * 20, [False] * 20)


@pytest.mark.parametrize(
    ("steps", "evaluations", "training", "stops"),
    [
        (100, [2, 8, 8, 8], [1, 6, 6, 6], True),
        (96, [2, 8, 8, 8], [1, 6, 6, 6], False),
        (100, [2, 8, 8, 8.2], [1, 6, 6, 6], False),
        (100, [2, 8, 8, 8.1], [1, 6, 6, 6], True),  # small, and may be luck
        (100, [2, 8, 8, 7], [1, 5, 6, 6.1], False),  # as small, but over many episodes
        (396, [0, 0, 0, 0], [0, 0, 0, 0], False),  # a reward may yet be found
        (400, [0, 0, 0, 0], [0, 0, 0, 0], True),
    ],
)
def test_it_stops_when_neither_score_has_risen(steps, evaluations, training, stops):
    logged = [
        {"step": steps * quarter / 4, "eval/mean_reward": evaluated, "rollout/ep_rew_mean": trained}
        for quarter, evaluated, trained in zip(range(1, 5), evaluations, training, strict=True)
    ]
    config = RunConfig(stop_if_level_after=100)
    assert (
        should_stop(
            Evidence(config, TrainState(episodes=40_000), logged, steps, 9, episodes(evaluations[-1]), episodes(0))
        )
        == stops
    )


def test_a_run_with_the_top_score_stops_early_and_can_be_extended(tmp_path):
    run = qcade.train(Cue, out=tmp_path, stop_if_level_after=4000, **UNLIMITED)
    steps = run.summary["steps"]
    assert 500 <= steps < 1500 and (run.score, run.summary["verdict"]) == (10, "level")
    assert qcade.train(Cue, resume=tmp_path, quiet=True).summary["steps"] == steps
    assert qcade.train(Cue, resume=tmp_path, steps=steps + 600, quiet=True).summary["steps"] >= steps + 600


def test_a_sweep_that_stopped_when_level_can_be_extended(tmp_path):
    settings = UNLIMITED | {"out": tmp_path, "baseline": lambda observation, info: 0}
    (run,) = qcade.sweep(["cues:Cue"], config=_level_after(tmp_path, 4000), **settings)
    (longer,) = qcade.sweep(["cues:Cue"], steps=1600, **settings)
    assert run.summary["steps"] < 1600 <= longer.summary["steps"] and 0 < longer.summary["baseline_score"] < 6


def _level_after(folder, steps):
    (folder / "level.toml").write_text(f"stop_if_level_after = {steps}")
    return folder / "level.toml"


@pytest.mark.parametrize("limit", [{"steps": 10**6}, {"minutes": 5}, {"stop_at_score": 3}])
def test_a_limit_of_the_users_takes_its_place(limit):
    assert plan_run(Cue, {}).config.stop_if_level_after and not plan_run(Cue, limit).config.stop_if_level_after


def test_a_slow_environment_is_evaluated_on_fewer_episodes():
    slow = {"env_kwargs": {"seconds": 0.02}, "env_processes": "off"}
    assert [plan_run(Slow, slow | more).config.eval_episodes for more in ({}, {"eval_episodes": 50})] == [20, 50]


def test_no_preset_is_chosen_by_name():
    assert {plan_run(name, {}).config.preset for name in ("CartPole-v1", "LunarLander-v3", Cue)} == {"mlp"}

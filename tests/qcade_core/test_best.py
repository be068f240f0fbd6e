"""The policy that you get by default is the one that you trained."""

import json
import math
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from lever import Lever, raising, train

import qcade
from qcade_core.best import Best
from qcade_core.evaluation import Evaluation
from qcade_core.storage.checkpoints import CheckpointStore


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def default(run="run"):
    checkpoint = CheckpointStore(Path(run)).load_default(print)
    return checkpoint.kind, checkpoint.metadata["step"]


def test_an_unevaluated_extension_leaves_best_behind():
    train()
    train(steps=1100, eval_episodes=0)
    assert default() == ("last", 1100)


@pytest.mark.parametrize(
    ("by_step", "later_pay", "wanted"),
    [
        ({400: 1, 800: 5}, 2, "last"),  # it was still improving
        ({400: 1, 800: 5}, -1, "best"),  # its training score has fallen since
        ({400: 5, 800: 1}, 1, "best"),  # an evaluation has shown it to be past its best
        ({400: 5, 800: 1}, 9, "last"),  # and so has that, but training episodes have since beaten the best
    ],
)
def test_a_run_that_stops_between_evaluations_loads_what_it_had_reached(by_step, later_pay, wanted, monkeypatch):
    def change_then_stop(event):
        if event.step == 800:
            monkeypatch.setattr(Lever, "pay", later_pay)
        if event.step == 900:
            raise KeyboardInterrupt

    monkeypatch.setattr("qcade_core.session.Session._evaluate_periodic", scores(by_step))
    with pytest.raises(KeyboardInterrupt):
        train(callback=change_then_stop)
    assert default()[0] == wanted


@pytest.mark.parametrize(("pay", "score"), [(0.1, 0.5), (-1.0, 0)])
def test_best_must_earn_its_score_again_in_a_changed_environment(pay, score, monkeypatch):
    train()
    monkeypatch.setattr(Lever, "pay", pay)
    assert train(steps=8000).score == pytest.approx(score)
    assert default() == ("best", 8000)


def test_a_best_from_another_environment_is_left_behind_at_once():
    train()
    with pytest.raises(ValueError):
        qcade.train(lambda: gym.Wrapper(Lever()), resume="run", steps=2000, callback=raising(ValueError()))
    assert default() == ("last", 1100)


def test_a_better_best_survives_a_resume(monkeypatch):
    train()
    monkeypatch.setattr("qcade_core.session.Session._evaluate_periodic", scores({1000: 5, 1200: 1}))
    train(steps=1200)
    assert default() == ("best", 1000)


def scores(by_step):
    """Gives each policy the score of the step at which it was trained."""

    def evaluate(session, policy, step):
        is_current = np.array_equal(policy.arrays()["q"], session.learner.policy().arrays()["q"])
        return Evaluation([by_step[step if is_current else session.state.best_step]], [5], [False])

    return evaluate


@pytest.mark.parametrize(("again", "is_replaced"), [(9, False), (5, True), (4, True), (None, True)])
def test_a_top_score_must_be_earned_again_to_keep_a_newer_policy_out(again, is_replaced):
    def played(score):
        return None if score is None else Evaluation([score] * 2, [5] * 2, [False] * 2)

    best = Best(1, {"score": 9, "error": 0})
    assert best.is_replaced_by(played(5), lambda: played(again)) == is_replaced
    assert best.top["score"] == (5 if is_replaced else 9)


@pytest.mark.parametrize(
    ("by_step", "wanted"),
    [
        ({400: math.nan, 800: 2, 1000: 1}, ("best", 800)),
        ({400: 1, 800: math.inf, 1000: 2}, ("best", 1000)),
        ({400: 1, 800: math.nan, 1000: math.nan}, ("last", 1000)),
    ],
)
def test_a_score_that_is_no_number_judges_nothing(by_step, wanted, monkeypatch):
    monkeypatch.setattr("qcade_core.session.Session._evaluate_periodic", scores(by_step))
    train()
    assert default() == wanted


def test_an_older_best_does_not_stand_in_for_a_lost_one(monkeypatch):
    monkeypatch.setattr("qcade_core.session.Session._evaluate_periodic", scores({400: -200, 800: 5, 1000: 4}))
    train()
    shutil.rmtree(CheckpointStore(Path("run")).paths("best")[0])
    assert default() == ("last", 1000)


@pytest.mark.parametrize(
    ("evaluated_step", "evaluated_score", "final_returns", "wanted"),
    [
        (900, 4.0, [5, 5], "best"),
        (100, 5.0, [5, 5], "last"),  # extended without evaluation
        (900, math.nan, [5, 5], "last"),
        (900, 0.5, [-5, -5], "last"),  # the environment changed, and best does badly in the new one
    ],
)
def test_folders_from_the_first_release(evaluated_step, evaluated_score, final_returns, wanted):
    store, policy = CheckpointStore(Path()), {"q": np.ones(2)}
    state = {"evaluated_step": evaluated_step, "evaluated_score": evaluated_score}
    store.save("best", {"step": 100, "config": {}, "score": 5.0}, policy, {})
    store.save("last", {"step": 900, "config": {"eval_episodes": 2}, "tally": state}, policy, {})
    Path("summary.json").write_text(json.dumps({"evaluation": {"step": 100, "returns": final_returns}}))
    assert default(".")[0] == wanted

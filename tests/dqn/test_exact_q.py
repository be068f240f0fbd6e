"""Variants against the exact answer. benchmarks/exact_q.py runs every pair of settings."""

import dataclasses

import numpy as np
import pytest
import torch

from benchmarks.exact_q import (
    AXES,
    BASE,
    check,
    compare,
    covering_combinations,
    default_recipe,
    optimum,
    predicted,
    settings_of,
)
from dqn.config import DQNConfig
from dqn.envs.vector import GymVectorEnv
from dqn.replay.buffer import Replay
from dqn.replay.priorities import Priorities


@pytest.mark.parametrize(
    "labels",
    [
        "scalar",
        "scalar prioritized 3-step noisy centred-rmsprop constant-averaged",
        "c51 double dueling prioritized",
        "qr munchausen noisy soft",
        "iqn 3-step layer-norm cosine",
    ],
)
def test_variant_reaches_its_exact_answer(labels):
    verdict = check(settings_of(labels.split()))
    assert verdict.passed, verdict


def test_the_default_recipe_reaches_its_exact_answer():
    verdict = compare(*default_recipe())
    assert verdict.passed, verdict


def test_the_theory_of_hubers_quantiles_becomes_that_of_true_ones():
    settings = BASE | settings_of(["qr", "munchausen"]) | {"n_step": 2}
    true, huber = (predicted(DQNConfig.from_dict(settings | {"kappa": kappa})) for kappa in (0, 1e-3))
    np.testing.assert_allclose(huber, true, atol=0.1)


def test_theory_agrees_with_the_planner_and_tells_variants_apart():
    assert predicted(DQNConfig.from_dict(BASE))[0] == pytest.approx(optimum())
    for label in ("3-step", "munchausen"):
        assert abs(predicted(DQNConfig.from_dict(BASE | settings_of([label])))[0] - optimum()).max() > 0.5


def test_combinations_cover_every_pair():
    combinations = [set(labels) for labels in covering_combinations()]
    for axis in AXES.values():
        others = {label for other in AXES.values() if other is not axis for label in other}
        for label in axis:
            assert set().union(*(labels for labels in combinations if label in labels)) >= others


def time_limit_taken_for_an_ending(step, envs):
    return dataclasses.replace(step, terminated=envs.done)


def importance_weights_dropped(drawn, _):
    return drawn[0], torch.ones_like(drawn[1])


def n_step_discounted_once(sample, _):
    slots, batch = sample
    return slots, batch._replace(discounts=BASE["gamma"] * (batch.discounts > 0))


@pytest.mark.parametrize(
    ("owner", "method", "fault", "settings"),
    [
        (GymVectorEnv, "recv", time_limit_taken_for_an_ending, {}),
        (Priorities, "sample", importance_weights_dropped, {"prioritized": True, "priority_alpha": 1}),
        (Replay, "sample", n_step_discounted_once, {"n_step": 3}),
    ],
)
def test_a_planted_fault_fails_the_check(owner, method, fault, settings, monkeypatch):
    assert check(settings).passed
    right = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda self, *arguments: fault(right(self, *arguments), self))
    assert not check(settings).passed

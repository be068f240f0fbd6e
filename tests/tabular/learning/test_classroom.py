"""Bandits, and what a trained policy can show."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

import qcade
import tabular
from qcade_core.errors import UserError
from tabular.learning.estimated_model import EstimatedModel, Experience
from tabular.learning.q_learning import AgentArrays, choose_by_ucb


@pytest.fixture
def train(tmp_path_factory):
    return lambda env, **flags: qcade.train(
        env, out=tmp_path_factory.mktemp("run"), quiet=True, eval_episodes=0, **flags
    )


def test_the_regret_suffered_counts_exploring(train):
    def regret(**flags):
        return train("bandit", steps=1_000, **flags).metrics["exact/cumulative_regret"].values[-1]

    assert regret(epsilon_start=0.5, epsilon_end=0.5, lr_halving=1) == pytest.approx(200, abs=35)
    assert regret(ucb=0.7, lr_halving=1) < 60


def test_ucb_tries_each_legal_action_and_then_follows_its_formula():
    q, legal = np.array([[[1.0, 0.5, 9]]]), np.array([[True, True, False]])
    for visits, weight, expected in (([5, 0, 0], 1.0, 1), ([8, 1, 0], 0.5, 0), ([8, 1, 0], 0.52, 1)):
        agent = AgentArrays(q, np.array([[visits]]), legal, np.zeros(1, np.uint64))
        assert choose_by_ucb(agent, weight, 0) == expected  # they tie at 0.5 / (√ln 10 × (1 − √⅛)) = 0.51


@pytest.mark.parametrize(
    "flags", [{"algo": "model-based", "sarsa": True}, {"plan_every": 5}, {"ucb": 1, "epsilon_end": 0.1}]
)
def test_a_setting_without_effect_is_refused(train, flags):
    with pytest.raises(UserError, match=[*flags][-1].replace("_", ".") + " has no effect"):
        train("bandit", **flags)


def test_the_defaults_learn_an_undiscounted_model_with_many_actions(train):
    assert train("gambler", log_every=10**7).metrics["exact/policy_value"].values[-1] == pytest.approx(0.4, abs=0.01)


def test_the_testbed_gives_the_textbooks_curves():
    greedy, exploring, optimistic, ucb = tabular.testbed(runs=400).values()
    assert [c.optimal[-100:].mean() for c in (greedy, exploring, optimistic)] == pytest.approx(
        [0.35, 0.8, 0.85], abs=0.06
    )
    assert ucb.regret[-1] < exploring.regret[-1] < greedy.regret[-1]
    assert ucb.reward[10] > ucb.reward[:10].mean() + 0.8  # the spike, once each arm has been tried
    random = tabular.testbed({"epsilon": 1}, runs=400, steps=100)
    assert random["ε = 1"].regret[-1] == pytest.approx(154, abs=10)  # the best of ten normals averages 1.54
    assert len(random.plot().axes) == 3 and "ε = 1" in repr(random)


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ({"epsilom": 1}, {}, "mean epsilon"),
        (0.1, {}, "is a dict"),
        ({"ucb": -1}, {}, "ucb"),
        ({}, {"runs": 0}, "^runs must"),
    ],
)
def test_a_bad_testbed_is_refused(agent, options, message):
    with pytest.raises(UserError, match=message):
        tabular.testbed(agent, **options)


def test_the_estimate_is_a_model_beside_the_true_one(train):
    policy, mario = qcade.load(train("mario", algo="model-based", steps=30_000)), tabular.load_model("mario")
    assert (policy.model.states, policy.model.gamma) == (mario.states, 0.9)
    assert_allclose(policy.model.continuation.toarray(), mario.continuation.toarray(), atol=0.05)
    assert_allclose(tabular.solve(policy.model).q, policy.table, atol=1e-6)
    assert [row[4] for row in policy.model.beside(mario, state=6).rows[:2]] == ["0.200", "0.800"]
    with pytest.raises(UserError, match="model-based"):
        _ = qcade.load(train("mario", steps=10)).model


def test_counting_needs_no_environment():
    model = EstimatedModel(np.zeros((2, 2), np.int64), untried=5)
    model.count(Experience(*map(np.array, ([0, 0, 0, 2], [1.0, 2, 6, 4], [1, 1, 0, 0], [False, False, True, True]))))
    mdp = model.to_mdp(np.array([[True, True], [True, False]]), 0.5)
    assert_allclose(tabular.solve(mdp).q, [[3 + 0.5 * 2 / 3 * 4, 5], [4, -np.inf]])


def test_a_map_is_learned_and_drawn_from_the_runs_own_copy(train, tmp_path):
    (file := tmp_path / "maze.txt").write_text("..G\nS#P\nG = 1 end\nP = -1 end\nstep = -0.1\ngamma = 1")
    run = train(file, steps=5_000)
    file.unlink()
    assert {"0.700", "0.900", "G\n+1"} < {text.get_text() for text in qcade.load(run).plot().axes[0].texts}


def test_a_policy_without_a_model_is_drawn_too(train):
    lake = train(lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs), steps=50)
    assert [label.get_text() for label in qcade.load(lake).plot().axes[0].get_xticklabels()] == list("0123")
    values, _ = qcade.load(train("Blackjack-v1", steps=50)).plot().axes
    assert values.images[0].get_array().shape[:2] == (32, 22)

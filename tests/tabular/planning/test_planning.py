import itertools
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from qcade_core.errors import UserError
from tabular import MDP, NotConverged, evaluate, load_model, solve
from tabular.models.transitions import from_rows
from tabular.planning.methods import METHODS

each_method = pytest.mark.parametrize("method", METHODS)


def model(rows, gamma):
    """From (state, action, next state, probability, reward, done)."""
    shape = max(max(row[0], row[2]) for row in rows) + 1, max(row[1] for row in rows) + 1
    return MDP.from_transitions(from_rows(rows, shape[1]), shape, gamma)


def random_model(seed, gamma, states=4, actions=2, rewards=(-2.5, -1, 0, 0, 0.3, 4), ending=0.2):
    random = np.random.default_rng(seed)
    rows = [
        (s, a, random.integers(states), p, random.choice(rewards), random.random() < ending)
        for s, a in itertools.product(range(states), range(actions))
        if a == 0 or random.random() < 0.8
        for p in random.dirichlet(np.full(random.integers(1, 3), 5))
    ]
    return model(rows, gamma)


def chains(mdp):
    """Every deterministic policy's moves and rewards, dense."""
    P, everywhere = mdp.continuation.toarray().reshape(*mdp.action_mask.shape, -1), np.arange(mdp.n_states)
    for policy in itertools.product(*map(np.flatnonzero, mdp.action_mask)):
        yield P[everywhere, policy], mdp.rewards[everywhere, policy]


@each_method
def test_mario(method):
    best = solve(load_model("mario"), method=method, tol=1e-9)
    expected = [
        [7.29, 6.561, 7.29, 8.1],
        [8.1, 7.29, 7.29, 9],
        [10, -0.062, 9.1, 10],
        [-1.18, -4.0951, -2.71, -11.062],
        [-1.062, 5.9049, 6.561, 5.9049],
    ]
    assert_allclose(best.q[[0, 1, 2, 5, 8]], expected, atol=1e-8)
    assert best.chosen[2].tolist() == [True, False, False, True]


def test_mario_with_two_steps_to_go():
    best = solve(load_model("mario"), horizon=2)
    expected = [[0, 0, 0, 0], [0, 0, 0, 0.9], [1.9, -8, 1, 1.9], [-9.28, -10, -10, -19], [-9, 0, 0, 0]]
    assert_allclose(best.q[[0, 1, 2, 5, 8]], expected, atol=1e-12)
    assert best.policies.shape == (2, 9)


@pytest.mark.parametrize("options", [{"method": "linear"}, {"method": "iteration"}, {"horizon": 300}])
def test_mario_always_going_up(options):
    values = evaluate(load_model("mario"), "up", **options).values
    assert_allclose(values, [0, 0, 10, 0, 0, -2.8, 0, 0, -2.52], atol=1e-6)


@each_method
def test_machine(method):
    wash = 2.32274541
    expected = [[wash, -0.70048204, 0], [wash, 5.71581775, 0], [wash, 6.9, 10], [0, 0, 0]]
    assert_allclose(solve(load_model("machine"), method=method, tol=1e-10).q, expected, atol=1e-8)


def test_the_policy_changes_as_the_horizon_nears():
    machine = load_model("machine")
    when_dirty = solve(machine, horizon=3).policies[:, machine.state_index("dirty")]
    assert [machine.actions[action] for action in when_dirty] == ["wash", "eject", "eject"]


def test_three_state_and_bandit():
    assert_allclose(solve(load_model("three-state")).values, [9, 10, 9])
    assert not evaluate(load_model("three-state"), "B").values.any()
    assert_allclose(solve(load_model("bandit")).q, [[0.1, 0.3, 0.5, 0.7, 0.9]])
    assert_allclose(solve(load_model("bandit", arms=[0.2, 1])).q, [[0.2, 1]])


@pytest.mark.parametrize(
    ("name", "gamma", "value"),
    [
        ("FrozenLake-v1", 0.99, 0.542026),
        ("FrozenLake-v1", 1, 14 / 17),
        ("FrozenLake8x8-v1", 0.99, 0.41464036),
        ("FrozenLake8x8-v1", 1, 1),
        ("Taxi-v4", 0.99, 6.32746431),
        ("CliffWalking-v1", 0.99, -12.2478977),
        ("CliffWalking-v1", 1, -13),
    ],
)
def test_gymnasium_tables(name, gamma, value):
    mdp = MDP.from_env(gym.make(name), gamma=gamma)
    for method in METHODS:
        best = solve(mdp, method=method, tol=1e-7)
        assert best.converged
        assert best.start_value == pytest.approx(value, abs=2e-7)
    assert evaluate(mdp, best.policy).start_value == pytest.approx(value, abs=2e-7)


def test_repeated_successors_with_different_rewards_add_up():
    mdp = MDP.from_env(gym.make("CliffWalkingSlippery-v1"), gamma=0.99)
    assert solve(mdp).start_value == pytest.approx(-46.3527, abs=1e-4)


def test_a_stochastic_policy():
    mdp = load_model("three-state")
    half = evaluate(mdp, np.full((3, 2), 0.5))
    assert_allclose(half.values, [2.25, 2.75, 2.25])  # half of all steps lead to b, where half of them pay
    by_name = {state: {"A": 0.5, "B": 0.5} for state in "abc"}
    assert_allclose(evaluate(mdp, by_name, horizon=2).values, [0.225, 0.725, 0.225])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("jump", "no action 'jump'"),
        ([0, 1], "shape"),
        ([0, 1, -1], "no action -1"),
        ({"a": "A"}, "no action for state 'b'"),
        (np.full((3, 2), 0.4), "sum to 0.8"),
    ],
)
def test_a_malformed_policy_is_refused(policy, message):
    with pytest.raises(UserError, match=message):
        evaluate(load_model("three-state"), policy)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 0.95]), st.sampled_from([1, 1e-3, 1e-8]), st.booleans())
def test_the_error_bound_holds_against_trying_every_policy(seed, gamma, tol, ends):
    mdp = random_model(seed, gamma, ending=0.2 * ends)
    truth = np.max([np.linalg.solve(np.eye(4) - gamma * P, r) for P, r in chains(mdp)], axis=0)
    for method in METHODS:
        found = solve(mdp, method=method, tol=tol)
        assert abs(found.values - truth).max() <= found.error_bound <= tol
        assert mdp.action_mask[np.arange(4), found.policy].all()


@pytest.mark.parametrize("rewards", [(0, 0, 0, -1), (0, 0, 0, 1), (0, 0, 0, 0, 1, -3.7)])
def test_undiscounted_answers_and_refusals_agree_with_trying_every_policy(rewards):
    verdicts = set()
    for seed in range(60):
        mdp = random_model(seed, 1, rewards=rewards)
        totals = []
        for P, r in chains(mdp):
            for _ in range(24):  # doubles the number of steps summed
                P, r = P @ P, r + P @ r
            totals.append(r)
        truth = np.max(totals, axis=0)
        verdicts.add(finite := bool(abs(truth).max() < 1e4))
        if finite:
            found = solve(mdp)
            assert_allclose(found.values, truth, atol=1e-6)
            assert_allclose(evaluate(mdp, found.policy).values, truth, atol=1e-6)
        else:
            with pytest.raises(UserError, match="no finite value"):
                solve(mdp)
    assert verdicts == {True, False}


def test_value_iteration_does_not_stop_early_and_a_cap_is_loud():
    mdp = MDP([[[1]]], [[1]], 0.99)
    assert solve(mdp, method="vi").values[0] == pytest.approx(100, abs=1e-6)
    with pytest.warns(NotConverged, match="after 5 iterations"):
        capped = solve(mdp, method="vi", max_iterations=5)
    assert not capped.converged
    assert capped.values[0] == pytest.approx(sum(0.99**step for step in range(5)))
    assert 100 - capped.values[0] <= capped.error_bound


@each_method
def test_a_tolerance_below_rounding_is_loud(method):
    with pytest.warns(NotConverged, match="raise tol"):
        assert not solve(load_model("mario"), method=method, tol=1e-18).converged


@each_method
def test_the_default_tolerance_suits_large_values(method):
    assert solve(random_model(0, 0.99, rewards=(1e9, 3e9), ending=0), method=method).converged


@pytest.mark.parametrize(("reward", "cause"), [(1, "gains on every round"), (-1, "never ends")])
def test_an_endless_loop_is_an_error_without_a_discount(reward, cause):
    way_out = [(0, 1, 0, 1, 0, True)] if reward > 0 else []
    with pytest.raises(UserError, match=cause):
        solve(model([(0, 0, 0, 1, reward, False), *way_out], 1))


def test_a_loop_whose_rewards_cancel_is_not_passed_off_as_solved():
    rows = [(0, 0, 1, 1, 1, False), (1, 0, 0, 1, -1, False), (0, 1, 0, 1, -5, True), (1, 1, 1, 1, -5, True)]
    with pytest.warns(NotConverged, match="cancel out"):
        solve(model(rows, 1))


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_identical_actions_do_not_take_turns_for_ever(gamma):
    rows = [(0, action, 0, p, 0.1, done) for action in (0, 1) for p, done in ((0.3, True), (0.7, False))]
    best = solve(model(rows, gamma), method="pi")
    assert best.iterations == 1 and best.chosen.all()
    assert best.values[0] == pytest.approx(0.1 / (1 - 0.7 * gamma))


def test_costs_are_minimised_and_reported_as_costs():
    best = solve(MDP([[[1], [1]]], [[3, 2]], 0.5, costs=True))
    assert (best.policy[0], best.values[0]) == (1, pytest.approx(4))
    assert_allclose(best.q, [[5, 4]])


def test_a_long_chain_stays_sparse():
    states = 100_000
    onward = np.minimum(np.arange(states) + 1, states - 1)
    P = sparse.csr_array((np.ones(states), (np.arange(states), onward)))
    R = (np.arange(states) == states - 1)[:, None]
    solve(load_model("mario"), method="gauss-seidel")  # tracing the compiler's allocations would be slow
    tracemalloc.start()
    best = solve(MDP(P, R, 0.999))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6 and best.method == "gauss-seidel"
    assert_allclose(best.values, 1000 * 0.999 ** np.arange(states)[::-1], atol=1e-6, rtol=0)


def test_a_large_random_model_agrees_with_value_iteration():
    mdp = random_model(1, 0.95, states=2_000, actions=3, ending=0)
    best = solve(mdp)
    assert best.method == "modified-policy-iteration"
    assert abs(best.values - solve(mdp, method="vi", tol=1e-10).values).max() <= best.error_bound + 1e-10
    assert best.chosen[np.arange(2_000), best.policy].all()


@pytest.mark.parametrize("gamma", [0.999, 1])
def test_linear_solves_on_a_large_well_connected_model(gamma):
    mdp = random_model(2, gamma, states=3_000, rewards=(-1, -2.5))
    best = solve(mdp, method="pi", tol=1e-9)
    assert_allclose(best.values, solve(mdp, horizon=2_000).values, atol=1e-8)


def test_a_discount_too_near_one_for_float64_is_loud():
    with pytest.warns(NotConverged, match="float64"):
        solve(load_model("mario", gamma=1 - 1e-14))


def test_small_models_need_neither_numba_nor_torch():
    script = (
        "import sys, tabular.learning.config; assert 'scipy' not in sys.modules;"
        "tabular.solve(tabular.load_model('mario'));"
        "assert not {'numba', 'torch', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3]).returncode == 0

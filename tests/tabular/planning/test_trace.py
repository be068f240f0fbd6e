import itertools

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

from qcade_core.errors import UserError
from tabular import MDP, evaluate, load_model, solve
from tabular.planning import solver

WORLD = "...G\n.#.P\nS...\nG = 1 end\nP = -1 end\nstep = -0.04\nslip = 0.2"
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_sweep_n_is_the_answer_with_n_steps_to_go(gamma):
    mdp = MDP.from_map(WORLD, gamma)
    traced = solve(mdp, trace=True)
    assert traced.converged and len(traced.trace) == traced.iterations > 10
    for count, sweep in enumerate(traced.trace, 1):
        finite = solve(mdp, horizon=count)
        assert_allclose(sweep.values, finite.values)
        assert_allclose(sweep.q, finite.q)
    assert abs(traced.values - solve(mdp).values).max() <= traced.error_bound


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_policy_iteration_evaluates_what_it_chose_the_step_before(gamma):
    mdp = MDP.from_map(WORLD, gamma)
    trace = solve(mdp, method="pi", trace=True).trace
    assert len(trace) >= 2
    for before, after in itertools.pairwise(trace):
        assert_allclose(after.values, evaluate(mdp, before.policy).values)


def test_a_few_sweeps_need_no_finite_optimum_and_raise_no_warning():
    mario = load_model("mario", gamma=1)
    assert [sweep.values[2] for sweep in solve(mario, trace=True, max_iterations=3).trace] == [1, 2, 3]
    with pytest.raises(UserError, match="no finite value"):
        solve(mario, trace=True)


def test_value_iteration_without_a_discount_ends_on_a_policy_that_earns_its_values():
    lake = MDP.from_env(gym.make("FrozenLake-v1", is_slippery=False), gamma=1)
    assert evaluate(lake, solve(lake, method="vi").policy).start_value == 1


def test_sweeps_that_settle_on_wrong_values_are_not_the_answer():
    # Waiting is free, and taking 1 leads to a bill of 2. With a horizon, one takes it at the last moment.
    mdp = MDP([[[1, 0], [0, 1]], [[0, 1]] * 2], [[0, 1], [-2, -2]], 1, done=[0, 1])
    assert solve(mdp, horizon=50).start_value == 1 and solve(mdp, method="vi").start_value == 0


def test_iterative_policy_evaluation_on_sutton_and_bartos_grid():
    mdp = MDP.from_map("T...\n....\n....\n...T\nT = end\nstep = -1", gamma=1)
    trace = evaluate(mdp, np.full((16, 4), 0.25), trace=True).trace
    assert trace[1].values[:4].tolist() == [0, -1.75, -2, -2]
    assert_allclose(trace[-1].values[:4], [0, -14, -20, -22], atol=1e-5)


def test_what_cannot_be_traced_is_refused(monkeypatch):
    with pytest.raises(UserError, match="vi or pi"):
        solve(load_model("mario"), method="mpi", trace=True)
    monkeypatch.setattr(solver, "MOST_TRACED_ENTRIES", 360)
    with pytest.raises(UserError, match="at most 10 iterations"):
        solve(load_model("mario"), trace=True)
    assert len(solve(load_model("mario"), trace=True, max_iterations=10).trace) == 10

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tabular import MDP, NotConverged, load_model, solve
from tabular.planning import progress


def slippery_chain(states, goals, gamma):
    """Left or right with 0.9, else the other way. Each step costs 1, and reaching a goal pays what `goals` says."""
    left, right = np.arange(-1, states - 1).clip(0), np.arange(1, states + 1).clip(max=states - 1)
    next_states = np.column_stack([left, right, right, left]).ravel()
    P = sparse.csr_array((np.tile([0.9, 0.1], 2 * states), (np.arange(2 * states).repeat(2), next_states)))
    R, done = np.full(states, -1.0), np.zeros(states)
    R[list(goals)], done[list(goals)] = list(goals.values()), 1
    return MDP(P, R, gamma, done=done)


@pytest.mark.parametrize(("method", "gamma"), [("auto", 0.9999), ("pi", 0.9999), ("auto", 1)])
@pytest.mark.parametrize("goals", [{-1: 0}, {9_000: 0}, {0: 0, -1: 8_000}])
def test_a_slowly_mixing_chain_takes_few_iterations_whatever_its_length(method, gamma, goals):
    best = solve(slippery_chain(20_000, goals, gamma), method=method, max_iterations=30)
    assert best.converged and best.method == "policy-iteration" and best.iterations <= 5
    shrink = (1 - np.sqrt(1 - 4 * 0.09 * gamma**2)) / (2 * 0.1 * gamma)  # E[γ^steps] to get one state on
    steps = np.array([abs(np.arange(20_000) - goal % 20_000) for goal in goals])
    prize = np.array(list(goals.values()))[:, None]
    values = prize - steps / 0.8 if gamma == 1 else shrink**steps * (prize + 1e4) - 1e4
    assert_allclose(best.values, values.max(axis=0), atol=1)  # the formula ignores the walls


@pytest.mark.parametrize("options", [{"method": name} for name in ("vi", "pi", "mpi")] + [{"horizon": 5}])
def test_a_long_solve_shows_progress(options, monkeypatch, capsys):
    solve(load_model("mario"), **options)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    solve(load_model("mario"), progress=None, **options)
    assert not capsys.readouterr().err
    solve(load_model("mario"), **options)
    assert "iteration 1, error at most" in capsys.readouterr().err


@pytest.mark.parametrize(("method", "gamma"), [("vi", 0.9), ("vi", 1), ("mpi", 0.9), ("gauss-seidel", 0.99)])
def test_a_method_stopped_early_shows_one_backups_values_q_and_policy(method, gamma):
    mdp = load_model("mario", gamma=gamma) if method != "gauss-seidel" else slippery_chain(3_000, {-1: 0}, gamma)
    with pytest.warns(NotConverged):
        first = solve(mdp, method=method, max_iterations=1)
    assert_allclose(first.values, first.q.max(axis=1))
    assert first.chosen[np.arange(mdp.n_states), first.policy].all()
    if method == "vi":
        assert first.q.tolist() == mdp.rewards.tolist()


def test_policy_iteration_stopped_early_shows_its_policys_values():
    with pytest.warns(NotConverged):
        first = solve(load_model("mario"), method="pi", max_iterations=1)
    assert_allclose(first.values, [0, 0, 10, 0, 0, -2.8, 0, 0, -2.52], atol=1e-12)  # always up
    assert abs(first.values - solve(load_model("mario")).values).max() <= first.error_bound

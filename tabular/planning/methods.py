"""Ways to find V* under a discount. Each ends on a backup, from which `Bellman.estimate` bounds the error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tabular.planning.bellman import MOST_STATES_TO_FACTOR, Bellman, Estimate, best_of, chain_values

DEFAULT_TOL = 1e-6
MOST_SWEEPS = 50
SWEEPS_IN_PLACE = 10
PATIENCE_WITH_SWEEPS = 300  # iterations
RIVAL_MARGIN = 0.25  # of the spread of the last backup's changes
MOST_DOUBT = 0.5  # rivals a state; with more, a full backup is the better buy
FEWEST_TRANSITIONS_TO_COMPILE_FOR = 50_000  # with fewer, NumPy is done before Numba has loaded


class Goal(NamedTuple):
    tol: float | None
    max_iterations: int

    def tolerance(self, estimate: Estimate) -> float:
        """The default widens where values are so large that float64 cannot resolve it."""
        if self.tol is not None:
            return self.tol
        return max(DEFAULT_TOL, min(100 * estimate.rounding, DEFAULT_TOL * float(abs(estimate.values).max())))

    def ends_at(self, estimate: Estimate, iterations: int) -> bool:
        reached = estimate.error_bound <= max(self.tolerance(estimate), 1.5 * estimate.rounding)
        return reached or iterations >= self.max_iterations


class Result(NamedTuple):
    values: np.ndarray
    error_bound: float
    rounding: float
    policy: np.ndarray
    iterations: int
    method: str


Method = Callable[[Bellman, Goal, np.ndarray], Result]  # the array is a first guess at the values


def value_iteration(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    """As in the textbook: after n iterations the values are those of n backups, so a student can follow."""
    iterations = 0
    while True:
        iterations += 1
        before, (values, policy) = values, bellman.backup(values)
        middle, error_bound, rounding = bellman.estimate(before, values)
        estimate = Estimate(values, error_bound + float(abs(middle - values).max()), rounding)
        if goal.ends_at(estimate, iterations):
            return Result(*estimate, policy, iterations, "value-iteration")


def policy_iteration(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    policy, iterations = bellman.backup(values)[1], 0
    while True:
        iterations += 1
        values = chain_values(*bellman.rows(bellman.pairs(policy)), bellman.gamma)
        improved, greedy = bellman.backup(values)
        # Only a gain above rounding counts, or equal actions could take turns for ever.
        better = (greedy != policy) & (improved > values + bellman.relative_rounding * abs(values).max())
        if not better.any() or iterations >= goal.max_iterations:
            return Result(*bellman.estimate(values, improved), greedy, iterations, "policy-iteration")
        policy = np.where(better, greedy, policy)


def modified_policy_iteration(
    bellman: Bellman, goal: Goal, values: np.ndarray, *, if_slow: Method | None = None
) -> Result:
    """Between full backups, cheap ones: of each state's best action, and the few that might overtake it."""
    tail = bellman.contraction[1] / (1 - bellman.contraction[1])
    iterations = 0
    while True:
        iterations += 1
        q = bellman.q(before := values)
        values, policy = best_of(q)
        if goal.ends_at(estimate := bellman.estimate(before, values), iterations):
            return Result(*estimate, policy, iterations, "modified-policy-iteration")

        close = q.ravel() > (values - RIVAL_MARGIN * np.ptp(values - before)).repeat(bellman.actions)
        close[pairs := bellman.pairs(policy)] = False
        doubt = np.count_nonzero(close) / bellman.states
        rivals = np.flatnonzero(close) if doubt < MOST_DOUBT else pairs[:0]
        # The less settled the policy, the less it pays to know its values well. The numbers are tuned.
        enough = max(estimate.error_bound * min(doubt**4, 0.6**iterations), goal.tolerance(estimate) / 2)
        cheap_backup, spreads = _restricted(bellman, pairs, rivals), []
        for _ in range(MOST_SWEEPS // 2):
            values = cheap_backup(before := cheap_backup(values))
            spreads.append(np.ptp(values - before))
            if spreads[-1] * tail / 2 <= enough:
                break
            if if_slow and len(spreads) > 3 and spreads[-1] > 0.75 * spreads[-4]:
                return if_slow(bellman, goal, values)


def _restricted(bellman: Bellman, pairs: np.ndarray, rivals: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The backup over one pair for each state, and rivals for some."""
    (moves, rewards), contested = bellman.rows(np.append(pairs, rivals)), rivals // bellman.actions
    moves.data *= bellman.gamma

    def backup(values: np.ndarray) -> np.ndarray:
        q = moves @ values
        q += rewards
        best = q[: len(pairs)]
        np.maximum.at(best, contested, q[len(pairs) :].copy())  # on a view, NumPy would copy all of `best`
        return best

    return backup


def gauss_seidel(bellman: Bellman, goal: Goal, _: np.ndarray) -> Result:
    """Modified policy iteration in place, so that one sweep can carry news across the whole model."""
    from tabular.planning import sweeps

    rows, horizon = sweeps.Rows.of(bellman.moves, bellman.rewards), 1 / (1 - bellman.contraction[1])
    # From below: a value that is too high would draw its neighbours' choices, and wear off slowly.
    best_rewards, policy = bellman.backup(np.zeros(bellman.states))
    values = np.full(bellman.states, min(best_rewards.min(), 0) * horizon)
    iterations = 0
    while True:
        iterations += 1
        sweeps.sweep_downstream_first(rows, bellman.gamma, values, policy, SWEEPS_IN_PLACE)
        before = values.copy()
        sweeps.back_up_in_place(rows, bellman.gamma, values, policy, iterations % 2 == 1)
        # Only a plain backup proves a bound, so one is made when this sweep's changes promise enough.
        if goal.ends_at(bellman.estimate(before, values), iterations):
            improved, greedy = bellman.backup(values)
            if goal.ends_at(estimate := bellman.estimate(values, improved), iterations):
                return Result(*estimate, greedy, iterations, "gauss-seidel")


def fastest(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    """Linear solves for a small model. A large one shows by its first sweeps whether it mixes quickly."""
    if bellman.states <= MOST_STATES_TO_FACTOR:
        return policy_iteration(bellman, goal, values)
    return modified_policy_iteration(bellman, goal, values, if_slow=_for_slow_mixing)


def _for_slow_mixing(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    """Sweeps in place, then linear solves, which no γ is too near 1 for."""
    if bellman.moves.nnz >= FEWEST_TRANSITIONS_TO_COMPILE_FOR:
        brief = Goal(goal.tol, min(goal.max_iterations, PATIENCE_WITH_SWEEPS))
        result = gauss_seidel(bellman, brief, values)
        if goal.ends_at(Estimate(*result[:3]), result.iterations):
            return result
        values = result.values
    return policy_iteration(bellman, goal, values)


METHODS: dict[str, Method] = {
    "auto": fastest,
    "value-iteration": value_iteration,
    "policy-iteration": policy_iteration,
    "modified-policy-iteration": modified_policy_iteration,
    "gauss-seidel": gauss_seidel,
}

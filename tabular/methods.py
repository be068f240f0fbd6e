"""Ways to find V* under a discount. Each ends on a backup, from which `Bellman.estimate` bounds the error."""

from typing import NamedTuple

import numpy as np

from tabular.bellman import Bellman, Estimate, chain_values

DEFAULT_TOL = 1e-6
MOST_STATES_FOR_A_LINEAR_SOLVE = 1_000  # beyond, the factors of a well-connected model fill in
MOST_EVALUATION_SWEEPS = 50


class Goal(NamedTuple):
    tol: float | None
    max_iterations: int

    def tolerance(self, estimate: Estimate) -> float:
        """The default widens where values are so large that float64 cannot resolve it."""
        return max(DEFAULT_TOL, 100 * estimate.rounding) if self.tol is None else self.tol

    def ends_at(self, estimate: Estimate, iterations: int) -> bool:
        reached = estimate.error_bound <= max(self.tolerance(estimate), 1.5 * estimate.rounding)
        return reached or iterations >= self.max_iterations


class Result(NamedTuple):
    values: np.ndarray
    error_bound: float
    rounding: float
    iterations: int
    method: str


def value_iteration(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    iterations = 0
    while True:
        iterations += 1
        before, (values, _) = values, bellman.backup(values)
        if goal.ends_at(estimate := bellman.estimate(before, values), iterations):
            return Result(*estimate, iterations, "value-iteration")


def policy_iteration(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    policy, iterations = bellman.backup(values)[1], 0
    while True:
        iterations += 1
        values = chain_values(*bellman.following(policy), bellman.gamma)
        improved, greedy = bellman.backup(values)
        # Only a gain above rounding counts, or equal actions could take turns for ever.
        better = (greedy != policy) & (improved > values + bellman.relative_rounding * abs(values).max())
        if not better.any() or iterations >= goal.max_iterations:
            return Result(*bellman.estimate(values, improved), iterations, "policy-iteration")
        policy = np.where(better, greedy, policy)


def modified_policy_iteration(
    bellman: Bellman, goal: Goal, values: np.ndarray, *, while_quick: bool = False
) -> Result:
    """Between backups, sweeps of the greedy policy alone, for as long as they are worth their lower cost."""
    iterations, policy = 0, np.full(bellman.states, -1)
    while True:
        iterations += 1
        before, earlier = values, policy
        values, policy = bellman.backup(values)
        if goal.ends_at(estimate := bellman.estimate(before, values), iterations):
            return Result(*estimate, iterations, "modified-policy-iteration")
        # The more of the policy has just changed, the less it pays to know its value well.
        changed = np.count_nonzero(policy != earlier) / bellman.states
        enough = max(estimate.error_bound * min(changed, 0.1), goal.tolerance(estimate) / 2)
        values, settled = _sweep_policy(bellman, policy, values, enough, while_quick)
        if while_quick and not settled:
            return Result(*estimate, iterations, "")


def gauss_seidel(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    """Value iteration in place, forwards and backwards in turn, so one sweep carries news across the model."""
    from tabular.sweeps import sweep_in_place

    moves, horizon = bellman.moves, 1 / (1 - bellman.contraction[1])
    # From below: a value that is too high would draw its neighbours' choices, and wear off slowly.
    values = np.full(bellman.states, min(bellman.rewards.max(axis=1).min(), 0) * horizon)
    iterations, check_below = 0, np.inf
    while True:
        iterations += 1
        change = sweep_in_place(
            moves.indptr,
            moves.indices,
            moves.data,
            bellman.rewards,
            bellman.gamma,
            values,
            iterations % 2 == 1,
        )
        if change <= check_below or iterations % 64 == 0 or iterations >= goal.max_iterations:
            if goal.ends_at(estimate := bellman.estimate(values, bellman.backup(values)[0]), iterations):
                return Result(*estimate, iterations, "gauss-seidel")
            check_below = change * goal.tolerance(estimate) / estimate.error_bound


def fastest(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    """Linear solves for a small model. A large one shows by its first sweeps whether it mixes quickly."""
    if bellman.states <= MOST_STATES_FOR_A_LINEAR_SOLVE:
        return policy_iteration(bellman, goal, values)
    result = modified_policy_iteration(bellman, goal, values, while_quick=bellman.large)
    return result if result.method else gauss_seidel(bellman, goal, result.values)


def _sweep_policy(
    bellman: Bellman, policy: np.ndarray, values: np.ndarray, enough: float, while_quick: bool
) -> tuple[np.ndarray, bool]:
    """Also returns whether the error bound was falling quickly."""
    moves, rewards = bellman.following(policy)
    tail = bellman.contraction[1] / (1 - bellman.contraction[1])
    spreads = []
    for _ in range(MOST_EVALUATION_SWEEPS):
        before, values = values, moves @ (bellman.gamma * values)
        values += rewards
        spreads.append(np.ptp(values - before))
        if spreads[-1] * tail / 2 <= enough:
            break
        if while_quick and len(spreads) > 5 and spreads[-1] > 0.8 * spreads[-6]:
            return values, False
    return values, True


METHODS = {
    "auto": fastest,
    "value-iteration": value_iteration,
    "policy-iteration": policy_iteration,
    "modified-policy-iteration": modified_policy_iteration,
    "gauss-seidel": gauss_seidel,
}

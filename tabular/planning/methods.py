"""Finds the optimal values V* for γ < 1, by value iteration, policy iteration and two faster variants."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from tabular.planning.action_graph import ActionGraph, should_reroute
from tabular.planning.bellman import MOST_STATES_TO_FACTOR, Bellman, is_banded, max_and_argmax, solve_linear
from tabular.planning.stopping import Result, StoppingRule

MOST_SWEEPS = 50
SWEEPS_IN_PLACE = 10
GAUSS_SEIDEL_IF_NARROW, GAUSS_SEIDEL_IF_WIDE = 25, 300  # iterations, before `fastest` turns to linear solves
RIVAL_MARGIN = 0.25  # a rival is this close to the best action, as a share of the last changes' spread
MOST_RIVALS = 0.5  # rival actions per state; with more, a full backup costs less
FEWEST_TRANSITIONS_TO_COMPILE_FOR = 50_000  # with fewer, NumPy is done before Numba has loaded

Method = Callable[[Bellman, StoppingRule, np.ndarray], Result]  # the array is a first guess at the values [S]


def value_iteration(bellman: Bellman, rule: StoppingRule, values: np.ndarray) -> Result:
    """Repeats Bellman backups. After n iterations, V, Q and the policy are exactly those of the n-th backup."""
    iterations = 0
    while True:
        iterations += 1
        before, (values, policy) = values, bellman.backup(values)
        estimate = bellman.estimate(before, values).moved_to(values)
        result = Result(*estimate, policy, iterations, "value-iteration", before)
        if rule.should_stop(result):
            return result


def policy_iteration(bellman: Bellman, rule: StoppingRule, values: np.ndarray) -> Result:
    """Alternates between evaluating a policy exactly and making it greedy, until the policy stops improving.

    If it is stopped early, it returns the values of the last policy evaluated, and the greedy policy on those values.
    """
    policy, iterations = bellman.backup(values)[1], 0
    while True:
        iterations += 1
        values = solve_linear(*bellman.rows(bellman.pairs(policy)), bellman.gamma)
        q = bellman.q(values)
        improved, greedy = max_and_argmax(q)
        estimate = bellman.estimate(values, improved)
        # Only a gain above rounding counts, or equal actions could take turns for ever.
        better = (greedy != policy) & (improved > values + bellman.relative_rounding * abs(values).max())
        estimate = estimate.moved_to(values) if better.any() else estimate
        result = Result(*estimate, greedy, iterations, "policy-iteration")
        if not better.any() or iterations >= rule.max_iterations:
            return result
        if bellman.states > MOST_STATES_TO_FACTOR and rule.is_reached(result):
            return result  # what is left to gain may be spread over many iterations
        rule.callback(result)
        policy = np.where(better, greedy, policy)
        if should_reroute(bellman.states, iterations):
            choices, pairs = ActionGraph.of(bellman)
            chosen = choices.rerouted(
                pairs.searchsorted(bellman.pairs(policy)), bellman.gamma, q.ravel()[pairs], improved - values
            )
            policy = pairs[chosen] % bellman.actions


def modified_policy_iteration(
    bellman: Bellman, rule: StoppingRule, values: np.ndarray, *, if_slow: Method | None = None
) -> Result:
    """Alternates full backups with cheap ones, which cover only each state's best action and its close rivals.

    If the values converge slowly and `if_slow` is given, that method takes over.
    """
    tail = bellman.contraction[1] / (1 - bellman.contraction[1])
    iterations = 0
    while True:
        iterations += 1
        before, q = values, bellman.q(values)
        values, policy = max_and_argmax(q)
        result = _after_backup(bellman, rule, before, (values, policy), iterations, "modified-policy-iteration")
        if rule.should_stop(result):
            return result

        close = q.ravel() > (values - RIVAL_MARGIN * np.ptp(values - before)).repeat(bellman.actions)
        pairs = bellman.pairs(policy)
        close[pairs] = False
        rival_share = np.count_nonzero(close) / bellman.states
        rivals = np.flatnonzero(close) if rival_share < MOST_RIVALS else pairs[:0]
        # The less settled the policy, the less it pays to know its values well. The numbers are tuned.
        enough = max(result.error_bound * min(rival_share**4, 0.6**iterations), rule.tolerance(result) / 2)
        cheap_backup, spreads = _restricted(bellman, pairs, rivals), []
        for _ in range(MOST_SWEEPS // 2):
            before = cheap_backup(values)
            values = cheap_backup(before)
            spreads.append(np.ptp(values - before))
            if spreads[-1] * tail / 2 <= enough:
                break
            if if_slow and len(spreads) > 3 and spreads[-1] > 0.75 * spreads[-4]:
                return if_slow(bellman, rule, values)


def _restricted(bellman: Bellman, pairs: np.ndarray, rivals: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a backup function that considers only `pairs`, one for each state, and the extra pairs `rivals`."""
    (P, rewards), contested = bellman.rows(np.append(pairs, rivals)), rivals // bellman.actions
    P.data *= bellman.gamma

    def backup(values: np.ndarray) -> np.ndarray:
        q = P @ values
        q += rewards
        best = q[: len(pairs)]
        np.maximum.at(best, contested, q[len(pairs) :].copy())  # on a view, NumPy would copy all of `best`
        return best

    return backup


def gauss_seidel(bellman: Bellman, rule: StoppingRule, _: np.ndarray) -> Result:
    """Runs modified policy iteration with in-place updates, so one sweep can carry a change across the model."""
    return next(filter(rule.should_stop, _gauss_seidel_iterations(bellman, rule)))


def _gauss_seidel_iterations(bellman: Bellman, rule: StoppingRule) -> Iterator[Result]:
    from tabular.planning import sweeps

    rows, horizon = sweeps.SparseRows.of(bellman.P, bellman.rewards), 1 / (1 - bellman.contraction[1])
    # Start below V*, because a value that is too high attracts its neighbours' actions and decays slowly.
    best_rewards, policy = bellman.backup(np.zeros(bellman.states))
    values = np.full(bellman.states, min(best_rewards.min(), 0) * horizon)
    for iterations in itertools.count(1):
        sweeps.sweep_downstream_first(rows, bellman.gamma, values, policy, SWEEPS_IN_PLACE)
        before = values.copy()
        sweeps.back_up_in_place(rows, bellman.gamma, values, policy, iterations % 2 == 1)
        # Only a plain backup proves a bound, so one is made when this sweep's changes promise enough.
        estimate = bellman.estimate(before, values)
        if rule.is_reached(estimate) or iterations >= rule.max_iterations:
            yield _after_backup(bellman, rule, values, bellman.backup(values), iterations, "gauss-seidel")
        else:
            yield Result(*estimate, policy, iterations, "gauss-seidel")


def _after_backup(
    bellman: Bellman, rule: StoppingRule, before: np.ndarray, backup: tuple[np.ndarray, ...], iterations: int, name: str
) -> Result:
    """Returns the result of a backup: the best estimate of V*, or the backup's own values if iterations ran out."""
    after, policy = backup
    estimate = bellman.estimate(before, after)
    if iterations >= rule.max_iterations and not rule.is_reached(estimate):
        return Result(*estimate.moved_to(after), policy, iterations, name, before)
    return Result(*estimate, policy, iterations, name)


def fastest(bellman: Bellman, rule: StoppingRule, values: np.ndarray) -> Result:
    """Runs policy iteration on a small model. On a large one, starts modified policy iteration and switches if slow."""
    if bellman.states <= MOST_STATES_TO_FACTOR:
        return policy_iteration(bellman, rule, values)
    return modified_policy_iteration(bellman, rule, values, if_slow=_for_slow_mixing)


def _for_slow_mixing(bellman: Bellman, rule: StoppingRule, values: np.ndarray) -> Result:
    """Runs Gauss-Seidel sweeps, and changes to policy iteration if they have not converged after a while.

    Policy iteration's linear solves work for any γ. They are cheap for a banded model, so there the change comes
    sooner.
    """
    if bellman.P.nnz >= FEWEST_TRANSITIONS_TO_COMPILE_FOR:
        for result in _gauss_seidel_iterations(bellman, rule):
            if rule.should_stop(result):
                return result
            if result.iterations == GAUSS_SEIDEL_IF_WIDE or (
                result.iterations == GAUSS_SEIDEL_IF_NARROW and is_banded(bellman.P)
            ):
                values = result.values
                break
    return policy_iteration(bellman, rule, values)


METHODS: dict[str, Method] = {
    "auto": fastest,
    "value-iteration": value_iteration,
    "policy-iteration": policy_iteration,
    "modified-policy-iteration": modified_policy_iteration,
    "gauss-seidel": gauss_seidel,
}

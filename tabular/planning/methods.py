"""Ways to find V* under a discount. Each ends on a backup, from which `Bellman.estimate` bounds the error."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from tabular.planning.bellman import MOST_STATES_TO_FACTOR, Bellman, best_of, chain_values, is_narrow
from tabular.planning.choices import Choices, should_reroute
from tabular.planning.goal import Goal, Result

MOST_SWEEPS = 50
SWEEPS_IN_PLACE = 10
GAUSS_SEIDEL_IF_NARROW, GAUSS_SEIDEL_IF_WIDE = 25, 300  # iterations, before `fastest` turns to linear solves
RIVAL_MARGIN = 0.25  # of the spread of the last backup's changes
MOST_RIVALS = 0.5  # for each state; with more, a full backup costs less
FEWEST_TRANSITIONS_TO_COMPILE_FOR = 50_000  # with fewer, NumPy is done before Numba has loaded

Method = Callable[[Bellman, Goal, np.ndarray], Result]  # the array is a first guess at the values [S]


def value_iteration(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    """As in the textbook: after n iterations, V, Q and the policy are those of the n-th backup."""
    iterations = 0
    while True:
        iterations += 1
        before, (values, policy) = values, bellman.backup(values)
        estimate = bellman.estimate(before, values).moved_to(values)
        if goal.should_stop(result := Result(*estimate, policy, iterations, "value-iteration", before)):
            return result


def policy_iteration(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    """Stopped early, it gives the values of the last policy that it evaluated, and the greedy policy on them."""
    policy, iterations = bellman.backup(values)[1], 0
    while True:
        iterations += 1
        values = chain_values(*bellman.rows(bellman.pairs(policy)), bellman.gamma)
        improved, greedy = best_of(q := bellman.q(values))
        estimate = bellman.estimate(values, improved)
        # Only a gain above rounding counts, or equal actions could take turns for ever.
        better = (greedy != policy) & (improved > values + bellman.relative_rounding * abs(values).max())
        estimate = estimate.moved_to(values) if better.any() else estimate
        result = Result(*estimate, greedy, iterations, "policy-iteration")
        if not better.any() or iterations >= goal.max_iterations:
            return result
        if bellman.states > MOST_STATES_TO_FACTOR and goal.is_reached(result):
            return result  # what is left to gain may be spread over many iterations
        goal.callback(result)
        policy = np.where(better, greedy, policy)
        if should_reroute(bellman.states, iterations):
            choices, pairs = Choices.of(bellman)
            chosen = choices.rerouted(
                pairs.searchsorted(bellman.pairs(policy)), bellman.gamma, q.ravel()[pairs], improved - values
            )
            policy = pairs[chosen] % bellman.actions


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
        result = _after_backup(bellman, goal, before, values, policy, iterations, "modified-policy-iteration")
        if goal.should_stop(result):
            return result

        close = q.ravel() > (values - RIVAL_MARGIN * np.ptp(values - before)).repeat(bellman.actions)
        close[pairs := bellman.pairs(policy)] = False
        rival_share = np.count_nonzero(close) / bellman.states
        rivals = np.flatnonzero(close) if rival_share < MOST_RIVALS else pairs[:0]
        # The less settled the policy, the less it pays to know its values well. The numbers are tuned.
        enough = max(result.error_bound * min(rival_share**4, 0.6**iterations), goal.tolerance(result) / 2)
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
    (P, rewards), contested = bellman.rows(np.append(pairs, rivals)), rivals // bellman.actions
    P.data *= bellman.gamma

    def backup(values: np.ndarray) -> np.ndarray:
        q = P @ values
        q += rewards
        best = q[: len(pairs)]
        np.maximum.at(best, contested, q[len(pairs) :].copy())  # on a view, NumPy would copy all of `best`
        return best

    return backup


def gauss_seidel(bellman: Bellman, goal: Goal, _: np.ndarray) -> Result:
    """Modified policy iteration in place, so that one sweep can carry a change across the whole model."""
    return next(filter(goal.should_stop, _gauss_seidel_iterations(bellman, goal)))


def _gauss_seidel_iterations(bellman: Bellman, goal: Goal) -> Iterator[Result]:
    from tabular.planning import sweeps

    rows, horizon = sweeps.Rows.of(bellman.P, bellman.rewards), 1 / (1 - bellman.contraction[1])
    # From below: a value that is too high would draw its neighbours' choices, and wear off slowly.
    best_rewards, policy = bellman.backup(np.zeros(bellman.states))
    values = np.full(bellman.states, min(best_rewards.min(), 0) * horizon)
    for iterations in itertools.count(1):
        sweeps.sweep_downstream_first(rows, bellman.gamma, values, policy, SWEEPS_IN_PLACE)
        before = values.copy()
        sweeps.back_up_in_place(rows, bellman.gamma, values, policy, iterations % 2 == 1)
        # Only a plain backup proves a bound, so one is made when this sweep's changes promise enough.
        if goal.is_reached(estimate := bellman.estimate(before, values)) or iterations >= goal.max_iterations:
            yield _after_backup(bellman, goal, values, *bellman.backup(values), iterations, "gauss-seidel")
        else:
            yield Result(*estimate, policy, iterations, "gauss-seidel")


def _after_backup(
    bellman: Bellman, goal: Goal, before: np.ndarray, after: np.ndarray, policy: np.ndarray, iterations: int, name: str
) -> Result:
    """The best estimate or, for a method that is being stopped early, the backup's own V, Q and policy."""
    estimate = bellman.estimate(before, after)
    if iterations >= goal.max_iterations and not goal.is_reached(estimate):
        return Result(*estimate.moved_to(after), policy, iterations, name, before)
    return Result(*estimate, policy, iterations, name)


def fastest(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    """Linear solves for a small model. A large one shows by its first sweeps whether it mixes quickly."""
    if bellman.states <= MOST_STATES_TO_FACTOR:
        return policy_iteration(bellman, goal, values)
    return modified_policy_iteration(bellman, goal, values, if_slow=_for_slow_mixing)


def _for_slow_mixing(bellman: Bellman, goal: Goal, values: np.ndarray) -> Result:
    """Sweeps in place, then linear solves, which no γ is too near 1 for. A narrow model's are cheap, so come soon."""
    if bellman.P.nnz >= FEWEST_TRANSITIONS_TO_COMPILE_FOR:
        for result in _gauss_seidel_iterations(bellman, goal):
            if goal.should_stop(result):
                return result
            if result.iterations == GAUSS_SEIDEL_IF_WIDE or (
                result.iterations == GAUSS_SEIDEL_IF_NARROW and is_narrow(bellman.P)
            ):
                values = result.values
                break
    return policy_iteration(bellman, goal, values)


METHODS: dict[str, Method] = {
    "auto": fastest,
    "value-iteration": value_iteration,
    "policy-iteration": policy_iteration,
    "modified-policy-iteration": modified_policy_iteration,
    "gauss-seidel": gauss_seidel,
}

"""Planning at γ = 1, where a backup does not contract and values may not be finite.

States among which an agent can wander for ever, unpaid, are merged into one node that may also stop. Policy
iteration then starts from a policy that ends, and improving it can only give one that ends too, unless some
loop pays for ever.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from qcade_core.errors import UserError
from tabular.planning.bellman import Bellman
from tabular.planning.choices import Choices, should_reroute
from tabular.planning.goal import MAX_ITERATIONS, Goal, Result


class NoFiniteValue(UserError):
    """Some state's rewards add up without limit."""


class _Endless(Exception):
    """Carries a node from which no ending can be reached."""


def value_iteration(bellman: Bellman, ends: np.ndarray, goal: Goal, names: Sequence[str]) -> Result:
    """The textbook's sweeps from 0. They prove no bound at γ = 1, so each is measured against policy iteration.

    Where they settle on other values, as a loop that pays nothing can make them, that result is returned.
    """
    try:
        exact = policy_iteration(bellman, ends, Goal(goal.tol, MAX_ITERATIONS), names)
    except NoFiniteValue:
        if goal.max_iterations >= MAX_ITERATIONS:
            raise
        exact = None  # a few sweeps still mean something: the values with so many steps to go
    values, iterations = np.zeros(bellman.states), 0
    while True:
        iterations += 1
        before, (values, policy) = values, bellman.backup(values)
        result = Result(values, np.inf, 0.0, policy, iterations, "value-iteration", before)
        if exact is not None:
            gap = float(max(abs(before - exact.values).max(), abs(values - exact.values).max()))  # bounds Q's too
            result = result._replace(error_bound=exact.error_bound + gap, rounding=exact.rounding)
            if goal.is_reached(result):
                return result._replace(policy=exact.policy)
            if np.array_equal(before, values) or iterations >= MAX_ITERATIONS:
                goal.callback(result)
                return exact
        if goal.should_stop(result):
            return result


def policy_iteration(bellman: Bellman, ends: np.ndarray, goal: Goal, names: Sequence[str]) -> Result:
    """V*, and a policy that earns it: at γ = 1, a greedy one may put off its reward for ever.

    `ends` [S * A] marks the pairs that may end the episode. `names` are the states', for messages.
    """
    model, pairs = Choices.of(bellman, ends)
    idle, node_of = _idle_loops(model, (model.rewards == 0) & ~model.ends)
    merged = _merge(model, idle, node_of)

    def refusal(node: int, fault: str) -> NoFiniteValue:
        state = names[int(np.argmax(node_of == node))]
        return NoFiniteValue(
            f"At γ = 1, state {state!r} has no finite value: {fault}. Use a gamma below 1, or a horizon."
        )

    def unfinished(values: np.ndarray, iterations: int) -> Result:
        return Result(values[node_of], np.inf, 0.0, bellman.backup(values[node_of])[1], iterations, "policy-iteration")

    policy = merged.route_to_an_end()
    if policy.min() < 0:
        raise refusal(int(policy.argmin()), "from there the episode never ends, and the rewards never stop")
    try:
        steps = _improve(merged, policy, bellman.relative_rounding)
        for iterations, (values, policy, is_last) in enumerate(steps, 1):  # noqa: B007
            if not is_last and goal.should_stop(result := unfinished(values, iterations)):
                return result
    except _Endless as endless:
        raise refusal(endless.args[0], "a loop from there gains on every round, for ever") from None
    error_bound, rounding = _error_bound(merged, policy, values, bellman.relative_rounding)

    # Within a merged node, walk by idle choices to the state that has the way out, or for ever if it stops.
    leaving = np.flatnonzero(~idle)[policy[policy < np.count_nonzero(~idle)]]
    usable = np.append(leaving, np.flatnonzero(idle))
    stops = ~np.isin(node_of[model.node[usable]], node_of[model.node[leaving]])
    walk = dataclasses.replace(model.select(usable), ends=~idle[usable] | stops).route_to_an_end()
    walk[model.node[leaving]] = np.arange(len(leaving))
    actions = pairs[usable[walk]] % bellman.actions
    return Result(values[node_of], error_bound, rounding, actions, iterations, "policy-iteration")


def _idle_loops(model: Choices, unpaid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unpaid choices that can be repeated for ever (maximal end components), and each state's node."""
    states, moves, arrivals = model.P.shape[1], model.P.tocoo(), model.P.tocsc()
    idle = unpaid.copy()
    while True:
        used = idle[moves.row]
        graph = sparse.csr_array((moves.data[used], (model.node[moves.row[used]], moves.col[used])), (states,) * 2)
        _, node_of = csgraph.connected_components(graph, connection="strong")
        leaks = np.unique(moves.row[used & (node_of[model.node[moves.row]] != node_of[moves.col])]).tolist()
        if not leaks:
            return idle, node_of
        # Follow each loss to its end now, or a long corridor would need a round for every state.
        left = np.bincount(model.node[idle], minlength=states)
        while leaks:
            if idle[choice := leaks.pop()]:
                idle[choice], state = False, model.node[choice]
                left[state] -= 1
                if not left[state]:
                    leaks += arrivals.indices[arrivals.indptr[state] : arrivals.indptr[state + 1]].tolist()


def _merge(model: Choices, idle: np.ndarray, node_of: np.ndarray) -> Choices:
    """The choices that are not idle, and after them a choice to stop for each node that has idle ones."""
    states, nodes, stopping = len(node_of), node_of.max() + 1, np.unique(node_of[model.node[idle]])
    into_nodes = sparse.csr_array((np.ones(states), (np.arange(states), node_of)), (states, nodes))
    kept = model.select(np.flatnonzero(~idle))
    return Choices(
        np.append(node_of[kept.node], stopping),
        sparse.vstack([kept.P @ into_nodes, sparse.csr_array((len(stopping), nodes))], format="csr"),
        np.append(kept.rewards, np.zeros(len(stopping))),
        np.append(kept.ends, np.ones(len(stopping), bool)),
    )


def _improve(
    model: Choices, policy: np.ndarray, relative_rounding: float
) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Policy iteration, from a policy that ends. Yields each policy's values, the policy, and whether it is best."""
    for iterations in range(1, MAX_ITERATIONS + 1):
        values = model.values(policy, 1)
        q = model.rewards + model.P @ values
        greedy = model.greedy(q)
        better = q[greedy] > q[policy] + 4 * relative_rounding * abs(values).max()
        yield values, policy, not better.any()
        if not better.any():
            return
        policy = np.where(better, greedy, policy)
        if (route := model.select(policy).route_to_an_end()).min() < 0:
            raise _Endless(int(route.argmin()))
        if should_reroute(len(policy), iterations):
            rerouted = model.rerouted(policy, 1, q, q[policy] - values)
            policy = rerouted if model.select(rerouted).route_to_an_end().min() >= 0 else policy


def _error_bound(
    model: Choices, policy: np.ndarray, values: np.ndarray, relative_rounding: float
) -> tuple[float, float]:
    """The bound, and the part of it that is rounding. Solves again with a tiny toll, then a tiny bonus, on every step.

    Values that this policy's backup raises lie below V*, and values that no backup raises lie above it.
    """
    rewards = model.rewards
    noise = relative_rounding * max(abs(values).max(), abs(rewards[policy]).max())
    below = dataclasses.replace(model, rewards=rewards - 16 * noise).values(policy, 1)
    try:
        steps = _improve(dataclasses.replace(model, rewards=rewards + 16 * noise), policy, relative_rounding)
        above = collections.deque(steps, maxlen=1)[0][0]
    except _Endless:
        return np.inf, 0.0  # a loop whose gains and losses cancel: its sum has no limit
    proven = (rewards[policy] + model.P[policy] @ below >= below + noise).all()
    proven &= (rewards + model.P @ above <= above[model.node] - noise).all()
    bound = float(max(abs(above - values).max(), abs(values - below).max()))
    return (bound, float(abs(values - below).max())) if proven else (np.inf, 0.0)

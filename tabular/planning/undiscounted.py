"""Plans at γ = 1, where backups need not converge and values may be infinite.

Each group of states in which an agent can loop for ever with zero reward is merged into one node, which may also choose
to stop. Policy iteration then starts from a policy that ends the episode. Every improvement ends the episode too,
unless some loop earns reward for ever.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from qcade_core.errors import UserError
from tabular.planning.action_graph import ActionGraph, should_reroute
from tabular.planning.bellman import Bellman
from tabular.planning.stopping import MAX_ITERATIONS, Result, StoppingRule


class NoFiniteValue(UserError):
    """Reports that some state has no finite value at γ = 1, because its rewards add up without limit."""


class _Endless(Exception):
    """Signals that a policy never ends the episode from some node. Its argument is that node."""


def value_iteration(bellman: Bellman, ends: np.ndarray, rule: StoppingRule, names: Sequence[str]) -> Result:
    """Runs value iteration from zero at γ = 1, and measures each sweep's error against policy iteration's result.

    If the sweeps settle on wrong values, as a zero-reward loop can make them, policy iteration's result is returned.
    """
    try:
        exact = policy_iteration(bellman, ends, StoppingRule(rule.tol, MAX_ITERATIONS), names)
    except NoFiniteValue:
        if rule.max_iterations >= MAX_ITERATIONS:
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
            if rule.is_reached(result):
                return result._replace(policy=exact.policy)
            if np.array_equal(before, values) or iterations >= MAX_ITERATIONS:
                rule.callback(result)
                return exact
        if rule.should_stop(result):
            return result


def policy_iteration(bellman: Bellman, ends: np.ndarray, rule: StoppingRule, names: Sequence[str]) -> Result:
    """Returns V* at γ = 1, with a policy that earns it. A merely greedy policy might delay its reward for ever.

    `ends` [S * A] marks the pairs that may end the episode. `names` are the states' names, for error messages.
    """
    model, pairs = ActionGraph.of(bellman, ends)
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
            if not is_last:
                result = unfinished(values, iterations)
                if rule.should_stop(result):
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


def _idle_loops(model: ActionGraph, unpaid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the loops of zero-reward choices that can go on for ever (maximal end components).

    Returns a mask of the choices in such loops, and a node number for each state, shared by the states of one loop.
    """
    states, moves, arrivals = model.P.shape[1], model.P.tocoo(), model.P.tocsc()
    idle = unpaid.copy()
    while True:
        used = idle[moves.row]
        graph = sparse.csr_array((moves.data[used], (model.node[moves.row[used]], moves.col[used])), (states,) * 2)
        _, node_of = csgraph.connected_components(graph, connection="strong")
        leaks = np.unique(moves.row[used & (node_of[model.node[moves.row]] != node_of[moves.col])]).tolist()
        if not leaks:
            return idle, node_of
        # Propagate each removed choice backwards now, or a long corridor would need a pass for every state.
        left = np.bincount(model.node[idle], minlength=states)
        while leaks:
            choice = leaks.pop()
            if idle[choice]:
                idle[choice], state = False, model.node[choice]
                left[state] -= 1
                if not left[state]:
                    leaks += arrivals.indices[arrivals.indptr[state] : arrivals.indptr[state + 1]].tolist()


def _merge(model: ActionGraph, idle: np.ndarray, node_of: np.ndarray) -> ActionGraph:
    """Returns the graph in which each zero-reward loop is one node, with an added choice to stop there."""
    states, nodes, may_stop = len(node_of), node_of.max() + 1, np.unique(node_of[model.node[idle]])
    into_nodes = sparse.csr_array((np.ones(states), (np.arange(states), node_of)), (states, nodes))
    kept = model.select(np.flatnonzero(~idle))
    return ActionGraph(
        np.append(node_of[kept.node], may_stop),
        sparse.vstack([kept.P @ into_nodes, sparse.csr_array((len(may_stop), nodes))], format="csr"),
        np.append(kept.rewards, np.zeros(len(may_stop))),
        np.append(kept.ends, np.ones(len(may_stop), bool)),
    )


def _improve(
    model: ActionGraph, policy: np.ndarray, relative_rounding: float
) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Runs policy iteration from a policy that ends. Yields each policy's values, the policy, and if it is optimal."""
    for iterations in range(1, MAX_ITERATIONS + 1):
        values = model.values(policy, 1)
        q = model.rewards + model.P @ values
        greedy = model.greedy(q)
        better = q[greedy] > q[policy] + 4 * relative_rounding * abs(values).max()
        yield values, policy, not better.any()
        if not better.any():
            return
        policy = np.where(better, greedy, policy)
        route = model.select(policy).route_to_an_end()
        if route.min() < 0:
            raise _Endless(int(route.argmin()))
        if should_reroute(len(policy), iterations):
            rerouted = model.rerouted(policy, 1, q, q[policy] - values)
            policy = rerouted if model.select(rerouted).route_to_an_end().min() >= 0 else policy


def _error_bound(
    model: ActionGraph, policy: np.ndarray, values: np.ndarray, relative_rounding: float
) -> tuple[float, float]:
    """Returns a bound on the error of `values` at γ = 1, and the part of that bound which is due to rounding.

    Solving again with every reward slightly lowered gives values below V*, and with every reward slightly raised gives
    values above V*.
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

"""Planning at γ = 1, where a backup does not contract and values may not be finite.

States among which an agent can wander for ever, unpaid, are merged into one node that may also stop. Policy
iteration then starts from a policy that ends, and improving it can only give one that ends too, unless some
loop pays for ever.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from qcade_core.errors import UserError
from tabular.planning.bellman import Bellman, chain_values
from tabular.planning.methods import Goal, Result


class _Endless(Exception):
    """Carries a node from which no ending can be reached."""


@dataclasses.dataclass(frozen=True)
class _Choices:
    """A model as a list of choices, each of them open to one node."""

    node: np.ndarray
    moves: sparse.csr_array  # [choices, nodes]
    ends: np.ndarray  # whether the choice may end the episode

    def select(self, index: np.ndarray) -> "_Choices":
        return _Choices(self.node[index], self.moves[index], self.ends[index])

    def route_to_an_end(self) -> np.ndarray:
        """A choice for each node, −1 where no ending can be reached. Likely moves are preferred."""
        choices, nodes = self.moves.shape
        moves, ending, end = self.moves.tocoo(), np.flatnonzero(self.ends), nodes + choices
        end_chance = np.maximum(1 - self.moves.sum(axis=1)[ending], 1e-12)
        # Edges run backwards: from the end or a node to the choices that lead there, and on to their nodes.
        sources = np.concatenate([np.full(len(ending), end), moves.col, nodes + np.arange(choices)])
        targets = np.concatenate([nodes + ending, nodes + moves.row, self.node])
        lengths = 1 / np.concatenate([end_chance, np.maximum(moves.data, 1e-12), np.ones(choices)])
        graph = sparse.csr_array((lengths, (sources.astype(np.int32), targets.astype(np.int32))), (end + 1,) * 2)
        came_from = csgraph.dijkstra(graph, indices=end, return_predecessors=True)[1][:nodes]
        return np.where(came_from >= 0, came_from - nodes, -1)

    def best(self, q: np.ndarray) -> np.ndarray:
        """Each node's first choice with the highest value."""
        top = np.full(self.moves.shape[1], -np.inf)
        np.maximum.at(top, self.node, q)
        at_top = np.flatnonzero(q == top[self.node])
        return at_top[np.unique(self.node[at_top], return_index=True)[1]]


def solve_undiscounted(bellman: Bellman, ends: np.ndarray, goal: Goal, names: Sequence[str]) -> Result:
    """V*, and a policy that earns it: at γ = 1, a greedy one may put off its reward for ever."""
    pairs = np.flatnonzero(np.isfinite(bellman.rewards))
    rewards = bellman.rewards.ravel()[pairs]
    model = _Choices(pairs // bellman.actions, bellman.moves[pairs], ends[pairs])
    idle, node_of = _idle_loops(model, (rewards == 0) & ~model.ends)
    merged = _merge(model, idle, node_of)
    paid = np.append(rewards[~idle], np.zeros(len(merged.node) - np.count_nonzero(~idle)))

    def refusal(node: int, fault: str) -> UserError:
        state = names[int(np.argmax(node_of == node))]
        return UserError(
            f"At γ = 1, state {state!r} has no finite value: {fault}. Use --gamma below 1, or a --horizon."
        )

    policy = merged.route_to_an_end()
    if policy.min() < 0:
        raise refusal(int(policy.argmin()), "from there the episode never ends, and the rewards never stop")
    try:
        values, policy, iterations = _improve(merged, paid, policy, bellman.relative_rounding, goal)
    except _Endless as endless:
        raise refusal(endless.args[0], "a loop from there gains on every round, for ever") from None
    error_bound, rounding = _error_bound(merged, paid, policy, values, bellman.relative_rounding, goal)

    # Within a merged node, walk by idle choices to the state that has the way out, or for ever if it stops.
    leaving = np.flatnonzero(~idle)[policy[policy < np.count_nonzero(~idle)]]
    usable = np.append(leaving, np.flatnonzero(idle))
    stops = ~np.isin(node_of[model.node[usable]], node_of[model.node[leaving]])
    walk = dataclasses.replace(model.select(usable), ends=~idle[usable] | stops).route_to_an_end()
    walk[model.node[leaving]] = np.arange(len(leaving))
    actions = pairs[usable[walk]] % bellman.actions
    return Result(values[node_of], error_bound, rounding, actions, iterations, "policy-iteration")


def _idle_loops(model: _Choices, unpaid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unpaid choices that can be repeated for ever (maximal end components), and each state's node."""
    states, moves, arrivals = model.moves.shape[1], model.moves.tocoo(), model.moves.tocsc()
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


def _merge(model: _Choices, idle: np.ndarray, node_of: np.ndarray) -> _Choices:
    """The choices that are not idle, and after them a choice to stop for each node that has idle ones."""
    states, nodes, stopping = len(node_of), node_of.max() + 1, np.unique(node_of[model.node[idle]])
    into_nodes = sparse.csr_array((np.ones(states), (np.arange(states), node_of)), (states, nodes))
    kept = model.select(np.flatnonzero(~idle))
    return _Choices(
        np.append(node_of[kept.node], stopping),
        sparse.vstack([kept.moves @ into_nodes, sparse.csr_array((len(stopping), nodes))], format="csr"),
        np.append(kept.ends, np.ones(len(stopping), bool)),
    )


def _improve(
    model: _Choices, rewards: np.ndarray, policy: np.ndarray, relative_rounding: float, goal: Goal
) -> tuple[np.ndarray, np.ndarray, int]:
    """Policy iteration, from a policy that ends."""
    iterations = 0
    while True:
        iterations += 1
        values = chain_values(model.moves[policy], rewards[policy], 1)
        q = rewards + model.moves @ values
        greedy = model.best(q)
        better = q[greedy] > q[policy] + 4 * relative_rounding * abs(values).max()
        if not better.any() or iterations >= goal.max_iterations:
            return values, policy, iterations
        policy = np.where(better, greedy, policy)
        if (route := model.select(policy).route_to_an_end()).min() < 0:
            raise _Endless(int(route.argmin()))


def _error_bound(
    model: _Choices,
    rewards: np.ndarray,
    policy: np.ndarray,
    values: np.ndarray,
    relative_rounding: float,
    goal: Goal,
) -> tuple[float, float]:
    """Brackets V* by solving again with a tiny toll, then a tiny bonus, on every step.

    Values that this policy's backup raises lie below V*, and values that no backup raises lie above it.
    """
    noise = relative_rounding * max(abs(values).max(), abs(rewards[policy]).max())
    nudge = 16 * noise
    below = chain_values(model.moves[policy], rewards[policy] - nudge, 1)
    try:
        above = _improve(model, rewards + nudge, policy, relative_rounding, goal)[0]
    except _Endless:
        return np.inf, 0.0  # a loop whose gains and losses cancel: its sum has no limit
    proven = (rewards[policy] + model.moves[policy] @ below >= below + noise).all()
    proven &= (rewards + model.moves @ above <= above[model.node] - noise).all()
    bound = float(max(abs(above - values).max(), abs(values - below).max()))
    return (bound, float(abs(values - below).max())) if proven else (np.inf, 0.0)

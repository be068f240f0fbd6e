"""Treats a model as a graph of nodes and actions, to find shortest routes that speed up policy iteration."""

import dataclasses
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from tabular.planning.bellman import Bellman, solve_linear

LEAST_CHANCE = 1e-12
FRONT_SHARE = 0.01  # nodes that gained at least this share of the largest gain are routed to


@dataclasses.dataclass(frozen=True)
class ActionGraph:
    """Holds a model as a flat list of C choices among N nodes. A choice is one legal action at one node.

    A node is a state, or a group of merged states. A policy [N] holds the number of one choice for each node.
    """

    node: np.ndarray  # [C]
    P: sparse.csr_array  # [C, N]; a row falls short of 1 by the chance that the episode ends
    rewards: np.ndarray  # [C]
    ends: np.ndarray  # [C]: whether the choice may end the episode

    @classmethod
    def of(cls, bellman: Bellman, ends: np.ndarray | None = None) -> tuple[Self, np.ndarray]:
        """Returns the graph of a model's legal actions, and the state-action pair [C] behind each choice.

        `ends` [S * A] marks the pairs that may end the episode.
        """
        pairs = np.flatnonzero(np.isfinite(bellman.rewards))
        ending = np.zeros(len(pairs), bool) if ends is None else ends[pairs]
        return cls(pairs // bellman.actions, *bellman.rows(pairs), ending), pairs

    def select(self, index: np.ndarray) -> "ActionGraph":
        return ActionGraph(self.node[index], self.P[index], self.rewards[index], self.ends[index])

    def values(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        return solve_linear(self.P[policy], self.rewards[policy], gamma)

    def greedy(self, q: np.ndarray) -> np.ndarray:
        """Returns the policy that takes each node's highest-valued choice, given the values `q` [C]."""
        top = np.full(self.P.shape[1], -np.inf)
        np.maximum.at(top, self.node, q)
        at_top = np.flatnonzero(q == top[self.node])
        return at_top[np.unique(self.node[at_top], return_index=True)[1]]

    def route_to_an_end(self) -> np.ndarray:
        """Returns a policy that takes a shortest route to an ending, with −1 at nodes that have no such route."""
        return self._route(np.array([self.P.shape[1]]), np.ones(len(self.node)))[0]

    def rerouted(self, policy: np.ndarray, gamma: float, q: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """Returns a policy at least as good as `policy`, in which nodes head for the nodes that just improved.

        `q` [C] holds the choices' values, and `gains` [N] how much the last step of policy iteration improved each
        node. On a long model, plain policy iteration spreads an improvement by only a few states each iteration. Here
        each node of lower value tries a shortest route to the nearest improved nodes, and keeps it if it is worth more.
        """
        worth, fronts = q[policy], np.flatnonzero(gains >= FRONT_SHARE * gains.max())
        _, front_of = csgraph.connected_components(self.P[policy[fronts]][:, fronts], directed=False)
        best_of_front = np.full(len(fronts), -np.inf)
        np.maximum.at(best_of_front, front_of, worth[fronts])
        loss = (worth[self.node] - q).clip(0) / (abs(self.rewards).mean() or 1)
        route, goal = self._route(fronts, 1 + loss)
        poorer = worth <= best_of_front[front_of[fronts.searchsorted(goal)]]
        trial = np.where((route >= 0) & poorer, route, policy)
        if gamma == 1 and self.select(trial).route_to_an_end().min() < 0:
            return policy
        return np.where(self.values(trial, gamma) > worth, trial, policy)

    def _route(self, goals: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each node's first choice on a shortest route to one of `goals`, and the goal that it reaches.

        Both are negative where there is no route. The goal N means the end of the episode. A choice costs its entry in
        `lengths` [C], and a move of probability p adds 1 / p.
        """
        choices, nodes = self.P.shape
        moves, ending, first = self.P.tocoo(), np.flatnonzero(self.ends), nodes + 1
        chances = np.append(1 - self.P.sum(axis=1)[ending], moves.data).clip(LEAST_CHANCE)
        # Edges run backwards: from the end or a node to the choices that lead there, and on to their nodes.
        sources = np.concatenate([np.full(len(ending), nodes), moves.col, first + np.arange(choices)], dtype=np.int32)
        targets = np.concatenate([first + ending, first + moves.row, self.node], dtype=np.int32)
        graph = sparse.csr_array((np.append(1 / chances, lengths), (sources, targets)), (first + choices,) * 2)
        _, came_from, goal = csgraph.dijkstra(graph, indices=goals, return_predecessors=True, min_only=True)
        return np.where(came_from >= 0, came_from - first, -1)[:nodes], goal[:nodes]


def should_reroute(states: int, iterations: int) -> bool:
    """Returns whether policy iteration should try rerouting now: on large models, at iterations 2, 3, 4, 6, 8, 12…"""
    odd_part = iterations // (iterations & -iterations)
    return states > 1_000 and iterations > 1 and odd_part in (1, 3)

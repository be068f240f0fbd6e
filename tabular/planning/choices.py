"""A model as a flat list of legal choices, with policy iteration and shortest routes over it."""

import dataclasses
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from tabular.planning.bellman import Bellman, chain_values

LEAST_CHANCE = 1e-12
FRONT_SHARE = 0.01  # of the largest gain; smaller ones are too local to head for


@dataclasses.dataclass(frozen=True)
class Choices:
    """C choices, each open to one of N nodes. A policy [N] gives each node one of its choices."""

    node: np.ndarray  # [C]
    P: sparse.csr_array  # [C, N]; a row falls short of 1 by the chance that the episode ends
    rewards: np.ndarray  # [C]
    ends: np.ndarray  # [C]: whether the choice may end the episode

    @classmethod
    def of(cls, bellman: Bellman, ends: np.ndarray | None = None) -> tuple[Self, np.ndarray]:
        """The legal pairs as choices, and the pair [C] that each one is. `ends` is [S * A]."""
        pairs = np.flatnonzero(np.isfinite(bellman.rewards))
        ending = np.zeros(len(pairs), bool) if ends is None else ends[pairs]
        return cls(pairs // bellman.actions, *bellman.rows(pairs), ending), pairs

    def select(self, index: np.ndarray) -> "Choices":
        return Choices(self.node[index], self.P[index], self.rewards[index], self.ends[index])

    def values(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        return chain_values(self.P[policy], self.rewards[policy], gamma)

    def greedy(self, q: np.ndarray) -> np.ndarray:
        """Each node's first choice with the highest of `q` [C]."""
        top = np.full(self.P.shape[1], -np.inf)
        np.maximum.at(top, self.node, q)
        at_top = np.flatnonzero(q == top[self.node])
        return at_top[np.unique(self.node[at_top], return_index=True)[1]]

    def route_to_an_end(self) -> np.ndarray:
        """A policy that ends, with −1 where no ending can be reached."""
        return self._route(np.array([self.P.shape[1]]), np.ones(len(self.node)))[0]

    def rerouted(self, policy: np.ndarray, gamma: float, q: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """A policy at least as good as `policy`, which has just been improved by `gains` [N] on the values `q` [C].

        Against a drift, a gain fades within a few states, so plain policy iteration crosses a long model a few
        states at a time. Here every poorer node tries heading for the nearest front of improved ones, and keeps
        that choice if it is worth more. Taking the better of two policies in each state loses nothing.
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
        """Each node's first choice on a shortest way to one of `goals`, and that goal; negative where there is none.

        Node N is the episode's end. A choice has its length [C], and a move of probability p adds 1 / p.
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
    """Only where the model is large, and ever more rarely: at iterations 2, 3, 4, 6, 8, 12, 16, 24…"""
    odd_part = iterations // (iterations & -iterations)
    return states > 1_000 and iterations > 1 and odd_part in (1, 3)

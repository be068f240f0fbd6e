"""A default time limit for a model's episodes, long enough to hide nothing that an agent could reach."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from tabular.models.transitions import Transitions

SHORTEST, LONGEST = 100, 100_000_000
MARGIN = 10
LONGEST_HORIZON = 10_000  # stands in for 1 / (1 − γ) as γ nears 1


def fitting_step_limit(transitions: Transitions, start: np.ndarray, n_actions: int, gamma: float) -> int:
    """Ten times the longest way from the start to a state, or from there to an ending or to the best reward.

    A move of probability p counts as 1 / p steps. A walk without drift needs the square of its distance, and the
    best way may be the long one through every state. These allowances stop where the discount leaves nothing to gain.
    """
    pair, next_state, probability, reward, terminated = transitions
    horizon, end = 1 / max(1 - gamma, 1 / LONGEST_HORIZON), len(start)
    state, next_state = pair // n_actions, np.where(terminated, end, next_state)
    chances = sparse.csr_array((probability, (pair, next_state)), (end * n_actions, end + 1))
    graph = sparse.csr_array((end + 1, end + 1))
    for action in range(n_actions):  # the likeliest action for each move
        by_action = chances[action::n_actions]
        by_action.resize(graph.shape)
        graph = graph.maximum(by_action)
    graph.data = np.minimum(1 / graph.data, horizon)

    outward = csgraph.dijkstra(graph, indices=np.flatnonzero(start), min_only=True)
    ways = [outward]
    for goals in ([end], np.unique(state[reward == reward.max()])):
        ways.append(csgraph.dijkstra(graph.T, indices=goals, min_only=True)[np.isfinite(outward)])
    distance = max(way.max(where=np.isfinite(way), initial=0) for way in ways)
    steps = max(MARGIN * distance, min(max(distance**2, MARGIN * len(start)), MARGIN * horizon), 1)
    return min(math.ceil(round(steps) / SHORTEST) * SHORTEST, LONGEST)

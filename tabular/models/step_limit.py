"""Chooses a default time limit for a model's episodes, long enough for an agent to reach every state."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from tabular.models.transitions import TransitionList

SHORTEST, LONGEST = 100, 100_000_000
MARGIN = 10
LONGEST_HORIZON = 10_000  # stands in for 1 / (1 − γ) as γ nears 1


def default_step_limit(transitions: TransitionList, start: np.ndarray, n_actions: int, gamma: float) -> int:
    """Returns a time limit that is ten times the model's longest shortest path, or more, as a multiple of 100.

    The paths run from the start to each state, and from there to an ending or to the best reward. A move of probability
    p counts as 1 / p steps. The limit also covers the square of that length, which a random walk needs, and ten steps
    for each state. Those two allowances stop at 10 / (1 − γ), after which rewards hardly count.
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

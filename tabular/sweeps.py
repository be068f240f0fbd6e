"""The planners' inner loops for large models, compiled by Numba."""

import numba
import numpy as np


@numba.njit(cache=True)
def best_of_each_row(q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`max` and `argmax` in one pass. NumPy's are slow on short rows."""
    values, policy = np.empty(len(q)), np.empty(len(q), np.int64)
    for state in range(len(q)):
        best, chosen = q[state, 0], 0
        for action in range(1, q.shape[1]):
            better = q[state, action] > best
            best, chosen = (q[state, action] if better else best), (action if better else chosen)
        values[state], policy[state] = best, chosen
    return values, policy


@numba.njit(cache=True, error_model="numpy")
def sweep_in_place(
    offsets: np.ndarray,
    next_states: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    backwards: bool,
) -> float:
    """A Gauss-Seidel sweep: each backup sees those before it. Returns the largest change.

    An action's return to its own state is solved for, so a state that absorbs is right at once.
    """
    states, actions = rewards.shape
    largest = 0.0
    for turn in range(states):
        state = states - 1 - turn if backwards else turn
        best = -np.inf
        for action in range(actions):
            pair = state * actions + action
            onward = staying = 0.0
            for entry in range(np.uint64(offsets[pair]), np.uint64(offsets[pair + 1])):
                if next_states[entry] == state:
                    staying += probabilities[entry]
                else:
                    onward += probabilities[entry] * values[np.uint64(next_states[entry])]
            q = rewards[state, action] + gamma * onward
            best = max(best, q / (1 - gamma * staying) if staying else q)
        largest = max(largest, abs(best - values[state]))
        values[state] = best
    return largest

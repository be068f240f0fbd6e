"""Logs of a small model, whose exact answers are known."""

import numpy as np

import tabular


def chain(gamma=0.8):
    """Action 0 takes 1 and goes back to the start. Action 1 moves on half the time, and pays 8 in the last state."""
    P = np.zeros((3, 2, 3))
    P[:, 0, 0] = 1
    P[:, 1] = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]]
    return tabular.MDP(P, np.array([[1, 0], [1, 0], [1, 8]]), gamma)


def chain_log(path, copies=25, reward_unit=1):
    """Each outcome exactly as often as its probability says, in shuffled order: sampling adds no error."""
    outcomes = [(state, 0, 1, 0) for state in range(3)] * 2
    outcomes += [(0, 1, 0, 0), (0, 1, 0, 1), (1, 1, 0, 1), (1, 1, 0, 2), (2, 1, 8, 2), (2, 1, 8, 0)]
    states, actions, rewards, following = np.random.default_rng(0).permutation(outcomes * copies).T
    arrays = {"observations": states, "actions": actions, "rewards": rewards * reward_unit}
    np.savez(path, **arrays, next_observations=following, terminals=0 * states, timeouts=1 + 0 * states)
    return path

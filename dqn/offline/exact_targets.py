"""Solves a log's Bellman equation exactly where its observations repeat, so that the network need only fit the result.

Bootstrapping from the network itself would carry its errors along, which over a long horizon outweigh the differences
between actions.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from qcade_core.data.dataset import Dataset

MOST_SWEEPS = 2_000
ENOUGH_TRIES = 30
TOLERANCE = 1e-5  # in units of reward


class ExactTargets(NamedTuple):
    """The Q-values that solve a log of R rows, for K members of a committee."""

    values: np.ndarray  # [K, R], for each row's observation and action
    shares: np.ndarray  # [R], how often to draw each row


def exact_targets(data: Dataset, rewards: np.ndarray, gamma: float, learned_rows: list[np.ndarray]) -> ExactTargets:
    """Solves the log once for each member. Each array of `learned_rows` marks the rows that one member learns from."""
    values = [_solve(data, rewards, gamma, rows) for rows in learned_rows]
    return ExactTargets(np.stack(values), _even_shares(data))


def _even_shares(data: Dataset) -> np.ndarray:
    """Returns how often to draw each row, so that a rare state is fitted as well as a common one.

    An action with few tries stays rare, so that the conservative term still counts against it.
    """
    pairs = data.keys + data.actions.astype(np.uint64)
    _, pair_of, tries = np.unique(pairs[data.is_transition], return_inverse=True, return_counts=True)
    shares = np.zeros(len(pairs))
    shares[data.is_transition] = np.minimum(ENOUGH_TRIES / tries, 1)[pair_of]
    return shares


def _solve(data: Dataset, rewards: np.ndarray, gamma: float, rows: np.ndarray) -> np.ndarray:
    """Returns Q* of each row's state and action, by value iteration on the steps that `rows` marks."""
    states = data.state_numbers
    steps = np.flatnonzero(data.is_transition & rows)
    targets = np.zeros(len(states), np.float32)
    if not len(steps):
        return targets
    pairs, pair_of, tries = np.unique(
        states[steps] * data.spaces.action.count + data.actions[steps], return_inverse=True, return_counts=True
    )
    paid = np.bincount(pair_of, rewards[steps]) / tries
    chances = ~data.terminated[steps] / tries[pair_of]
    moves = sparse.csr_array((chances, (pair_of, states[steps + 1])), shape=(len(pairs), states.max() + 1))
    acted_in, first_pairs = np.unique(pairs // data.spaces.action.count, return_index=True)
    q = paid
    for _ in range(MOST_SWEEPS):
        best = np.maximum.reduceat(q, first_pairs)
        values = np.full(moves.shape[1], best.mean())  # for a state that the log reaches and never acts in
        values[acted_in] = best
        q, before = paid + gamma * (moves @ values), q
        if abs(q - before).max() < TOLERANCE:
            break
    targets[steps] = q[pair_of]
    return targets

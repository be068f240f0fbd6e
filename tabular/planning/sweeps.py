"""Runs in-place (Gauss-Seidel) sweeps over a model. Numba compiles them, because NumPy cannot vectorise them."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from qcade_core.jit import jit

ONE = np.uint64(1)


class SparseRows(NamedTuple):
    """Holds a CSR transition matrix and each row's reward. Indices are unsigned, so Numba skips its sign checks."""

    offsets: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray

    @classmethod
    def of(cls, P: sparse.csr_array, rewards: np.ndarray) -> Self:
        offsets, next_states = (a.astype(np.int32, copy=False).view(np.uint32) for a in (P.indptr, P.indices))
        return cls(offsets, next_states, P.data, rewards.ravel())


@jit(inline="always")
def _expected(rows: SparseRows, row: int | np.uint64, values: np.ndarray) -> float:
    total, at = 0.0, np.uint64(row)
    for entry in range(rows.offsets[at], rows.offsets[at + ONE]):
        total += rows.probabilities[np.uint64(entry)] * values[rows.next_states[np.uint64(entry)]]
    return total


@jit()
def back_up_in_place(rows: SparseRows, gamma: float, values: np.ndarray, policy: np.ndarray, backwards: bool) -> None:
    """Applies a Bellman backup to each state in turn, so that later states use the new values of earlier ones."""
    states = len(values)
    actions = len(rows.rewards) // states
    for turn in range(states):
        state = np.uint64(states - 1 - turn if backwards else turn)
        top, chosen = -np.inf, 0
        for action in range(actions):
            pair = state * np.uint64(actions) + np.uint64(action)
            q = rows.rewards[pair] + gamma * _expected(rows, pair, values)
            top, chosen = max(top, q), (action if q > top else chosen)
        values[state], policy[state] = top, chosen


@jit()
def _take_rows(rows: SparseRows, pairs: np.ndarray) -> SparseRows:
    """Copies the rows `pairs` into a compact matrix, so that sweeping over them reads less memory."""
    offsets = np.zeros(len(pairs) + 1, np.uint32)
    for row, pair in enumerate(pairs):
        offsets[row + 1] = offsets[row] + rows.offsets[pair + 1] - rows.offsets[pair]
    next_states, probabilities = np.empty(offsets[-1], np.uint32), np.empty(offsets[-1])
    filled = np.uint64(0)
    for pair in pairs:
        entry, end = np.uint64(rows.offsets[pair]), np.uint64(rows.offsets[pair + 1])
        while entry < end:
            next_states[filled], probabilities[filled] = rows.next_states[entry], rows.probabilities[entry]
            entry, filled = entry + ONE, filled + ONE
    return SparseRows(offsets, next_states, probabilities, rows.rewards[pairs])


@jit(error_model="numpy")
def sweep_downstream_first(rows: SparseRows, gamma: float, values: np.ndarray, policy: np.ndarray, sweeps: int) -> None:
    """Evaluates `policy` by in-place sweeps, which mostly update a state after the states that it leads to."""
    states = len(values)
    pairs = np.arange(states) * (len(rows.rewards) // states) + policy
    leads_up = np.empty(states, np.bool_)
    for state, pair in enumerate(pairs):
        lean = 0.0
        for entry in range(rows.offsets[pair], rows.offsets[pair + 1]):
            lean += rows.probabilities[entry] * np.sign(np.int64(rows.next_states[entry]) - state)
        leads_up[state] = lean > 0
    order = np.concatenate((np.flatnonzero(leads_up)[::-1], np.flatnonzero(~leads_up)))
    chain = _take_rows(rows, pairs[order])

    # Solve each state's self-loop exactly, so that an absorbing state is right after one sweep.
    for row, state in enumerate(order):
        entries, staying = range(chain.offsets[row], chain.offsets[row + 1]), 0.0
        for entry in entries:
            if chain.next_states[entry] == state:
                staying, chain.probabilities[entry] = chain.probabilities[entry], 0
        scale = 1 / (1 - gamma * staying)
        chain.rewards[row] *= scale
        for entry in entries:
            chain.probabilities[entry] *= gamma * scale
    for _ in range(sweeps):
        _sweep_in_order(chain, order, values)


@jit()
def _sweep_in_order(chain: SparseRows, order: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(order)):
        values[np.uint64(order[row])] = chain.rewards[row] + _expected(chain, row, values)

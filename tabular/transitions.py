"""A model's transitions as parallel arrays: the one form that arrays, tables and files are read into."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qcade_core.errors import UserError

MOST_PAIRS = 50_000_000
MOST_TRANSITIONS = 200_000_000


class Transitions(NamedTuple):
    """Two transitions may share a pair and a next state, and differ in reward or ending."""

    pair: np.ndarray  # state * actions + action
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    done: np.ndarray

    def select(self, index: np.ndarray) -> "Transitions":
        return Transitions(*(column[index] for column in self))


def require_within_limits(states: int, actions: int, transitions: int) -> None:
    if states < 1 or actions < 1:
        raise UserError("A model needs at least one state and one action.")
    if states * actions > MOST_PAIRS or transitions > MOST_TRANSITIONS:
        raise UserError(
            f"This model has {states:,} states × {actions:,} actions and {transitions:,} transitions. The limits "
            f"are {MOST_PAIRS:,} pairs and {MOST_TRANSITIONS:,} transitions: merge states, or share action names."
        )


def from_rows(rows: Iterable[tuple[int, int, int, float, float, bool]], actions: int) -> Transitions:
    """From (state, action, next state, probability, reward, done)."""
    table = np.fromiter(rows, np.dtype("i8, i8, i8, f8, f8, ?"))
    state, action, *rest = (table[f"f{column}"].copy() for column in range(6))
    return Transitions(state * actions + action, *rest)


def from_arrays(P: Any, R: Any, done: Any) -> tuple[Transitions, int, int]:
    """Also returns the numbers of states and actions."""
    if not sparse.issparse(P):
        P = as_numbers("P", P)
        if P.ndim != 3 or P.shape[0] != P.shape[2]:
            raise UserError(f"A dense P must have the shape [states, actions, states], not {list(P.shape)}.")
        P = P.reshape(P.shape[0] * P.shape[1], P.shape[2])
    if P.ndim != 2 or P.shape[0] % max(P.shape[1], 1):
        raise UserError(f"A sparse P must have the shape [states * actions, states], not {list(P.shape)}.")
    states, actions = P.shape[1], P.shape[0] // max(P.shape[1], 1)
    require_within_limits(states, actions, P.nnz if sparse.issparse(P) else int(np.count_nonzero(P)))
    P = sparse.csr_array(P, dtype=float)
    pair = np.repeat(np.arange(states * actions, dtype=np.int32), np.diff(P.indptr))

    def for_each_transition(name: str, given: Any) -> np.ndarray:
        given = sparse.csr_array(given, dtype=float) if sparse.issparse(given) else as_numbers(name, given)
        if given.shape == (states, actions):
            return (given.toarray() if sparse.issparse(given) else given).ravel()[pair]
        if given.shape in ((states, actions, states), P.shape):
            return given.reshape(P.shape)[pair, P.indices]
        raise UserError(
            f"{name} must have the shape [{states}, {actions}] (states, actions) or that of P, "
            f"not {list(given.shape)}."
        )

    ends = np.zeros(P.nnz, bool) if done is None else for_each_transition("done", done) != 0
    return Transitions(pair, P.indices, P.data, for_each_transition("R", R), ends), states, actions


def as_numbers(name: str, given: Any) -> np.ndarray:
    try:
        return np.asarray(given, float)
    except (ValueError, TypeError):
        raise UserError(f"{name} must be an array of numbers, with rows of equal length.") from None

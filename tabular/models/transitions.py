"""A model's transitions as parallel arrays, from rows or from matrices."""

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


class Outcomes(NamedTuple):
    """Transitions grouped by pair. What a large model does not need is not spelt out."""

    P: sparse.csr_array  # [S * A, S]; a row may name a next state twice
    reward: np.ndarray  # [S, A], or one for each entry of P
    done: np.ndarray | None  # one for each entry of P

    @classmethod
    def grouping(cls, given: Transitions, states: int, actions: int) -> "Outcomes":
        """`given` must be sorted by pair."""
        offsets = np.append(0, np.bincount(given.pair, minlength=states * actions).cumsum()).astype(np.int32)
        P = sparse.csr_array(
            (given.probability, given.next_state.astype(np.int32), offsets), (states * actions, states)
        )
        return cls(P, given.reward, given.done)

    def listed(self) -> Transitions:
        pair = np.arange(self.P.shape[0], dtype=np.int32).repeat(np.diff(self.P.indptr))
        reward = self.reward if self.reward.ndim == 1 else self.reward.ravel()[pair]
        done = np.zeros(len(pair), bool) if self.done is None else self.done
        return Transitions(pair, self.P.indices, self.P.data, reward, done)

    def sum_by_pair(self, each: np.ndarray) -> np.ndarray:
        return sparse.csr_array((each, self.P.indices, self.P.indptr), self.P.shape) @ np.ones(self.P.shape[1])

    def continuation(self) -> sparse.csr_array:
        """P without the transitions that end the episode, so a row may sum to less than 1."""
        P = self.P
        if self.done is not None and self.done.any():
            offsets = np.append(0, np.cumsum(~self.done)).astype(np.int32)[P.indptr]
            P = sparse.csr_array((P.data[~self.done], P.indices[~self.done], offsets), P.shape)
        if not P.has_canonical_format:  # SciPy would sort it in place, out of step with the rewards
            P = P.copy()
            P.sum_duplicates()
        return P


def require_within_limits(states: int, actions: int, transitions: int) -> None:
    if states < 1 or actions < 1:
        raise UserError("A model needs at least one state and one action.")
    if states * actions > MOST_PAIRS or transitions > MOST_TRANSITIONS:
        raise UserError(
            f"This model has {states:,} states × {actions:,} actions and {transitions:,} transitions. "
            f"The limits are {MOST_PAIRS:,} pairs and {MOST_TRANSITIONS:,} transitions: "
            "merge states, or share action names."
        )


def from_rows(rows: Iterable[tuple[int, int, int, float, float, bool]], actions: int) -> Transitions:
    """From (state, action, next state, probability, reward, done)."""
    table = np.fromiter(rows, np.dtype("i8, i8, i8, f8, f8, ?"))
    state, action, *rest = (table[f"f{column}"].copy() for column in range(6))
    return Transitions(state * actions + action, *rest)


def from_arrays(P: Any, R: Any, done: Any) -> tuple[Outcomes, int, int]:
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
    P = sparse.csr_array(P)
    P = sparse.csr_array((P.data.astype(float), P.indices.astype(np.int32), P.indptr.astype(np.int32)), P.shape)

    def by_pair_or_transition(name: str, given: Any) -> np.ndarray:
        given = sparse.csr_array(given, dtype=float) if sparse.issparse(given) else as_numbers(name, given)
        if given.shape == (states, actions):
            return given.toarray() if sparse.issparse(given) else given.copy()
        if given.shape in ((states, actions, states), P.shape):
            return given.reshape(P.shape)[P.tocoo().coords]
        raise UserError(
            f"{name} must have the shape [{states}, {actions}] (states, actions) or that of P, not {list(given.shape)}."
        )

    if done is not None:
        done = by_pair_or_transition("done", done) != 0
        done = done if done.ndim == 1 else done.ravel().repeat(np.diff(P.indptr))
    return Outcomes(P, by_pair_or_transition("R", R), done), states, actions


def as_numbers(name: str, given: Any) -> np.ndarray:
    try:
        return np.asarray(given, float)
    except (ValueError, TypeError):
        raise UserError(f"{name} must be an array of numbers, with rows of equal length.") from None

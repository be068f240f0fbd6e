"""Stores a model's transitions as parallel arrays, either in a flat list or grouped by state-action pair."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qcade_core.errors import UserError

MOST_PAIRS = 50_000_000
MOST_TRANSITIONS = 200_000_000


class TransitionList(NamedTuple):
    """Holds transitions as parallel arrays. Two transitions may differ only in their reward or their ending."""

    pair: np.ndarray  # state * actions + action
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray

    def select(self, index: np.ndarray) -> "TransitionList":
        return TransitionList(*(column[index] for column in self))


class GroupedTransitions(NamedTuple):
    """Holds transitions in a sparse matrix with a row for each state-action pair.

    To save memory, `reward` may hold one number for each pair, and `terminated` is None if nothing ends.
    """

    P: sparse.csr_array  # [S * A, S]; a row may name a next state twice
    reward: np.ndarray  # [S, A], or one for each entry of P
    terminated: np.ndarray | None  # one for each entry of P

    @classmethod
    def from_list(cls, given: TransitionList, states: int, actions: int) -> "GroupedTransitions":
        """Groups a list of transitions, which must already be sorted by pair."""
        offsets = np.append(0, np.bincount(given.pair, minlength=states * actions).cumsum()).astype(np.int32)
        P = sparse.csr_array(
            (given.probability, given.next_state.astype(np.int32), offsets), (states * actions, states)
        )
        return cls(P, given.reward, given.terminated)

    def to_list(self) -> TransitionList:
        pair = np.arange(self.P.shape[0], dtype=np.int32).repeat(np.diff(self.P.indptr))
        reward = self.reward if self.reward.ndim == 1 else self.reward.ravel()[pair]
        terminated = np.zeros(len(pair), bool) if self.terminated is None else self.terminated
        return TransitionList(pair, self.P.indices, self.P.data, reward, terminated)

    def select(self, kept: np.ndarray) -> "GroupedTransitions":
        """Returns only the transitions that the mask `kept` marks. The mask has a flag for each entry of P."""
        states = self.P.shape[1]
        return self.from_list(self.to_list().select(kept), states, self.P.shape[0] // states)

    def sum_by_pair(self, each: np.ndarray) -> np.ndarray:
        """Sums one number for each transition into one total for each state-action pair [S * A]."""
        return sparse.csr_array((each, self.P.indices, self.P.indptr), self.P.shape) @ np.ones(self.P.shape[1])

    def continuation(self) -> sparse.csr_array:
        """Returns P without the transitions that end the episode, so a row may sum to less than 1."""
        P = self.P
        if self.terminated is not None and self.terminated.any():
            offsets = np.append(0, np.cumsum(~self.terminated)).astype(np.int32)[P.indptr]
            P = sparse.csr_array((P.data[~self.terminated], P.indices[~self.terminated], offsets), P.shape)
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


def positions_by_name(names: Iterable[str]) -> dict[str, int]:
    """Numbers the different names from 0, in order of first appearance."""
    return {name: position for position, name in enumerate(dict.fromkeys(names))}


def from_rows(rows: Iterable[tuple[int, int, int, float, float, bool]], actions: int) -> TransitionList:
    """Builds a `TransitionList` from tuples of (state, action, next state, probability, reward, terminated)."""
    table = np.fromiter(rows, np.dtype("i8, i8, i8, f8, f8, ?"))
    state, action, *rest = (table[f"f{column}"].copy() for column in range(6))
    return TransitionList(state * actions + action, *rest)

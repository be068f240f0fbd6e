"""A model's transitions as parallel arrays, listed or grouped by state-action pair."""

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
    terminated: np.ndarray

    def select(self, index: np.ndarray) -> "Transitions":
        return Transitions(*(column[index] for column in self))


class Listing(NamedTuple):
    """What a reader gives `MDP.from_transitions`."""

    transitions: Transitions
    shape: tuple[int, int]  # states, actions
    options: dict[str, Any]  # names, start and the like


class Outcomes(NamedTuple):
    """Transitions grouped by pair. To save memory, a reward may be held once a pair, and `terminated` not at all."""

    P: sparse.csr_array  # [S * A, S]; a row may name a next state twice
    reward: np.ndarray  # [S, A], or one for each entry of P
    terminated: np.ndarray | None  # one for each entry of P

    @classmethod
    def grouping(cls, given: Transitions, states: int, actions: int) -> "Outcomes":
        """`given` must be sorted by pair."""
        offsets = np.append(0, np.bincount(given.pair, minlength=states * actions).cumsum()).astype(np.int32)
        P = sparse.csr_array(
            (given.probability, given.next_state.astype(np.int32), offsets), (states * actions, states)
        )
        return cls(P, given.reward, given.terminated)

    def listed(self) -> Transitions:
        pair = np.arange(self.P.shape[0], dtype=np.int32).repeat(np.diff(self.P.indptr))
        reward = self.reward if self.reward.ndim == 1 else self.reward.ravel()[pair]
        terminated = np.zeros(len(pair), bool) if self.terminated is None else self.terminated
        return Transitions(pair, self.P.indices, self.P.data, reward, terminated)

    def keeping(self, kept: np.ndarray) -> "Outcomes":
        """Only the entries of P for which `kept` is true."""
        states = self.P.shape[1]
        return self.grouping(self.listed().select(kept), states, self.P.shape[0] // states)

    def sum_by_pair(self, each: np.ndarray) -> np.ndarray:
        """[S * A], from one number for each entry of P."""
        return sparse.csr_array((each, self.P.indices, self.P.indptr), self.P.shape) @ np.ones(self.P.shape[1])

    def continuation(self) -> sparse.csr_array:
        """P without the transitions that end the episode, so a row may sum to less than 1."""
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


def from_rows(rows: Iterable[tuple[int, int, int, float, float, bool]], actions: int) -> Transitions:
    """From (state, action, next state, probability, reward, terminated)."""
    table = np.fromiter(rows, np.dtype("i8, i8, i8, f8, f8, ?"))
    state, action, *rest = (table[f"f{column}"].copy() for column in range(6))
    return Transitions(state * actions + action, *rest)

"""The Bellman backup that every planner is built on, and what one backup proves about the error."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, spsolve

EPSILON = float(np.finfo(float).eps)
MOST_STATES_TO_FACTOR = 1_000  # up to here, a direct solve is quick whatever the chain


class Estimate(NamedTuple):
    values: np.ndarray
    error_bound: float
    rounding: float  # the part of the bound that no further iteration can remove


class Bellman:
    """Q = R + γ P V. A row of `moves` [S * A, S] falls short of 1 by the chance that the episode ends."""

    def __init__(
        self,
        moves: sparse.csr_array,
        rewards: np.ndarray,
        offered: np.ndarray,
        gamma: float,
        *,
        never_ends: bool = False,
    ) -> None:
        self.moves, self.gamma, self._never_ends = moves, gamma, never_ends
        self.states, self.actions = rewards.shape
        self.rewards = rewards
        if not offered.all():
            self.rewards = np.where(offered, rewards, -np.inf)
            self.rewards[~offered.any(axis=1), 0] = 0  # a terminal state's one way on: to end, unpaid

    def q(self, values: np.ndarray) -> np.ndarray:
        if not values.any():
            return self.rewards.copy()
        q = (self.moves @ (self.gamma * values)).reshape(self.rewards.shape)
        q += self.rewards
        return q

    def backup(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return best_of(self.q(values))

    def pairs(self, policy: np.ndarray) -> np.ndarray:
        return np.arange(self.states) * self.actions + policy

    def rows(self, pairs: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """The moves and rewards of these pairs alone."""
        return self.moves[pairs], self.rewards.ravel()[pairs]

    @functools.cached_property
    def relative_rounding(self) -> float:
        """The most that rounding can change one Q-value, as a share of the size of its terms."""
        return (int(np.diff(self.moves.indptr).max()) + 4) * EPSILON

    @functools.cached_property
    def contraction(self) -> tuple[float, float]:
        """The least and the most that an action passes on of a change common to all values."""
        if self._never_ends:
            return self.gamma, self.gamma
        kept = (self.moves @ np.ones(self.states))[np.isfinite(self.rewards).ravel()]
        return self.gamma * kept.min(), self.gamma * min(kept.max(), 1)

    def estimate(self, before: np.ndarray, after: np.ndarray) -> Estimate:
        """The middle of the interval that must hold V*, given one backup (Puterman 1994, §6.6.3).

        Each later backup moves every value by between the least and the greatest change of the one before,
        times the contraction. Summing both series brackets V*.
        """
        change = after - before
        least, most = change.min(), change.max()
        tails = [rate / (1 - rate) for rate in self.contraction]
        low, high = min(least * tail for tail in tails), max(most * tail for tail in tails)
        values = after + (low + high) / 2
        size = max(abs(values).max(), abs(after).max()) + max(-least, most)
        rounding = self.relative_rounding * size * (1 + tails[1])
        return Estimate(values, float((high - low) / 2 + rounding), float(rounding))


def best_of(q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each state's best Q-value, and the first action that has it."""
    if len(q) < 1_000 or q.shape[1] > 16:
        return q.max(axis=1), q.argmax(axis=1)
    best, policy = q[:, 0].copy(), np.zeros(len(q), np.int8)
    for action in range(1, q.shape[1]):  # by columns, as NumPy is slow along many short rows
        np.maximum(policy, (q[:, action] > best) * np.int8(action), out=policy)
        np.maximum(best, q[:, action], out=best)
    return best, policy.astype(np.int64)


def chain_values(moves: sparse.csr_array, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """Solves V = R + γ P V, to the precision of float64.

    The factors of a large, well-connected chain fill in, but there a Krylov method is quick. Where that is
    slow, the chain is more like a corridor or a grid, and those factor well.
    """
    system = sparse.eye_array(len(rewards), format="csr") - gamma * moves
    if len(rewards) > MOST_STATES_TO_FACTOR:
        values = np.zeros(len(rewards))
        for _ in range(3):  # each round solves for what the last one left
            residual = rewards - system @ values
            size = abs(residual).max() or 1  # BiCGSTAB takes tiny numbers for a breakdown
            with np.errstate(all="ignore"):
                correction, failed = bicgstab(system, residual / size, rtol=1e-6, maxiter=100)
            values += size * correction
            if failed:
                break
        else:
            if abs(rewards - system @ values).max() <= 16 * EPSILON * abs(values).max():
                return values
    return np.atleast_1d(spsolve(system, rewards))

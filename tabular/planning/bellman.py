"""The Bellman backup that every planner is built on, and what one backup proves about the error."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import bicgstab, spsolve

EPSILON = float(np.finfo(float).eps)
MOST_STATES_TO_FACTOR = 1_000  # up to here, a direct solve is quick whatever the chain
WIDEST_NARROW_BAND = 100


class Estimate(NamedTuple):
    values: np.ndarray
    error_bound: float
    rounding: float  # the part of the bound that no further iteration can remove

    def moved_to(self, values: np.ndarray) -> "Estimate":
        """Other values, with the bound that this estimate gives them."""
        return Estimate(values, self.error_bound + float(abs(self.values - values).max()), self.rounding)


class Bellman:
    """Q = R + γ P V. A row of `P` [S * A, S] falls short of 1 by the chance that the episode ends."""

    def __init__(
        self,
        P: sparse.csr_array,
        rewards: np.ndarray,
        action_mask: np.ndarray,
        gamma: float,
        *,
        never_ends: bool = False,
    ) -> None:
        self.P, self.gamma, self._never_ends = P, gamma, never_ends
        self.states, self.actions = rewards.shape
        self.rewards = rewards
        if not action_mask.all():
            self.rewards = np.where(action_mask, rewards, -np.inf)
            self.rewards[~action_mask.any(axis=1), 0] = 0  # a terminal state gets one action, which ends and pays 0

    def q(self, values: np.ndarray) -> np.ndarray:
        """Q [S, A] from V [S]; −inf for an illegal action."""
        if not values.any():
            return self.rewards.copy()
        q = (self.P @ (self.gamma * values)).reshape(self.rewards.shape)
        q += self.rewards
        return q

    def backup(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The new values [S], and the greedy policy [S]."""
        return best_of(self.q(values))

    def pairs(self, policy: np.ndarray) -> np.ndarray:
        """The row of P that a policy [S] takes in each state."""
        return np.arange(self.states) * self.actions + policy

    def rows(self, pairs: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """P and R for these pairs alone."""
        return self.P[pairs], self.rewards.ravel()[pairs]

    @functools.cached_property
    def relative_rounding(self) -> float:
        """The most that rounding can change one Q-value, as a share of the size of its terms."""
        return (int(np.diff(self.P.indptr).max()) + 4) * EPSILON

    @functools.cached_property
    def contraction(self) -> tuple[float, float]:
        """The least and the most that an action passes on of a change common to all values."""
        if self._never_ends:
            return self.gamma, self.gamma
        kept = (self.P @ np.ones(self.states))[np.isfinite(self.rewards).ravel()]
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


def is_narrow(P: sparse.csr_array) -> bool:
    """Whether the states of P [S * A, S] can be lined up so that all moves are short, as in a chain or a queue.

    States that many others lead to, such as a restart, are left out: they add little to a factorization.
    """
    states = P.shape[1]
    graph = sparse.csr_array((P.data, P.indices, P.indptr[:: P.shape[0] // states].copy()), (states, states))
    ordinary = np.flatnonzero(np.bincount(P.indices, minlength=states) <= 10 * (1 + P.nnz / states))
    graph = graph[ordinary][:, ordinary]
    place = np.argsort(csgraph.reverse_cuthill_mckee(graph))
    sources, targets = graph.tocoo().coords
    return bool(abs(place[sources] - place[targets]).max(initial=0) <= WIDEST_NARROW_BAND)


def chain_values(P: sparse.csr_array, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """Solves V = R + γ P V, to the precision of float64.

    The factors of a large, well-connected chain fill in, but there a Krylov method is quick. Where that is
    slow, the chain is more like a corridor or a grid, and those factor well.
    """
    system = sparse.eye_array(len(rewards), format="csr") - gamma * P
    if len(rewards) > MOST_STATES_TO_FACTOR and not is_narrow(P):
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

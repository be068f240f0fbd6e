"""Computes Bellman backups, and bounds the error of the values that a backup gives."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import bicgstab, spsolve

EPSILON = float(np.finfo(float).eps)
MOST_STATES_TO_FACTOR = 1_000  # up to here, a direct solve is quick whatever the chain
WIDEST_NARROW_BAND = 100


class BoundedValues(NamedTuple):
    """Holds state values, with a bound on how far any of them is from the true value."""

    values: np.ndarray
    error_bound: float
    rounding: float  # the part of the bound that no further iteration can remove

    def moved_to(self, values: np.ndarray) -> "BoundedValues":
        """Returns other `values`, with the error bound widened by their distance from these values."""
        return BoundedValues(values, self.error_bound + float(abs(self.values - values).max()), self.rounding)


class Bellman:
    """Computes the backup Q = R + γ P V. A row of `P` [S * A, S] sums to 1 minus the chance that the episode ends."""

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
        """Returns Q [S, A] for the state values V [S], with −inf for an illegal action."""
        if not values.any():
            return self.rewards.copy()
        q = (self.P @ (self.gamma * values)).reshape(self.rewards.shape)
        q += self.rewards
        return q

    def backup(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the state values [S] after one Bellman backup, and the greedy policy [S]."""
        return max_and_argmax(self.q(values))

    def pairs(self, policy: np.ndarray) -> np.ndarray:
        """Returns the row of P that belongs to the action of `policy` [S] in each state."""
        return np.arange(self.states) * self.actions + policy

    def rows(self, pairs: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """Returns the transition probabilities and the rewards of the given state-action pairs."""
        return self.P[pairs], self.rewards.ravel()[pairs]

    @functools.cached_property
    def relative_rounding(self) -> float:
        """The largest error that floating-point rounding can cause in a Q-value, relative to the size of its terms."""
        return (int(np.diff(self.P.indptr).max()) + 4) * EPSILON

    @functools.cached_property
    def contraction(self) -> tuple[float, float]:
        """The least and the most that any Q-value rises when every state's value rises by 1."""
        if self._never_ends:
            return self.gamma, self.gamma
        kept = (self.P @ np.ones(self.states))[np.isfinite(self.rewards).ravel()]
        return self.gamma * kept.min(), self.gamma * min(kept.max(), 1)

    def estimate(self, before: np.ndarray, after: np.ndarray) -> BoundedValues:
        """Returns an estimate of V* with an error bound, from the values `before` and `after` one backup.

        Each later backup changes every value by between the least and the greatest change of the previous backup, times
        the contraction. The sums of those two series enclose V*, and the estimate lies midway (Puterman 1994, §6.6.3).
        """
        change = after - before
        least, most = change.min(), change.max()
        tails = [rate / (1 - rate) for rate in self.contraction]
        low, high = min(least * tail for tail in tails), max(most * tail for tail in tails)
        values = after + (low + high) / 2
        size = max(abs(values).max(), abs(after).max()) + max(-least, most)
        rounding = self.relative_rounding * size * (1 + tails[1])
        return BoundedValues(values, float((high - low) / 2 + rounding), float(rounding))


def max_and_argmax(q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each state's highest Q-value, and the first action that has that value."""
    if len(q) < 1_000 or q.shape[1] > 16:
        return q.max(axis=1), q.argmax(axis=1)
    best, policy = q[:, 0].copy(), np.zeros(len(q), np.int8)
    for action in range(1, q.shape[1]):  # by columns, as NumPy is slow along many short rows
        np.maximum(policy, (q[:, action] > best) * np.int8(action), out=policy)
        np.maximum(best, q[:, action], out=best)
    return best, policy.astype(np.int64)


def is_banded(P: sparse.csr_array) -> bool:
    """Returns whether the states can be ordered so that every move in P [S * A, S] goes to a nearby state.

    Chains and queues are like this, and their linear systems are quick to factor. The test ignores states that many
    others lead to, such as a restart, because they add little to a factorization.
    """
    states = P.shape[1]
    graph = sparse.csr_array((P.data, P.indices, P.indptr[:: P.shape[0] // states].copy()), (states, states))
    ordinary = np.flatnonzero(np.bincount(P.indices, minlength=states) <= 10 * (1 + P.nnz / states))
    graph = graph[ordinary][:, ordinary]
    place = np.argsort(csgraph.reverse_cuthill_mckee(graph))
    sources, targets = graph.tocoo().coords
    return bool(abs(place[sources] - place[targets]).max(initial=0) <= WIDEST_NARROW_BAND)


def solve_linear(P: sparse.csr_array, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """Returns the values V of a fixed policy, by solving V = R + γ P V to the precision of float64.

    A large, well-connected system is tried first with BiCGSTAB, because its LU factors would be dense. Other systems,
    such as corridors and grids, are factored directly.
    """
    system = sparse.eye_array(len(rewards), format="csr") - gamma * P
    if len(rewards) > MOST_STATES_TO_FACTOR and not is_banded(P):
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

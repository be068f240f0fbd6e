"""Estimates a model by counting what followed each state-action pair, and plans on that estimate."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qcade_core.errors import UserError
from tabular.models.mdp import MDP
from tabular.models.transitions import TransitionList
from tabular.planning.bellman import Bellman
from tabular.planning.methods import fastest
from tabular.planning.stopping import StoppingRule

# An early estimate may hold a loop that pays for ever, which has no value without a discount.
HIGHEST_GAMMA = 0.9999
MOST_ITERATIONS = 1_000


class Experience(NamedTuple):
    """Holds N steps of experience, as parallel arrays of length N."""

    pair: np.ndarray  # state * actions + action
    reward: np.ndarray
    next_state: np.ndarray  # not read where the step terminated
    terminated: np.ndarray  # a time limit is not a termination


class EstimatedModel:
    """Counts the rewards and next states of each state-action pair.

    A pair that was never tried is assumed to pay `untried` and to end the episode.
    """

    def __init__(self, visits: np.ndarray, untried: float = 0.0) -> None:
        """Starts with no counts. `visits` is an integer array [S, A] of zeros, which `count` updates in place."""
        self.visits, self.untried = visits, untried
        self.reward_sums = np.zeros(visits.size)
        self.arrivals = sparse.csr_array((visits.size, len(visits)), dtype=np.int64)  # terminations are left out

    def count(self, experience: Experience) -> None:
        pair, reward, next_state, terminated = experience
        np.add.at(self.visits.reshape(-1), pair, 1)
        np.add.at(self.reward_sums, pair, reward)  # one by one, so that rounding is the same however a run is cut
        ones = np.ones(np.count_nonzero(~terminated), np.int64)
        self.arrivals += sparse.csr_array((ones, (pair[~terminated], next_state[~terminated])), self.arrivals.shape)

    def plan(self, action_mask: np.ndarray, gamma: float, last_q: np.ndarray) -> np.ndarray:
        """Solves the estimated model over the actions in `action_mask` [S, A], and returns its Q-values [S, A].

        `last_q` [S, A] is the solver's first guess.
        """
        rewards, P = self._mean_rewards().reshape(action_mask.shape), self._continuation()
        bellman = Bellman(P, rewards, action_mask, min(gamma, HIGHEST_GAMMA))
        guess = last_q.max(axis=1, where=action_mask, initial=-np.inf)
        values = fastest(bellman, StoppingRule(None, MOST_ITERATIONS), np.nan_to_num(guess, neginf=0)).values
        return rewards + bellman.gamma * (P @ values).reshape(action_mask.shape)

    def to_mdp(self, action_mask: np.ndarray, gamma: float, **options: Any) -> MDP:
        """Returns the estimated model as an `MDP`, to which `options` such as names and a start are passed.

        Each transition pays its pair's mean reward. A transition that ends the episode stays in its state.
        """
        visits, moves = self.visits.ravel(), self._continuation().tocoo()
        ending = np.where(visits > 0, (visits - self.arrivals.sum(axis=1)) / np.maximum(visits, 1), 1.0)
        ends = np.flatnonzero(ending)
        pair = np.append(moves.row, ends)
        transitions = TransitionList(
            pair=pair,
            next_state=np.append(moves.col, ends // action_mask.shape[1]),
            probability=np.append(moves.data, ending[ends]),
            reward=self._mean_rewards()[pair] * (-1 if options.get("costs") else 1),
            terminated=np.arange(len(pair)) >= moves.nnz,
        )
        return MDP.from_transitions(transitions.select(action_mask.ravel()[pair]), action_mask.shape, gamma, **options)

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns copies of the counts to save with a policy, from which `from_arrays` rebuilds the model."""
        named = self.state() | {"visits": self.visits, "untried": np.array([self.untried])}
        return {f"model.{name}": array.copy() for name, array in named.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "EstimatedModel | None":
        """Rebuilds a model from a policy's saved arrays, or returns None if they hold no counts."""
        saved = {name.removeprefix("model."): array for name, array in arrays.items() if name.startswith("model.")}
        if not saved:
            return None
        model = cls(saved["visits"], float(saved["untried"][0]))
        model.restore(saved)
        return model

    def state(self) -> dict[str, np.ndarray]:
        """Returns the arrays to save in a checkpoint. `visits` is left out, because the learner saves it."""
        arrivals = self.arrivals.tocoo()
        return {"rewards": self.reward_sums, "count": arrivals.data, "pair": arrivals.row, "next": arrivals.col}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        try:
            self.reward_sums[...] = saved["rewards"]
            self.arrivals = sparse.csr_array((saved["count"], (saved["pair"], saved["next"])), self.arrivals.shape)
        except ValueError:
            raise UserError("The checkpoint's counts do not fit its table. Restore it from a copy.") from None

    def _mean_rewards(self) -> np.ndarray:
        visits = self.visits.ravel()
        return np.where(visits > 0, self.reward_sums / np.maximum(visits, 1), self.untried)

    def _continuation(self) -> sparse.csr_array:
        arrivals = self.arrivals
        shares = arrivals.data / np.repeat(self.visits.ravel(), np.diff(arrivals.indptr))
        return sparse.csr_array((shares, arrivals.indices, arrivals.indptr), arrivals.shape)

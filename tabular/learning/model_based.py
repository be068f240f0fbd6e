"""What a model-based learner knows: counts of what followed each pair, and the rewards it paid."""

import numpy as np
from scipy import sparse

from qcade_core.errors import UserError
from qcade_core.learner import State
from tabular.learning.loops import Experience
from tabular.planning.bellman import Bellman
from tabular.planning.methods import Goal, fastest

# An early estimate may hold a loop that pays for ever, which has no value without a discount.
HIGHEST_GAMMA = 0.9999
MOST_ITERATIONS = 1_000


class EstimatedModel:
    def __init__(self, visits: np.ndarray) -> None:
        self.visits = visits  # [states, actions]
        self.reward_sums = np.zeros(visits.size)
        self.arrivals = sparse.csr_array((visits.size, len(visits)), dtype=np.int64)  # endings are left out

    def count(self, experience: Experience) -> None:
        pair, reward, next_state, ended = experience
        np.add.at(self.visits.reshape(-1), pair, 1)
        np.add.at(self.reward_sums, pair, reward)  # one by one, so that rounding is the same however a run is cut
        ones = np.ones(np.count_nonzero(~ended), np.int64)
        self.arrivals += sparse.csr_array((ones, (pair[~ended], next_state[~ended])), self.arrivals.shape)

    def plan(self, offered: np.ndarray, gamma: float, untried: float, last_plan: np.ndarray) -> np.ndarray:
        """Q* of the estimate, in which a pair never tried pays `untried` and ends the episode."""
        visits, arrivals = self.visits.ravel(), self.arrivals
        rewards = np.where(visits > 0, self.reward_sums / np.maximum(visits, 1), untried).reshape(offered.shape)
        shares = arrivals.data / np.repeat(visits, np.diff(arrivals.indptr))
        moves = sparse.csr_array((shares, arrivals.indices, arrivals.indptr), arrivals.shape)
        bellman = Bellman(moves, rewards, offered, min(gamma, HIGHEST_GAMMA))
        guess = last_plan.max(axis=1, where=offered, initial=-np.inf)
        values = fastest(bellman, Goal(None, MOST_ITERATIONS), np.nan_to_num(guess, neginf=0)).values
        return rewards + bellman.gamma * (moves @ values).reshape(offered.shape)

    def state(self) -> State:
        arrivals = self.arrivals.tocoo()
        return {
            "rewards": self.reward_sums,
            "count": arrivals.data,
            "pair": arrivals.row,
            "next": arrivals.col,
        }

    def restore(self, saved: State) -> None:
        try:
            self.reward_sums[...] = saved["rewards"]
            self.arrivals = sparse.csr_array((saved["count"], (saved["pair"], saved["next"])), self.arrivals.shape)
        except ValueError:
            raise UserError("The checkpoint's counts do not fit its table. Restore it from a copy.") from None

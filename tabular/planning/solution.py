"""What planning returns."""

import dataclasses
import functools

import numpy as np

from tabular.models.mdp import MDP

TIE_ROUNDING = 1e-13  # of the largest value


@dataclasses.dataclass(frozen=True)
class Solution:
    """For a model of costs, values are expected costs, and the best is the least."""

    mdp: MDP
    values: np.ndarray  # [S]
    policy: np.ndarray  # [S]; −1 in a terminal state. Of a stochastic policy, the likeliest action
    error_bound: float  # no entry of `values` is further than this from the truth
    converged: bool
    method: str
    iterations: int
    values_next: np.ndarray  # [S], what `q` is a backup of: the values a step later, or a sweep earlier
    policies: np.ndarray | None = None  # [H, S] with a horizon; row t is for step t, with H − t steps to go
    probabilities: np.ndarray | None = None  # [S, A], of a policy that was given
    trace: list["Solution"] | None = None  # one for each iteration, from the first

    @functools.cached_property
    def q(self) -> np.ndarray:
        """[S, A]; infinitely bad for an action that is not legal."""
        mdp, sign = self.mdp, -1 if self.mdp.costs else 1
        future = (mdp.continuation @ self.values_next).reshape(mdp.action_mask.shape)
        return np.where(mdp.action_mask, sign * mdp.rewards + mdp.gamma * future, sign * -np.inf)

    @property
    def start_value(self) -> float | None:
        """The mean value over the start distribution, or None where that is not known."""
        return None if self.mdp.start is None else float(self.mdp.start @ self.values)

    @property
    def chosen(self) -> np.ndarray:
        """[S, A]: the actions that a given policy uses, or all that tie for best within the error bound."""
        if self.probabilities is not None:
            return self.probabilities > 0
        q = -self.q if self.mdp.costs else self.q
        margin = 2 * self.error_bound if self.converged else TIE_ROUNDING * abs(self.values).max()
        return self.mdp.action_mask & (q >= q.max(axis=1, keepdims=True) - margin)

"""Chooses ε-greedy actions, and may repeat an exploring action for a while (εz-greedy; Dabney et al. 2021)."""

import functools
from collections.abc import Callable

import numpy as np

from qcade_core.learner import State


@functools.cache
def _run_lengths(longest: int) -> tuple[np.ndarray, float]:
    """Returns the cumulative probabilities of the lengths 1 to `longest`, and the mean length."""
    weights = np.arange(1.0, longest + 1) ** -2  # the paper's zeta distribution
    return weights.cumsum() / weights.sum(), float(weights @ np.arange(1, longest + 1) / weights.sum())


class EpsilonGreedy:
    def __init__(self, envs: int, actions: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._shape = (envs, actions)
        self._held, self._steps_left = np.zeros(envs, np.int64), np.zeros(envs, np.int64)
        self.explored = np.zeros(envs, bool)  # where the latest action was not the greedy one

    def choose(
        self, values: Callable[[], np.ndarray], action_masks: np.ndarray | None, epsilon: float, longest_run: int = 1
    ) -> np.ndarray:
        """Returns an action for each environment. `values` gives Q [envs, A], and is not called if all explore.

        A random action is repeated for up to `longest_run` steps. ε is the share of all steps that explore.
        """
        cumulative, mean_run = _run_lengths(longest_run)
        envs = np.arange(self._shape[0])
        draws = self._random.random(self._shape)
        start, length = self._random.random((2, len(envs)))
        if action_masks is not None:
            draws[~action_masks] = -1
            self._steps_left[~action_masks[envs, self._held]] = 0
        chance = epsilon / (epsilon + mean_run * (1 - epsilon))
        starting = (self._steps_left == 0) & (start < chance)
        self._held = np.where(starting, draws.argmax(1), self._held)
        self._steps_left = np.where(starting, np.searchsorted(cumulative, length) + 1, self._steps_left)
        exploring = self._steps_left > 0
        self._steps_left -= exploring
        if exploring.all():
            self.explored = exploring
            return self._held
        q = values() if action_masks is None else np.where(action_masks, values(), -np.inf)
        greedy = (draws + 2 * (q == q.max(1, keepdims=True))).argmax(1)  # the draws break ties
        self.explored = exploring & (self._held != greedy)
        return np.where(self.explored, self._held, greedy)

    def state(self) -> State:
        return {
            "random": self._random.bit_generator.state,
            "held": self._held,
            "steps_left": self._steps_left,
        }

    def restore(self, state: State) -> None:
        self._random.bit_generator.state = state["random"]
        self._held, self._steps_left = state["held"].copy(), state["steps_left"].copy()

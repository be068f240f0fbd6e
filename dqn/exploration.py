"""ε-greedy, in which an exploring action may be held for a while (εz-greedy; Dabney et al. 2021)."""

from collections.abc import Callable

import numpy as np

from qcade_core.learner import State


class EpsilonGreedy:
    def __init__(self, envs: int, actions: int, longest_run: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._shape = (envs, actions)
        self._held, self._steps_left = np.zeros(envs, np.int64), np.zeros(envs, np.int64)
        self.hold_for(longest_run)

    def hold_for(self, longest_run: int) -> None:
        """Exploring actions that begin from now on last up to so many steps."""
        weights = np.arange(1.0, longest_run + 1) ** -2  # the paper's zeta distribution of run lengths
        self._cumulative = weights.cumsum() / weights.sum()
        self._mean_run = float(weights @ np.arange(1, longest_run + 1) / weights.sum())

    def choose(self, values: Callable[[], np.ndarray], action_masks: np.ndarray | None, epsilon: float) -> np.ndarray:
        """Actions [envs]. `values` gives Q [envs, A], and is not called where every environment explores.

        ε is the share of steps that explore, however long the runs are.
        """
        envs = np.arange(self._shape[0])
        draws = self._random.random(self._shape)
        start, length = self._random.random((2, len(envs)))
        if action_masks is not None:
            draws[~action_masks] = -1
            self._steps_left[~action_masks[envs, self._held]] = 0
        chance = epsilon / (epsilon + self._mean_run * (1 - epsilon))
        starting = (self._steps_left == 0) & (start < chance)
        self._held = np.where(starting, draws.argmax(1), self._held)
        self._steps_left = np.where(starting, np.searchsorted(self._cumulative, length) + 1, self._steps_left)
        exploring = self._steps_left > 0
        self._steps_left -= exploring
        if exploring.all():
            return self._held
        q = values() if action_masks is None else np.where(action_masks, values(), -np.inf)
        greedy = (draws + 2 * (q == q.max(1, keepdims=True))).argmax(1)  # the draws break ties
        return np.where(exploring, self._held, greedy)

    def state(self) -> State:
        return {
            "random": self._random.bit_generator.state,
            "held": self._held,
            "steps_left": self._steps_left,
        }

    def restore(self, state: State) -> None:
        self._random.bit_generator.state = state["random"]
        self._held, self._steps_left = state["held"].copy(), state["steps_left"].copy()

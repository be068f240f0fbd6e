"""Stores the steps that the current policy has taken, until they are learned from."""

import math

import numpy as np
import torch

from dqn.policy_gradient.losses import Samples, generalised_advantages
from qcade_core.learner import State
from qcade_core.spaces import Spaces


class Rollout:
    """Holds one rollout as arrays [time, env, …]. Its returns are scaled so that their typical size is 1."""

    def __init__(self, spaces: Spaces, steps: int, envs: int, gamma: float, gae_lambda: float) -> None:
        self._gamma, self._lambda, self._steps = gamma, gae_lambda, steps
        self._arrays: dict[str, np.ndarray] = {
            "observations": np.zeros((steps, envs, *spaces.observation.shape), spaces.observation.dtype),
            "action_masks": np.zeros((steps, envs, spaces.action.count), bool),
            "actions": np.zeros((steps, envs), np.int64),
            "rewards": np.zeros((steps, envs)),
            **{name: np.zeros((steps, envs), np.float32) for name in ("log_probabilities", "values")},
            **{name: np.zeros((steps, envs), bool) for name in ("terminated", "is_transition")},
        }
        self.length = 0
        self._squared_returns, self._returns_seen = 0.0, 0

    @property
    def is_full(self) -> bool:
        return self.length == self._steps

    def add(self, **row: np.ndarray) -> None:
        for name, array in self._arrays.items():
            array[self.length] = row[name]
        self.length += 1

    def take(self, last_values: np.ndarray) -> tuple[np.ndarray, Samples]:
        """Computes advantages and empties the rollout. Returns the indices of the real transitions, and all samples."""
        arrays, self.length = self._arrays, 0
        rewards, is_transition = arrays["rewards"], arrays["is_transition"]
        discounts, values = self._gamma * ~arrays["terminated"], np.vstack([arrays["values"], last_values])
        plain_returns = generalised_advantages(rewards, discounts, np.zeros_like(values), is_transition, 1)
        self._squared_returns += float(np.square(plain_returns).sum())
        self._returns_seen += int(is_transition.sum())
        unit = math.sqrt(self._squared_returns / max(1, self._returns_seen)) or 1
        advantages = generalised_advantages(rewards / unit, discounts, values, is_transition, self._lambda)
        returns = advantages + values[:-1]
        if is_transition.sum() > 1:
            advantages = (advantages - advantages[is_transition].mean()) / (advantages[is_transition].std() + 1e-8)
        columns = arrays | {"advantages": advantages.astype(np.float32), "returns": returns.astype(np.float32)}
        samples = Samples(*(torch.from_numpy(columns[name]).flatten(0, 1) for name in Samples._fields))
        return np.flatnonzero(is_transition), samples

    def state(self) -> State:
        filled = {name: array[: self.length] for name, array in self._arrays.items()}
        return filled | {"squared_returns": self._squared_returns, "returns_seen": self._returns_seen}

    def restore(self, state: State) -> None:
        self._squared_returns, self._returns_seen = state["squared_returns"], state["returns_seen"]
        self.length = len(state["actions"])
        for name, array in self._arrays.items():
            array[: self.length] = state[name]

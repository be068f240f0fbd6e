"""Converts a user's environment to the form that learners use, and checks everything that it returns."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from qcade_core.action_masks import MaskFinder
from qcade_core.errors import RunError, SpaceError
from qcade_core.running_statistics import RunningStatistics
from qcade_core.spaces import Spaces


class EnvironmentFault(RunError):
    """Reports that an environment returned something that Gymnasium's API, or its own spaces, do not allow."""


class Adapter(gym.Wrapper):
    """Wraps an environment so that an observation is one array, an action is one number, and a mask is in `info`."""

    def __init__(self, env: gym.Env, spaces: Spaces, statistics: RunningStatistics | None = None) -> None:
        super().__init__(env)
        self._spaces, self._statistics = spaces, statistics
        self.action_space = gym.spaces.Discrete(spaces.action.count, start=spaces.action.first)
        self.is_training = False  # only then do wrappers' running statistics move
        self.mask_finder: MaskFinder | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if self._statistics:
            self._statistics.begin_episode(self.env, self.is_training)
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation, info, "reset", terminated=False, done=False)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self.own_action(action))
        terminated, truncated = bool(terminated), bool(truncated)
        observation, info = self._observe(observation, info, "step", terminated, terminated or truncated)
        unit = self._statistics.reward_unit if self._statistics else 1
        return observation, unit * _finite_number(reward), terminated, truncated, info

    def own_action(self, action: Any) -> Any:
        """Converts an action's number to the value that the user's environment takes, such as a MultiDiscrete array."""
        return self._spaces.action.decode(action) if self._spaces.action.sizes else action

    def _observe(
        self, observation: Any, info: Any, method: str, terminated: bool, done: bool
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self.raw_observation, self.raw_info = observation, info
        try:
            self._observation = self._spaces.observation.encode(observation)
            self.mask_finder = self.mask_finder or MaskFinder(self._spaces, self.env)
            mask = self.mask_finder(observation, info)
        except SpaceError as error:
            if not terminated:  # nothing is learned from a final state, so the one before stands in
                raise EnvironmentFault(f"{error} Mend the environment's {method}(), or its spaces.") from None
            mask = None
        info = dict(info or {})
        if mask is None:
            info.pop("action_mask", None)
        elif done or mask.any():
            info["action_mask"] = mask
        else:
            raise EnvironmentFault(f"After {method}(), the action mask allows nothing. End the episode there.")
        return self._observation, info


def _finite_number(reward: Any) -> float:
    try:
        number = float(reward if isinstance(reward, (float, int)) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvironmentFault(f"step() returned the reward {reward!r:.60}. Return one number.") from None
    if not math.isfinite(number):
        raise EnvironmentFault(f"step() returned a reward of {number}. A reward must not be NaN or infinite.")
    return number

"""Gymnasium's NormalizeObservation and NormalizeReward, which would start afresh in every copy of an environment."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from qcade_core.wrappers import layers


class RunningStatistics:
    """One set for all copies of a task: training moves it, evaluation does not, and checkpoints keep it."""

    def __init__(self, fresh: gym.Env) -> None:
        self._shared = [getattr(wrapper, name) for wrapper, name in normalisers(fresh)]
        self._of_rewards = [(w.return_rms, w.epsilon) for w, _ in normalisers(fresh) if isinstance(w, NormalizeReward)]

    def share_with(self, env: gym.Env) -> None:
        for (wrapper, name), shared in zip(normalisers(env), self._shared, strict=True):
            setattr(wrapper, name, shared)
        self.set_updating(env, False)

    @staticmethod
    def set_updating(env: gym.Env, on: bool) -> None:
        for wrapper, _ in normalisers(env):
            wrapper.update_running_mean = on

    @property
    def reward_unit(self) -> float:
        """What NormalizeReward has just divided by. Undoing that keeps scores true, and learners fit their own unit."""
        return float(np.prod([np.sqrt(moments.var + epsilon) for moments, epsilon in self._of_rewards]))

    def state(self) -> list[dict[str, Any]]:
        return [{name: np.asarray(value).tolist() for name, value in vars(moments).items()} for moments in self._shared]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for moments, values in zip(self._shared, state, strict=True):
            moments.mean, moments.var = (np.array(values[name], moments.mean.dtype) for name in ("mean", "var"))
            moments.count = values["count"]

    @contextlib.contextmanager
    def as_they_were(self, state: list[dict[str, Any]] | None) -> Iterator[None]:
        now = self.state()
        self.restore(state or now)
        try:
            yield
        finally:
            self.restore(now)


def normalisers(env: gym.Env) -> list[tuple[Any, str]]:
    """Each such wrapper, with the attribute that holds its statistics."""
    return [
        (layer, "obs_rms" if isinstance(layer, NormalizeObservation) else "return_rms")
        for layer in layers(env)
        if isinstance(layer, NormalizeObservation | NormalizeReward)
    ]

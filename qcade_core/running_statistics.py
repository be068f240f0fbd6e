"""Carries wrappers' running statistics from training to evaluation, checkpoints and the loaded policy.

Otherwise the statistics would start afresh in each copy of the environment, and the policy would see other inputs than
it was trained on. All copies of Gymnasium's NormalizeObservation and NormalizeReward share one set of statistics. For a
user's own wrappers, each evaluation copy gets the numbers of the first training copy.
"""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from qcade_core.wrapper_numbers import Numbers, read_numbers, write_numbers
from qcade_core.wrappers import is_from_library, layers


class RunningStatistics:
    """Holds the running statistics of one task's wrappers. Training updates them, and evaluation does not.

    `fresh` is an unused copy of the environment, and `own_wrappers` names the user's wrappers that keep statistics.
    """

    def __init__(self, fresh: gym.Env, own_wrappers: Collection[str] = ()) -> None:
        self._shared = [getattr(wrapper, name) for wrapper, name in normalisers(fresh)]
        self._of_rewards = [(w.return_rms, w.epsilon) for w, _ in normalisers(fresh) if isinstance(w, NormalizeReward)]
        self._notes = [
            {"epsilon": wrapper.epsilon, "is_last": _is_last_to_change_observations(wrapper, fresh)}
            for wrapper, _ in normalisers(fresh)
        ]
        self._own_wrappers, self._fresh_numbers = own_wrappers, read_numbers(fresh) if own_wrappers else {}
        self._own_numbers: Numbers = {}  # as restored; they count until a copy trains
        self._training_copy: gym.Env | None = None

    def share_with(self, env: gym.Env) -> None:
        """Makes a new copy of the environment use these statistics."""
        for (wrapper, name), shared in zip(normalisers(env), self._shared, strict=True):
            setattr(wrapper, name, shared)
        if self._own_wrappers and (self._own_numbers or self._training_copy):
            set_updating(env, False)
            env.reset(seed=0)  # some wrappers make the objects that hold their numbers at the first observation
        self.begin_episode(env, is_training=False)

    def begin_episode(self, env: gym.Env, is_training: bool) -> None:
        set_updating(env, is_training)
        if is_training:
            self._training_copy = self._training_copy or env
        elif self._own_wrappers:
            write_numbers(env, self._latest_own_numbers())

    @property
    def reward_unit(self) -> float:
        """Returns the number that NormalizeReward last divided a reward by, so that the raw reward can be recovered."""
        return float(np.prod([np.sqrt(moments.var + epsilon) for moments, epsilon in self._of_rewards]))

    def state(self) -> list[dict[str, Any]]:
        """Returns the statistics for a checkpoint: a dict for each Gymnasium wrapper, then one for the user's own."""
        entries = [
            {name: np.asarray(value).tolist() for name, value in vars(moments).items()} | notes
            for moments, notes in zip(self._shared, self._notes, strict=True)
        ]
        return [*entries, {"own_wrappers": self._latest_own_numbers()}] if self._own_wrappers else entries

    def restore(self, state: list[dict[str, Any]]) -> None:
        for moments, values in zip(self._shared, [entry for entry in state if "mean" in entry], strict=True):
            moments.mean, moments.var = (np.array(values[name], moments.mean.dtype) for name in ("mean", "var"))
            moments.count = values["count"]
        self._own_numbers = state[-1].get("own_wrappers", {})
        if self._training_copy:
            write_numbers(self._training_copy, self._own_numbers)

    @contextlib.contextmanager
    def as_they_were(self, state: list[dict[str, Any]] | None) -> Iterator[None]:
        now = self.state()
        self.restore(state or now)
        try:
            yield
        finally:
            self.restore(now)

    def _latest_own_numbers(self) -> Numbers:
        """Returns the numbers in the user's wrappers that training has changed. Unchanged ones may be secrets."""
        if self._training_copy is None:
            return self._own_numbers
        now, fresh = read_numbers(self._training_copy), self._fresh_numbers
        return {
            name: {path: value for path, value in now[name].items() if value != fresh[name].get(path)}
            for name in self._own_wrappers
        }


def normalisers(env: gym.Env) -> list[tuple[Any, str]]:
    """Returns (wrapper, name of its statistics attribute) for each NormalizeObservation and NormalizeReward."""
    return [
        (layer, "obs_rms" if isinstance(layer, NormalizeObservation) else "return_rms")
        for layer in layers(env)
        if isinstance(layer, NormalizeObservation | NormalizeReward)
    ]


def set_updating(env: gym.Env, on: bool) -> None:
    for wrapper, _ in normalisers(env):
        wrapper.update_running_mean = on


def _is_last_to_change_observations(wrapper: gym.Env, env: gym.Env) -> bool:
    """Returns whether `wrapper` is a NormalizeObservation whose output no later wrapper changes."""

    def may_change_them(layer: gym.Env) -> bool:
        if isinstance(layer, gym.RewardWrapper | gym.ActionWrapper):
            return False
        if isinstance(layer, gym.wrappers.FrameStackObservation):  # whose frames are each normalised alike
            return layer.padding_type != "reset"
        return isinstance(layer, gym.ObservationWrapper) or not is_from_library(layer)

    outer = layers(env)[: layers(env).index(wrapper)]
    return type(wrapper) is NormalizeObservation and not any(map(may_change_them, outer))

"""Gives an environment that draws from `random` or `np.random` a stream of its own, which `reset` seeds."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np


class OwnGenerators(gym.Wrapper):
    """Swaps its states into the global generators for each call, so a seed fixes an episode whatever runs beside it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._seed(None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._seed(seed)
        with self._swapped_in():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with self._swapped_in():
            return self.env.step(action)

    def _seed(self, seed: int | None) -> None:
        self._python, self._numpy = random.Random(seed).getstate(), _numpy_state(seed)

    @contextlib.contextmanager
    def _swapped_in(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_state()
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        self._python, self._numpy = python, numpy

    def has_drawn_since(self, seed: int) -> bool:
        fresh = _numpy_state(seed)
        same_numpy = np.array_equal(self._numpy[1], fresh[1]) and self._numpy[2] == fresh[2]
        return not (same_numpy and self._python == random.Random(seed).getstate())


def _numpy_state(seed: int | None) -> Any:
    return np.random.RandomState(None if seed is None else seed % 2**32).get_state()

"""Makes seeds work for an environment that draws from the global generators of `random` or `np.random`."""

import random
from typing import Any

import gymnasium as gym
import numpy as np


class OwnGenerators(gym.Wrapper):
    """Gives an environment its own state for the global `random` and `np.random` generators, which `reset` seeds.

    That state is in force only during `reset` and `step`, so other code cannot change an episode.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._states = _seeded_states(None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._states = _seeded_states(seed)
        return self._call(self.env.reset, seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return self._call(self.env.step, action)

    def has_drawn_since(self, seed: int) -> bool:
        """Returns whether the environment has used a global generator since it was reset with `seed`."""
        python, numpy = _seeded_states(seed)
        return self._states[0] != python or not all(map(np.array_equal, self._states[1], numpy))

    def _call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        outside = _swap_in(*self._states)
        try:
            return method(*args, **kwargs)
        finally:
            self._states = _swap_in(*outside)


def _seeded_states(seed: int | None) -> tuple[Any, Any]:
    return random.Random(seed).getstate(), np.random.RandomState(None if seed is None else seed % 2**32).get_state()


def _swap_in(python: Any, numpy: Any) -> tuple[Any, Any]:
    """Sets the states of both global generators, and returns the states that they had before."""
    before = random.getstate(), np.random.get_state()
    random.setstate(python)
    np.random.set_state(numpy)
    return before

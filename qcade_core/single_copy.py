"""Lets training and evaluation share an environment that allows only one copy, such as one that holds a port."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym


class SingleCopy:
    """Makes an environment once, and returns a new `SharedEnv` around that same environment on every call.

    `reason` tells the user why there is only one copy. With `closes`, closing the last `SharedEnv` closes the copy.
    """

    def __init__(self, make: Callable[[str | None], gym.Env], reason: str, closes: bool = True) -> None:
        self._make, self.reason, self._closes = make, reason, closes
        self._open: set[SharedEnv] = set()
        self.last_reset_by: SharedEnv | None = None

    def __call__(self, render_mode: str | None = None) -> "SharedEnv":
        if not self._open:
            self._env = self._make(render_mode)
        shared = SharedEnv(self._env, self)
        self._open.add(shared)
        return shared

    def release(self, shared: "SharedEnv") -> None:
        if self._open == {shared} and self._closes:
            self._env.close()
        self._open.discard(shared)


class SharedEnv(gym.Wrapper):
    """Lets training and evaluation share one environment. A reset takes it over from the other user."""

    def __init__(self, env: gym.Env, owner: SingleCopy) -> None:
        super().__init__(env)
        self._owner = owner

    @property
    def is_taken_over(self) -> bool:
        return self._owner.last_reset_by is not self

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._owner.last_reset_by = self
        return self.env.reset(seed=seed, options=options)

    def close(self) -> None:
        self._owner.release(self)

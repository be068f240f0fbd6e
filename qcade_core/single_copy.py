"""An environment that allows only one copy, as one that holds a port does. Its users take turns."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym


class SingleCopy:
    """Makes the copy for its first user, and closes it after its last. An object that was handed over stays open."""

    def __init__(self, make: Callable[[str | None], gym.Env], closes: bool) -> None:
        self._make, self._closes = make, closes
        self.leases: set[Lease] = set()
        self.user: Lease | None = None

    def __call__(self, render_mode: str | None = None) -> "Lease":
        if not self.leases:
            self._env = self._make(render_mode)
        self.leases.add(lease := Lease(self._env, self))
        return lease

    def release(self, lease: "Lease") -> None:
        if self.leases == {lease} and self._closes:
            self._env.close()
        self.leases.discard(lease)


class Lease(gym.Wrapper):
    """Whoever resets last has the environment."""

    def __init__(self, env: gym.Env, owner: SingleCopy) -> None:
        super().__init__(env)
        self._owner = owner

    @property
    def is_displaced(self) -> bool:
        return self._owner.user is not self

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._owner.user = self
        return self.env.reset(seed=seed, options=options)

    def close(self) -> None:
        self._owner.release(self)

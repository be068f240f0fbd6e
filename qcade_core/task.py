"""What a learner is told about its environment."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from qcade_core.errors import UserError


@dataclasses.dataclass(frozen=True)
class Spaces:
    """Observation and action spaces as plain values, which a checkpoint can hold."""

    kind: Literal["discrete", "vector", "image"]
    shape: tuple[int, ...]  # of one observation as an array: () for Discrete, (3,) for Blackjack
    dtype: str
    actions: int
    first_action: int = 0
    sizes: tuple[int, ...] = ()  # discrete: how many values each part takes,
    starts: tuple[int, ...] = ()  # and the lowest of them

    @classmethod
    def of(cls, env: gym.Env) -> Self:
        seen, action = env.observation_space, env.action_space
        if not isinstance(action, spaces.Discrete):
            kind = "continuous" if isinstance(action, spaces.Box) else type(action).__name__
            raise UserError(
                f"This environment has a {kind} action space, and Q-learning needs a Discrete one. "
                "Choose another, or wrap it in gymnasium.wrappers.DiscretizeAction."
            )
        actions = int(action.n), int(action.start)
        if isinstance(seen, spaces.Discrete):
            return cls("discrete", (), "int64", *actions, (int(seen.n),), (int(seen.start),))
        if isinstance(seen, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in seen):
            seen = spaces.MultiDiscrete([part.n for part in seen], start=[part.start for part in seen])
        if isinstance(seen, spaces.MultiDiscrete):
            sizes, starts = tuple(seen.nvec.ravel().tolist()), tuple(seen.start.ravel().tolist())
            return cls("discrete", seen.shape, "int64", *actions, sizes, starts)
        if isinstance(seen, spaces.Box | spaces.MultiBinary):
            bytes_, shape = seen.dtype == np.uint8, tuple(map(int, seen.shape))
            if (len(shape) == 3 or (len(shape) == 2 and bytes_)) and sorted(shape)[-2] >= 5:
                return cls("image", shape, "uint8" if bytes_ else "float32", *actions)
            return cls("vector", shape, "float32", *actions)
        raise UserError(
            f"{type(seen).__name__} observations are not supported. "
            "Wrap the environment in gymnasium.wrappers.FlattenObservation."
        )

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        plain: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**plain)

    @property
    def states(self) -> int:
        return math.prod(self.sizes)

    def state_index(self, observations: Any) -> Any:
        """Numbers discrete observations from 0, row-major: one observation, or an array of them."""
        array = np.asarray(observations)
        parts = array.reshape(*array.shape[: array.ndim - len(self.shape)], len(self.sizes)) - self.starts
        return np.ravel_multi_index(tuple(np.moveaxis(parts, -1, 0)), self.sizes)


def stack_action_masks(infos: list[dict[str, Any]], actions: int) -> np.ndarray | None:
    """The legal actions [B, A], or None where no `info` has a mask."""
    if not any("action_mask" in info for info in infos):
        return None
    return np.array([info.get("action_mask", np.ones(actions)) for info in infos], bool)


@dataclasses.dataclass(frozen=True)
class Task:
    """An environment under fixed rules."""

    name: str
    protocol: str  # the rules that a score was earned under, in words
    spaces: Spaces
    make: Callable[..., gym.Env]  # make(render_mode=None): a fresh environment, time limit included
    has_action_masks: bool = False
    settings: dict[str, Any] = dataclasses.field(
        default_factory=dict
    )  # its own, such as a model's γ: they beat a preset

    # For emulators
    family: str = ""  # such as "atari": picks the default preset, and the settings that apply
    make_vector: Callable[[int, int, int], Any] | None = None  # (copies, threads, seed): a quicker `VectorEnv`
    releases_gil: bool = False  # so that threads can step several copies at once
    frame_stack: int = 1  # an observation is the newest so many frames, along its first axis
    frame_skip: int = 1  # emulator frames in a step
    preprocessing: str = ""  # how a screen becomes an observation, in words

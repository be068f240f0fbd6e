"""Converts Gymnasium's spaces to `Spaces`, which says which parts are images, vectors or discrete."""

import dataclasses
import math
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from qcade_core.action_space import MOST_ACTIONS, ActionSpace
from qcade_core.errors import UserError
from qcade_core.observation_space import ObservationSpace, Path, width
from qcade_core.spaces import Spaces

SMALLEST_IMAGE = 5


def spaces_of(env: gym.Env, layout: str = "auto") -> Spaces:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise UserError(f"The environment needs an {name} from gymnasium.spaces, such as spaces.Discrete(2).")
    return read_spaces(env.observation_space, env.action_space, layout)


def read_spaces(observations: gym.Space, actions: gym.Space, layout: str = "auto") -> Spaces:
    """Returns the `Spaces` for a Gymnasium observation space and action space. `layout` is `--image-layout`."""
    return Spaces(_describe(observations, layout), _describe_actions(actions))


def _describe(space: gym.Space, layout: str) -> ObservationSpace:
    if isinstance(space, spaces.Tuple) and len(space) and all(isinstance(part, spaces.Discrete) for part in space):
        space = spaces.MultiDiscrete([part.n for part in space], start=[part.start for part in space])
    leaves = {path: _describe_array(leaf, layout) for path, leaf in _leaves(space)}
    parts = tuple(dataclasses.replace(part, path=path) for path, part in leaves.items() if part)
    if not parts:
        raise UserError(
            f"The observation_space, a {type(space).__name__}, has no numbers of a fixed shape to learn from. "
            "Give it a Box, Discrete, MultiDiscrete or MultiBinary part."
        )
    if not parts[0].path:
        return parts[0]
    left_out = tuple(".".join(map(str, path)) for path, part in leaves.items() if not part)
    if all(part.kind == "discrete" for part in parts):
        sizes, starts = sum((part.sizes for part in parts), ()), sum((part.starts for part in parts), ())
        return ObservationSpace(
            "discrete", (len(sizes),), "int64", sizes=sizes, starts=starts, parts=parts, left_out=left_out
        )
    dtype = "uint8" if any(part.dtype == "uint8" for part in parts) else "float32"
    return ObservationSpace(
        "mixed", (sum(width(part, dtype) for part in parts),), dtype, parts=parts, left_out=left_out
    )


def _leaves(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, gym.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _describe_array(space: gym.Space, layout: str) -> ObservationSpace | None:
    if isinstance(space, spaces.Discrete):
        return ObservationSpace("discrete", (), "int64", sizes=(int(space.n),), starts=(int(space.start),))
    if isinstance(space, spaces.MultiDiscrete):
        sizes, starts = tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist())
        return ObservationSpace("discrete", space.shape, "int64", sizes=sizes, starts=starts)
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or 0 in space.shape:
        return None
    shape, is_bytes = tuple(map(int, space.shape)), space.dtype == np.uint8
    if layout == "auto":
        layout = _guess_layout(shape, is_bytes)
    if layout == "flat" or len(shape) not in (2, 3, 4):
        return ObservationSpace("vector", shape, "float32")
    channels_last = layout == "channels-last" or len(shape) == 2
    return ObservationSpace("image", shape, "uint8" if is_bytes else "float32", channels_last=channels_last)


def _guess_layout(shape: tuple[int, ...], is_bytes: bool) -> str:
    """Returns "flat", "channels-first" or "channels-last" for an observation's shape.

    Two equal sides are taken as height and width. Otherwise the shorter end axis is the channels.
    """
    if len(shape) == 2 and is_bytes:
        shape = (*shape, 1)
    if len(shape) not in (3, 4) or sorted(shape[-3:])[1] < SMALLEST_IMAGE:
        return "flat"
    first, middle, last = shape[-3:]
    return "channels-last" if first == middle or (middle != last and last < first) else "channels-first"


def _describe_actions(space: gym.Space) -> ActionSpace:
    if isinstance(space, spaces.Discrete):
        return ActionSpace(int(space.n), int(space.start))
    dtype = str(space.dtype or "int64")
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    elif isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        space = spaces.MultiDiscrete([part.n for part in space], start=[part.start for part in space])
    elif isinstance(space, spaces.Box) and space.dtype.kind in "iu":
        space = spaces.MultiDiscrete(space.high.astype(float) - space.low + 1, start=space.low)
    if isinstance(space, spaces.Box):
        cure = '--wrapper "gymnasium.wrappers:DiscretizeAction(bins=5)"'
        raise UserError(
            "This environment has a continuous action space, and qcade chooses among discrete actions. "
            + (f"Add {cure}" if space.is_bounded() else f"Give the space finite bounds, and add {cure}")
        )
    if not isinstance(space, spaces.MultiDiscrete):
        raise UserError(
            f"{type(space).__name__} actions are not supported. Use Discrete, MultiDiscrete or MultiBinary."
        )
    sizes = tuple(space.nvec.ravel().tolist())
    count = math.prod(sizes)
    if count > MOST_ACTIONS:
        raise UserError(
            f"The action space has over {MOST_ACTIONS:,} combinations, and each needs a value of its own. "
            "Offer fewer choices, or let the agent make one of them at each step."
        )
    starts = tuple(space.start.ravel().tolist())
    return ActionSpace(count, shape=space.shape, sizes=sizes, starts=starts, dtype=dtype)

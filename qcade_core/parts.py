"""Splits flat rows of numbers into the parts of a Dict or Tuple observation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from qcade_core.observation_space import ObservationSpace
from qcade_core.tables.names import heading_key


def split_into_parts(
    flat: np.ndarray, frame: ObservationSpace, headings: list[str], source: str, remark: Callable[[str], None]
) -> dict[Any, Any]:
    """Splits rows of numbers into a Dict or Tuple's parts, by the columns' headings or else in the space's order."""
    flat, parts = flat.reshape(len(flat), -1), frame.parts
    sizes = [math.prod(part.shape) for part in parts]
    one_hot_sizes = [sum(part.sizes) or size for part, size in zip(parts, sizes, strict=True)]
    layout = ", ".join(f"{part.name} ({size})" for part, size in zip(parts, sizes, strict=True))
    if headings and isinstance(parts[0].path[0], str):
        stems = [heading_key(part.name) for part in parts]
        keys = map(heading_key, headings)
        owners = [max((stem for stem in stems if name.startswith(stem)), key=len, default="") for name in keys]
        if [owners.count(stem) for stem in stems] != sizes:
            raise UserError(f"{source} needs columns whose headings begin as the observation's parts do: {layout}.")
        pieces = [flat[:, np.array(owners) == stem] for stem in stems]
    elif flat.shape[1] == sum(sizes):
        pieces = np.split(flat, np.cumsum(sizes)[:-1], axis=1)
        remark(f"Each observation is read as: {layout}.")
    elif flat.shape[1] == sum(one_hot_sizes):
        pieces = list(map(_from_one_hot, parts, np.split(flat, np.cumsum(one_hot_sizes)[:-1], axis=1)))
    else:
        raise UserError(f"{source} has {flat.shape[1]} numbers an observation. The environment needs: {layout}.")
    return nest_parts(frame, pieces, (len(flat),))


def nest_parts(space: ObservationSpace, pieces: list[np.ndarray], leading: tuple[int, ...]) -> dict[Any, Any]:
    """Returns one array for each part as nested dicts, with the observation's keys and shapes [*leading, *shape]."""
    whole: dict[Any, Any] = {}
    for part, piece in zip(space.parts, pieces, strict=True):
        branch = whole
        for key in part.path[:-1]:
            branch = branch.setdefault(key, {})
        branch[part.path[-1]] = piece.reshape((*leading, *part.shape))
    return whole


def _from_one_hot(part: ObservationSpace, numbers: np.ndarray) -> np.ndarray:
    """Converts one-hot columns, as `gymnasium.spaces.flatten` writes them, back to a discrete part's values."""
    if not part.sizes:
        return numbers
    return np.stack([code.argmax(1) for code in np.split(numbers, np.cumsum(part.sizes)[:-1], axis=1)], 1) + part.starts

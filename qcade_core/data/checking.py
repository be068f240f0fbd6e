"""From a file's rows to a `Dataset`: each value is checked against the spaces, and a fault is named with its row."""

import bisect
import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qcade_core.data.dataset import Dataset
from qcade_core.data.rows import Rows
from qcade_core.errors import UserError, did_you_mean
from qcade_core.spaces import Misfit, Spaces, name_key


def make_dataset(rows: Rows, spaces: Spaces, state_names: Sequence[Any], action_names: Sequence[Any]) -> Dataset:
    """The names are those of the states and actions in order, where they have any."""
    rows.refuse(~np.isfinite(rows.rewards), lambda row: f"the reward is {rows.rewards[row]}. Give a finite number.")
    remarks = list(rows.remarks)
    frames = _frames(rows, spaces, state_names, remarks)
    actions = _actions(rows, spaces, action_names)
    arrays = frames, actions, rows.rewards.astype(float), rows.has_action, rows.terminated, rows.is_final
    return Dataset(rows.path, spaces, *arrays, _action_masks(rows, spaces, actions), rows.columns, tuple(remarks))


def _frames(rows: Rows, spaces: Spaces, names: Sequence[Any], remarks: list[str]) -> np.ndarray:
    values, frame = rows.observations, spaces.unstacked()
    if isinstance(values, np.ndarray):
        if spaces.frames > 1 and values.shape[1:] == spaces.shape:
            values = _newest_frames(rows)
        if values.dtype == frame.dtype == np.uint8 and values.shape[1:] == frame.shape:
            return values  # all bytes are valid, and a copy might not fit in memory
        values = _split(rows, values, frame, remarks) if frame.parts else values
    # Nothing is learned from what follows an ending, and it may be anything, so the row before stands in.
    source = np.arange(len(rows.actions)) - (np.roll(rows.terminated, 1) & ~rows.has_action)
    if isinstance(values, np.ndarray) and not frame.parts:
        if values[0].size != math.prod(frame.shape):
            found = f"the columns {', '.join(rows.columns)}" if rows.columns else f"shape {values.shape[1:]}"
            raise UserError(
                f"{rows.path} has observations of {found}, and the environment's have shape {frame.shape}. "
                "Log just what the environment gives, or leave out --env."
            )
        if _holds_names(rows, values, names):
            return _positions(rows, values[source], names, "state") + (frame.starts or (0,))[0]
    unnamed = dataclasses.replace(frame, state_names=())
    return _checked(rows, lambda some: unnamed.encode(_select(values, source[some]), (len(source[some]),)))


def _actions(rows: Rows, spaces: Spaces, names: Sequence[Any]) -> np.ndarray:
    # A row without an action borrows the one before it.
    values = rows.actions[np.maximum.accumulate(np.arange(len(rows.actions)) * rows.has_action)]
    if _holds_names(rows, values, names):
        return _positions(rows, values, names, "action")
    if spaces.action_sizes and values[0].size == 1:  # the combinations' numbers
        spaces = Spaces(spaces.kind, spaces.shape, spaces.dtype, spaces.actions)
    return _checked(rows, lambda some: spaces.action_index(values[some], (len(values[some]),)))


def _action_masks(rows: Rows, spaces: Spaces, actions: np.ndarray) -> np.ndarray | None:
    if rows.action_masks is None:
        return None
    masks = rows.action_masks.reshape(len(actions), -1)
    if masks.shape[1] != spaces.actions:
        raise UserError(
            f"{rows.path} has masks of {masks.shape[1]} entries. Give one for each of {spaces.actions} actions."
        )
    forbidden = rows.has_action & ~masks[np.arange(len(actions)), actions]
    rows.refuse(forbidden, lambda row: f"the mask forbids the action {rows.actions[row]}. Mark legal actions with 1.")
    return masks | ~masks.any(1, keepdims=True)  # nothing is legal in a terminal state, and max needs something


def _checked(rows: Rows, convert: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Converts all rows at once, and only on a fault searches for the first that is to blame."""

    def fault(some: slice) -> str:
        try:
            convert(some)
        except Misfit as misfit:
            return str(misfit)
        return ""

    try:
        return convert(slice(None))
    except Misfit:
        row = bisect.bisect_left(range(len(rows.actions)), True, key=lambda last: bool(fault(slice(last + 1))))
        raise UserError(f"{rows.path}, {rows.place(row)}: {fault(slice(row, row + 1))} Mend the log.") from None


def _holds_names(rows: Rows, values: np.ndarray, names: Sequence[Any]) -> bool:
    """Numbers are names too, where all the names are numbers: a model's states may be called 1, 2 and 3."""
    if values.dtype.kind == "U":
        return True
    return (
        bool(names) and not rows.spaces and all(name_key(name).lstrip("-").replace(".", "").isdigit() for name in names)
    )


def _positions(rows: Rows, values: np.ndarray, names: Sequence[Any], kind: str) -> np.ndarray:
    known = {name_key(name): position for position, name in enumerate(names)}
    kinds, which = np.unique(values, return_inverse=True)
    positions = np.array([known.get(name_key(value), -1) for value in kinds.tolist()])[which.ravel()]

    def fault(row: int) -> str:
        name = name_key(values[row].item())
        cure = did_you_mean(name, list(known)[:1000]) or " Use its own names or numbers, or leave out --env."
        return f"the environment has no {kind} {name[:60]!r}.{cure}"

    rows.refuse(positions < 0, fault)
    return positions


def _newest_frames(rows: Rows) -> np.ndarray:
    stacks = rows.observations
    follows = np.flatnonzero(~rows.is_final & ~rows.terminated)
    wrong = np.zeros(len(stacks), bool)
    for some in np.array_split(follows, 1 + stacks.nbytes // 2**26):
        wrong[some + 1] = (stacks[some, 1:] != stacks[some + 1, :-1]).any(axis=tuple(range(1, stacks.ndim)))
    rows.refuse(wrong, lambda _: "its older frames are not those of the step before. Log steps in order.")
    return np.ascontiguousarray(stacks[:, -1])


def _split(rows: Rows, flat: np.ndarray, frame: Spaces, remarks: list[str]) -> dict[Any, Any]:
    """Rows of numbers as the parts of a Dict or Tuple: by their headings, or else in the space's own order."""
    flat, parts = flat.reshape(len(flat), -1), frame.parts
    sizes = [math.prod(part.shape) for part in parts]
    one_hot_sizes = [sum(part.sizes) or size for part, size in zip(parts, sizes, strict=True)]
    layout = ", ".join(f"{part.name} ({size})" for part, size in zip(parts, sizes, strict=True))
    if rows.columns and isinstance(parts[0].path[0], str):
        stems = [re.sub(r"[\W_]+", "_", part.name.lower()) for part in parts]
        owners = [max((stem for stem in stems if name.startswith(stem)), key=len, default="") for name in rows.columns]
        if [owners.count(stem) for stem in stems] != sizes:
            raise UserError(f"{rows.path} needs columns whose headings begin as the observation's parts do: {layout}.")
        pieces = [flat[:, np.array(owners) == stem] for stem in stems]
    elif flat.shape[1] == sum(sizes):
        pieces = np.split(flat, np.cumsum(sizes)[:-1], axis=1)
        remarks.append(f"Each observation is read as: {layout}.")
    elif flat.shape[1] == sum(one_hot_sizes):
        pieces = list(map(_from_one_hot, parts, np.split(flat, np.cumsum(one_hot_sizes)[:-1], axis=1)))
    else:
        raise UserError(f"{rows.path} has {flat.shape[1]} numbers an observation. The environment needs: {layout}.")
    whole: dict[Any, Any] = {}
    for part, piece in zip(parts, pieces, strict=True):
        branch = whole
        for key in part.path[:-1]:
            branch = branch.setdefault(key, {})
        branch[part.path[-1]] = piece.reshape(len(flat), *part.shape)
    return whole


def _from_one_hot(part: Spaces, numbers: np.ndarray) -> np.ndarray:
    """Undoes `gymnasium.spaces.flatten`."""
    if not part.sizes:
        return numbers
    return np.stack([code.argmax(1) for code in np.split(numbers, np.cumsum(part.sizes)[:-1], axis=1)], 1) + part.starts


def _select(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, dict):
        return {key: _select(part, rows) for key, part in values.items()}
    return tuple(_select(part, rows) for part in values) if isinstance(values, tuple) else np.asarray(values)[rows]

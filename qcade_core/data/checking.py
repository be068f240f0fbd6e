"""From a file's rows to a `Dataset`: each value is checked against the spaces, and a fault is named with its row."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qcade_core.action_masks import MASK_NAMES, flat_mask
from qcade_core.columns import NameIndex
from qcade_core.data.dataset import Dataset
from qcade_core.data.rows import Rows
from qcade_core.errors import UserError, did_you_mean
from qcade_core.parts import split_into_parts
from qcade_core.spaces import Misfit, Spaces, width
from qcade_core.tables.names import as_name


def make_dataset(rows: Rows, spaces: Spaces, state_names: Sequence[Any], action_names: Sequence[Any]) -> Dataset:
    """The names are those of the states and actions in order, where they have any."""
    rows.refuse(~np.isfinite(rows.rewards), lambda row: f"the reward is {rows.rewards[row]}. Give a finite number.")
    remarks = list(rows.remarks)
    frames = _frames(rows, spaces, state_names, remarks)
    actions = _actions(rows, spaces, action_names)
    masks = _action_masks(rows, spaces, frames, actions)
    arrays = frames, actions, rows.rewards.astype(float), rows.has_action, rows.terminated, rows.is_final, masks
    return Dataset(rows.path, spaces, *arrays, rows.has_rewards, rows.has_gaps, tuple(remarks))


def _frames(rows: Rows, spaces: Spaces, names: Sequence[Any], remarks: list[str]) -> np.ndarray:
    values, frame = rows.observations, spaces.unstacked()
    if isinstance(values, np.ndarray):
        if spaces.frames > 1 and values.shape[1:] == spaces.shape:
            values = _newest_frames(rows)
        if values.dtype == frame.dtype == np.uint8 and values.shape[1:] == frame.shape:
            return values  # all bytes are valid, and a copy might not fit in memory
        if frame.parts:
            values = split_into_parts(values, frame, rows.headings, str(rows.path), remarks.append)
    # Nothing is learned from what follows an ending, and it may be anything, so the row before stands in.
    source = np.arange(len(rows.actions)) - (np.roll(rows.terminated, 1) & ~rows.has_action)
    if isinstance(values, np.ndarray) and not frame.parts:
        if values[0].size != math.prod(frame.shape):
            found = f"the columns {', '.join(rows.headings)}" if rows.columns else f"shape {values.shape[1:]}"
            raise UserError(
                f"{rows.path} has observations of {found}, and the environment's have shape {frame.shape}. "
                "Log just what the environment gives, or leave out --env."
            )
        if _holds_names(rows, rows.state_names, names):
            return _positions(rows, values[source], rows.state_names, names, "state") + (frame.starts or (0,))[0]
        if rows.state_names:
            values = np.array(rows.state_names)[values]
        elif rows.columns and frame.kind == "vector":  # a table's cells have been checked, and NaN marks a blank
            return values.take(source, axis=0).astype(frame.dtype, copy=False).reshape(-1, *frame.shape)
    unnamed = dataclasses.replace(frame, state_names=())
    return _checked(rows, lambda some: unnamed.encode(_select(values, source[some]), (len(source[some]),)))


def _actions(rows: Rows, spaces: Spaces, names: Sequence[Any]) -> np.ndarray:
    # A row without an action borrows the one before it.
    values = rows.actions[np.maximum.accumulate(np.arange(len(rows.actions)) * rows.has_action)]
    if _holds_names(rows, rows.action_names, names):
        return _positions(rows, values, rows.action_names, names, "action")
    if rows.action_names:
        values = np.array(rows.action_names)[values]
    if spaces.action_sizes and values[0].size == 1 and not rows.spaces:  # the combinations' numbers
        spaces = Spaces(spaces.kind, spaces.shape, spaces.dtype, spaces.actions)
    return _checked(rows, lambda some: spaces.action_index(values[some], (len(values[some]),)))


def _action_masks(rows: Rows, spaces: Spaces, frames: np.ndarray, actions: np.ndarray) -> np.ndarray | None:
    given = rows.action_masks
    for part in (part for part in spaces.parts if given is None and part.path[-1] in MASK_NAMES):
        start = sum(width(other, spaces.dtype) for other in spaces.parts[: spaces.parts.index(part)])
        given = frames[:, start : start + width(part, spaces.dtype)].copy()
        given = given.view(part.dtype) if spaces.dtype == "uint8" else given
    if given is None:
        return None
    masks = given.reshape(len(actions), -1) != 0
    if masks.shape[1] != spaces.actions:  # it may cover each choice of a MultiDiscrete by itself
        kinds, which = np.unique(masks, axis=0, return_inverse=True)
        try:
            masks = np.array([flat_mask(spaces, kind) for kind in kinds])[which]
        except Misfit as misfit:
            raise UserError(f"{rows.path}: {misfit}") from None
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


def _holds_names(rows: Rows, logged: Sequence[Any], names: Sequence[Any]) -> bool:
    """Numbers are names too, where all the names are numbers: a model's states may be called 1, 2 and 3."""
    if logged and isinstance(logged[0], str):
        return True
    are_numbers = all(as_name(name).lstrip("-").replace(".", "").isdigit() for name in names)
    return bool(names) and not rows.spaces and are_numbers


def _positions(rows: Rows, values: np.ndarray, logged: Sequence[Any], names: Sequence[Any], kind: str) -> np.ndarray:
    """Each row's position among `names`. `values` are positions in `logged`, or numbers where that is empty."""
    if not logged:
        numbers, values = np.unique(values.ravel(), return_inverse=True)
        logged = numbers.tolist()
    found = map(NameIndex(names).find, logged)
    positions = np.array([-1 if position is None else position for position in found])[values]

    def fault(row: int) -> str:
        name = as_name(logged[values[row]])
        cure = did_you_mean(name, map(str, names[:1000])) or " Name the environment that the log came from."
        return f"there is no {kind} {name[:60]!r} to match.{cure}"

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


def _select(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, dict):
        return {key: _select(part, rows) for key, part in values.items()}
    return tuple(_select(part, rows) for part in values) if isinstance(values, tuple) else np.asarray(values)[rows]

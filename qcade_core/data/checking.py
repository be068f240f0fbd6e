"""Checks a `RawLog` against the observation and action spaces, and builds the `Dataset`. Errors name the row."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qcade_core.action_masks import MASK_NAMES, flat_mask
from qcade_core.action_space import ActionSpace
from qcade_core.columns import NameIndex
from qcade_core.data.dataset import Dataset
from qcade_core.data.raw_log import RawLog
from qcade_core.errors import SpaceError, UserError, did_you_mean
from qcade_core.observation_space import ObservationSpace, width
from qcade_core.parts import split_into_parts
from qcade_core.spaces import Spaces
from qcade_core.tables.names import as_name


def make_dataset(raw: RawLog, spaces: Spaces, state_names: Sequence[Any], action_names: Sequence[Any]) -> Dataset:
    """Checks a raw log and encodes it as a `Dataset`.

    `state_names` and `action_names` list the names in the order in which to number them, and may be empty.
    """
    raw.refuse(~np.isfinite(raw.rewards), lambda row: f"the reward is {raw.rewards[row]}. Give a finite number.")
    remarks = list(raw.remarks)
    frames = _frames(raw, spaces.observation, state_names, remarks)
    actions = _actions(raw, spaces, action_names)
    masks = _action_masks(raw, spaces, frames, actions)
    arrays = frames, actions, raw.rewards.astype(float), raw.has_action, raw.terminated, raw.is_final, masks
    return Dataset(raw.path, spaces, *arrays, raw.has_rewards, raw.has_gaps, tuple(remarks))


def _frames(raw: RawLog, space: ObservationSpace, names: Sequence[Any], remarks: list[str]) -> np.ndarray:
    values, frame = raw.observations, space.unstacked()
    if isinstance(values, np.ndarray):
        if space.frames > 1 and values.shape[1:] == space.shape:
            values = _newest_frames(raw)
        if values.dtype == frame.dtype == np.uint8 and values.shape[1:] == frame.shape:
            return values  # all bytes are valid, and a copy might not fit in memory
        if frame.parts:
            values = split_into_parts(values, frame, raw.headings, str(raw.path), remarks.append)
    # The observation after an ending is never used and may be invalid, so it is replaced by the one before it.
    source = np.arange(len(raw.actions)) - (np.roll(raw.terminated, 1) & ~raw.has_action)
    if isinstance(values, np.ndarray) and not frame.parts:
        if values[0].size != math.prod(frame.shape):
            found = f"the columns {', '.join(raw.headings)}" if raw.columns else f"shape {values.shape[1:]}"
            raise UserError(
                f"{raw.path} has observations of {found}, and the environment's have shape {frame.shape}. "
                "Log just what the environment gives, or leave out --env."
            )
        if _holds_names(raw, raw.state_names, names):
            return _positions(raw, values[source], raw.state_names, names, "state") + (frame.starts or (0,))[0]
        if raw.state_names:
            values = np.array(raw.state_names)[values]
        elif raw.columns and frame.kind == "vector":  # a table's cells have been checked, and NaN marks a blank
            return values.take(source, axis=0).astype(frame.dtype, copy=False).reshape(-1, *frame.shape)
    unnamed = dataclasses.replace(frame, state_names=())
    return _checked(raw, lambda some: unnamed.encode(_select(values, source[some]), (len(source[some]),)))


def _actions(raw: RawLog, spaces: Spaces, names: Sequence[Any]) -> np.ndarray:
    # A row without an action borrows the one before it.
    values = raw.actions[np.maximum.accumulate(np.arange(len(raw.actions)) * raw.has_action)]
    if _holds_names(raw, raw.action_names, names):
        return _positions(raw, values, raw.action_names, names, "action")
    if raw.action_names:
        values = np.array(raw.action_names)[values]
    if spaces.action.sizes and values[0].size == 1 and not raw.spaces:  # each combined action is logged as one number
        spaces = Spaces(spaces.observation, ActionSpace(spaces.action.count))
    return _checked(raw, lambda some: spaces.action.encode(values[some], (len(values[some]),)))


def _action_masks(raw: RawLog, spaces: Spaces, frames: np.ndarray, actions: np.ndarray) -> np.ndarray | None:
    given = raw.action_masks
    for part in (part for part in spaces.observation.parts if given is None and part.path[-1] in MASK_NAMES):
        start = sum(
            width(other, spaces.observation.dtype)
            for other in spaces.observation.parts[: spaces.observation.parts.index(part)]
        )
        given = frames[:, start : start + width(part, spaces.observation.dtype)].copy()
        given = given.view(part.dtype) if spaces.observation.dtype == "uint8" else given
    if given is None:
        return None
    masks = given.reshape(len(actions), -1) != 0
    if masks.shape[1] != spaces.action.count:  # it may cover each choice of a MultiDiscrete by itself
        kinds, which = np.unique(masks, axis=0, return_inverse=True)
        try:
            masks = np.array([flat_mask(spaces, kind) for kind in kinds])[which]
        except SpaceError as error:
            raise UserError(f"{raw.path}: {error}") from None
    forbidden = raw.has_action & ~masks[np.arange(len(actions)), actions]
    raw.refuse(forbidden, lambda row: f"the mask forbids the action {raw.actions[row]}. Mark legal actions with 1.")
    return masks | ~masks.any(1, keepdims=True)  # nothing is legal in a terminal state, and max needs something


def _checked(raw: RawLog, convert: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Returns `convert` applied to all rows. If that fails, finds the first bad row by bisection and names it."""

    def fault(some: slice) -> str:
        try:
            convert(some)
        except SpaceError as error:
            return str(error)
        return ""

    try:
        return convert(slice(None))
    except SpaceError:
        row = bisect.bisect_left(range(len(raw.actions)), True, key=lambda last: bool(fault(slice(last + 1))))
        raise UserError(f"{raw.path}, {raw.place(row)}: {fault(slice(row, row + 1))} Mend the log.") from None


def _holds_names(raw: RawLog, logged: Sequence[Any], names: Sequence[Any]) -> bool:
    """Returns whether the logged states or actions are to be looked up in `names`, and not used as they are.

    Logged numbers are looked up too if all of `names` are numbers, since a model's states may be called 1, 2 and 3.
    """
    if logged and isinstance(logged[0], str):
        return True
    are_numbers = all(as_name(name).lstrip("-").replace(".", "").isdigit() for name in names)
    return bool(names) and not raw.spaces and are_numbers


def _positions(raw: RawLog, values: np.ndarray, logged: Sequence[Any], names: Sequence[Any], kind: str) -> np.ndarray:
    """Returns the position in `names` of each row's state or action, and refuses a name that is not there.

    `values` holds each row's position in `logged`, or the logged numbers themselves if `logged` is empty.
    """
    if not logged:
        numbers, values = np.unique(values.ravel(), return_inverse=True)
        logged = numbers.tolist()
    found = map(NameIndex(names).find, logged)
    positions = np.array([-1 if position is None else position for position in found])[values]

    def fault(row: int) -> str:
        name = as_name(logged[values[row]])
        cure = did_you_mean(name, map(str, names[:1000])) or " Name the environment that the log came from."
        return f"there is no {kind} {name[:60]!r} to match.{cure}"

    raw.refuse(positions < 0, fault)
    return positions


def _newest_frames(raw: RawLog) -> np.ndarray:
    stacks = raw.observations
    follows = np.flatnonzero(~raw.is_final & ~raw.terminated)
    wrong = np.zeros(len(stacks), bool)
    for some in np.array_split(follows, 1 + stacks.nbytes // 2**26):
        wrong[some + 1] = (stacks[some, 1:] != stacks[some + 1, :-1]).any(axis=tuple(range(1, stacks.ndim)))
    raw.refuse(wrong, lambda _: "its older frames are not those of the step before. Log steps in order.")
    return np.ascontiguousarray(stacks[:, -1])


def _select(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, dict):
        return {key: _select(part, rows) for key, part in values.items()}
    return tuple(_select(part, rows) for part in values) if isinstance(values, tuple) else np.asarray(values)[rows]

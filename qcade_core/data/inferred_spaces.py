"""Infers the observation and action spaces from a log, for runs that have no environment."""

import dataclasses
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from qcade_core.action_space import MOST_ACTIONS
from qcade_core.columns import Column
from qcade_core.data.raw_log import RawLog
from qcade_core.errors import UserError
from qcade_core.gym_spaces import read_spaces
from qcade_core.observation_space import ObservationSpace
from qcade_core.spaces import Spaces

MOST_NAMED_STATES = 100_000
MOST_GAPS = 50  # unused state numbers; with many more, the numbers are treated as names
MOST_LEVELS, MOST_LEVELS_IN_ALL, ROWS_FOR_A_LEVEL, ROWS_SAMPLED = 128, 512, 50, 200_000
_FIXED_CHOICES = "Actions are a fixed set of choices"


def infer_spaces(raw: RawLog, layout: str, for_table: bool) -> Spaces:
    """Returns the spaces of the log's actions and of one unstacked observation.

    With `for_table`, columns of whole numbers are discrete, so that a Q-table can hold them.
    """
    if raw.spaces:
        return read_spaces(*raw.spaces, layout)
    seen, state_names = _observation_space(raw, for_table)
    action, action_names = _action_space(raw)
    described = read_spaces(seen, action, layout)
    return described.with_observation(state_names=state_names).with_action(names=action_names)


def with_levels(columns: tuple[Column, ...], raw: RawLog, frame: ObservationSpace) -> tuple[Column, ...]:
    """Returns the columns, with `levels` filled in for each number that takes only a few, frequent values.

    The network gets an extra input for each level.
    """
    values, width = raw.observations, math.prod(frame.shape)
    if not isinstance(values, np.ndarray) or values[0].size != width or width > MOST_LEVELS_IN_ALL:
        return columns
    acting = np.flatnonzero(raw.has_action)
    sample = values[acting[:: 1 + len(acting) // ROWS_SAMPLED]].reshape(-1, width).astype(np.float32)
    described, room = [], MOST_LEVELS_IN_ALL
    for column, cells in zip(columns or [Column()] * width, sample.T, strict=True):
        levels = np.unique(cells[np.isfinite(cells)])
        fits = not column.categories and 2 < len(levels) <= min(MOST_LEVELS, len(cells) // ROWS_FOR_A_LEVEL, room)
        described.append(dataclasses.replace(column, levels=tuple(levels.tolist())) if fits else column)
        room -= len(levels) * fits
    return tuple(described) if any(not column.is_plain for column in described) else ()


def _observation_space(raw: RawLog, for_table: bool) -> tuple[spaces.Space, tuple[Any, ...]]:
    values = raw.observations
    if values.ndim == 1 and _are_whole(values):
        kinds = raw.state_names or tuple(np.unique(values).astype(np.int64).tolist())
        if isinstance(kinds[0], int):
            first = 0 if 0 <= kinds[0] <= MOST_GAPS else kinds[0]
            count = kinds[-1] + 1 - first
            if count <= len(kinds) + max(len(kinds), 2 * MOST_GAPS):
                return spaces.Discrete(count, start=first), ()
        if len(kinds) > MOST_NAMED_STATES:
            raise UserError(f"{raw.path} names over {MOST_NAMED_STATES:,} states. Describe them in columns of numbers.")
        return spaces.Discrete(len(kinds)), kinds
    if for_table and _are_whole(values):
        low, high = values.min(0).astype(np.int64), values.max(0).astype(np.int64)
        return spaces.MultiDiscrete(high - low + 1, start=low), ()
    if values.dtype == np.uint8:
        return spaces.Box(0, 255, values.shape[1:], np.uint8), ()
    return spaces.Box(-np.inf, np.inf, values.shape[1:] or (1,)), ()


def _action_space(raw: RawLog) -> tuple[spaces.Space, tuple[Any, ...]]:
    if raw.action_names:
        return _named_action_space(raw)
    values = raw.actions
    wrong = ~np.isfinite(values) | (values.astype(float) % 1 != 0) | (values < 0)
    raw.refuse(wrong, lambda row: f"the action is {values[row]}. {_FIXED_CHOICES}: number them from 0.")
    raw.refuse(values >= MOST_ACTIONS, lambda row: f"the action is {values[row]}. Number them below {MOST_ACTIONS:,}.")
    sizes = values.max(0).astype(np.int64) + 1
    return spaces.Discrete(sizes.item()) if sizes.size == 1 else spaces.MultiDiscrete(sizes), ()


def _named_action_space(raw: RawLog) -> tuple[spaces.Space, tuple[Any, ...]]:
    kinds = raw.action_names
    if len(kinds) > MOST_ACTIONS:
        raise UserError(f"{raw.path} has over {MOST_ACTIONS:,} different actions. Group them into fewer choices.")
    if isinstance(kinds[0], float):  # a price may be an action, if it was tried twice
        tries = np.bincount(raw.actions[raw.has_action], minlength=len(kinds))
        is_stray = ((tries == 1) & (np.array(kinds) % 1 != 0))[raw.actions] & raw.has_action
        raw.refuse(is_stray, lambda row: f"the action is {kinds[raw.actions[row]]}. {_FIXED_CHOICES}: round them.")
    if type(kinds[0]) is int and kinds[-1] - kinds[0] < 2 * len(kinds):  # whole numbers with few gaps
        return spaces.Discrete(kinds[-1] + 1 - kinds[0], start=kinds[0]), ()
    return spaces.Discrete(len(kinds)), kinds


def _are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or bool((np.abs(values) < 2**53).all() and (values % 1 == 0).all())

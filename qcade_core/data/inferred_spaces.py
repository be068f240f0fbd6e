"""The observations and actions that a log implies, where no environment says."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from qcade_core.data.rows import Rows
from qcade_core.errors import UserError
from qcade_core.gym_spaces import read_spaces
from qcade_core.spaces import MOST_ACTIONS, Spaces

MOST_NAMED_STATES = 100_000
MOST_GAPS = 50  # among numbered states, or else as many as there are states; with more, the numbers are names


def infer_spaces(rows: Rows, layout: str, for_table: bool) -> Spaces:
    """Of one frame. `for_table` reads columns of whole numbers as discrete."""
    if rows.spaces:
        return read_spaces(*rows.spaces, layout)
    seen, state_names = _observation_space(rows, for_table)
    action, action_names = _action_space(rows)
    described = read_spaces(seen, action, layout)
    return dataclasses.replace(described, state_names=state_names, action_names=action_names)


def _observation_space(rows: Rows, for_table: bool) -> tuple[spaces.Space, tuple[Any, ...]]:
    values = rows.observations
    if values.ndim == 1 and (values.dtype.kind == "U" or _are_whole(values)):
        kinds = _distinct(values)
        if values.dtype.kind != "U":
            first = 0 if 0 <= kinds[0] <= MOST_GAPS else kinds[0]
            if (count := kinds[-1] + 1 - first) <= len(kinds) + max(len(kinds), 2 * MOST_GAPS):
                return spaces.Discrete(count, start=first), ()
        if len(kinds) > MOST_NAMED_STATES:
            raise UserError(
                f"{rows.path} names over {MOST_NAMED_STATES:,} states. Describe them in columns of numbers."
            )
        return spaces.Discrete(len(kinds)), kinds
    if for_table and _are_whole(values):
        low, high = values.min(0).astype(np.int64), values.max(0).astype(np.int64)
        return spaces.MultiDiscrete(high - low + 1, start=low), ()
    if values.dtype == np.uint8:
        return spaces.Box(0, 255, values.shape[1:], np.uint8), ()
    return spaces.Box(-np.inf, np.inf, values.shape[1:] or (1,)), ()


def _action_space(rows: Rows) -> tuple[spaces.Space, tuple[Any, ...]]:
    values = rows.actions
    if values.dtype.kind != "U":
        wrong = ~np.isfinite(values) | (values.astype(float) % 1 != 0)
        if rows.is_spreadsheet:  # a price may be an action, if it was tried twice
            _, kind, counts = np.unique(values[rows.has_action], return_inverse=True, return_counts=True)
            wrong[rows.has_action] &= counts[kind] == 1
        else:
            wrong |= values < 0
        cure = "Actions are a fixed set of choices: number them from 0."
        rows.refuse(
            wrong & rows.has_action.reshape(-1, *[1] * (values.ndim - 1)),
            lambda row: f"the action is {values[row]}. {cure}",
        )
    if not rows.is_spreadsheet:  # its actions count from 0
        rows.refuse(
            values >= MOST_ACTIONS, lambda row: f"the action is {values[row]}. Number them below {MOST_ACTIONS:,}."
        )
        sizes = values.max(0).astype(np.int64) + 1
        return spaces.Discrete(sizes.item()) if sizes.size == 1 else spaces.MultiDiscrete(sizes), ()
    kinds = _distinct(values)
    if len(kinds) > MOST_ACTIONS:
        raise UserError(f"{rows.path} has over {MOST_ACTIONS:,} different actions. Group them into fewer choices.")
    if all(isinstance(kind, int) for kind in kinds) and (count := kinds[-1] + 1 - kinds[0]) <= 2 * len(kinds):
        return spaces.Discrete(count, start=kinds[0]), ()
    return spaces.Discrete(len(kinds)), kinds


def _are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or bool((np.abs(values) < 2**53).all() and (values % 1 == 0).all())


def _distinct(values: np.ndarray) -> tuple[Any, ...]:
    """Sorted, as plain values."""
    kinds = np.unique(values)
    return tuple((kinds.astype(np.int64) if kinds.dtype.kind != "U" and _are_whole(kinds) else kinds).tolist())

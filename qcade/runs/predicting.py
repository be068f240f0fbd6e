"""Implements `policy.predict` and `qcade predict`, which choose an action for each of many rows or observations."""

import contextlib
import dataclasses
import math
import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qcade_core.columns import Column
from qcade_core.errors import SpaceError, UserError
from qcade_core.named_inputs import encode_numbers, table_numbers
from qcade_core.observation_space import ObservationSpace
from qcade_core.policy import masked_argmax
from qcade_core.spaces import Spaces
from qcade_core.tables.names import heading_key

if TYPE_CHECKING:
    from qcade.runs.loading import TrainedPolicy
    from qcade_core.tables.table import DataTable

NUMBERS_AT_A_TIME, ROWS_AT_A_TIME = 2**22, 4_096  # few enough for a network's layers to stay in the cache
MANY_ROWS = "policy.predict takes a table, or a sequence of observations. For just one, use policy.act."


class Decisions(NamedTuple):
    choices: np.ndarray  # [rows], counted from 0
    ranks: np.ndarray  # [rows, A]: Q-values or logits, and −inf for an action that is illegal or was never tried


def predict(policy: "TrainedPolicy", rows: Any) -> np.ndarray:
    if _is_table(rows, policy):
        choices, ranks = decide(policy, read_inputs(policy, rows))
    else:
        choices, ranks = _decide(policy, _encoded(policy, rows))
    if guesses := np.isinf(ranks.max(1)).sum():
        text = f"In {guesses:,} of the rows, the log tried no legal action in that state, so the actions are guesses."
        warnings.warn(text, stacklevel=3)
    return action_labels(policy.spaces)[choices]


def read_inputs(policy: "TrainedPolicy", source: Any) -> "DataTable":
    """Reads the table to decide on. A file is read whole, and a table in memory keeps only the policy's columns."""
    import pandas as pd  # it takes a while to import

    from qcade_core.tables.reading import read_table

    headings = _with_headings(policy.spaces.observation).headings
    if isinstance(source, str | os.PathLike):
        return read_table(source, headings)
    try:
        frame = source.to_pandas() if hasattr(source, "to_pandas") else pd.DataFrame(source)
    except ValueError:
        raise UserError(MANY_ROWS) from None
    if isinstance(source, pd.Series) and len(headings) > 1:
        raise UserError(MANY_ROWS)
    if frame.shape == (0, 0):
        frame = pd.DataFrame(columns=headings)
    elif isinstance(frame.columns, pd.RangeIndex):  # without labels, as in an array
        if frame.shape[1] != len(headings):
            raise UserError(f"Each row needs {len(headings)} values: {', '.join(headings)}. {MANY_ROWS}")
        frame = frame.set_axis(headings, axis=1)
    keys = set(map(heading_key, headings))
    wanted = [heading_key(heading) in keys for heading in frame.columns]
    if sum(wanted) >= len(headings):
        frame = frame.loc[:, wanted]
    return read_table(frame, headings)


def decide(policy: "TrainedPolicy", table: "DataTable") -> Decisions:
    spaces = _with_headings(policy.spaces.observation)
    numbers = table_numbers(spaces, table)
    for place, (column, start, size) in enumerate(zip(spaces.columns, spaces.starts, spaces.sizes, strict=False)):
        cells = numbers[:, place]
        outside = (cells < start) | (cells >= start + size) | (cells % 1 != 0)
        if outside.any() and not spaces.parts:
            row = int(outside.argmax())
            known = f"the policy knows only whole numbers from {start} to {start + size - 1}"
            cure = "Mend the row, or leave it out."
            raise table.error_at(row, f"the {column.name} is {cells[row]:g}, and {known}. {cure}")
    observations = encode_numbers(spaces, numbers) if len(table) else np.zeros((0, *spaces.shape), spaces.dtype)
    return _decide(policy, observations)


def action_labels(spaces: Spaces) -> np.ndarray:
    """Returns each action's name in the log. In a table, a combined (MultiDiscrete) action is one number."""
    if spaces.action.sizes and spaces.headings:
        return np.arange(spaces.action.count)
    return np.array(spaces.action.labels or [spaces.action.decode(index) for index in range(spaces.action.count)])


def _decide(policy: "TrainedPolicy", observations: np.ndarray) -> Decisions:
    """Returns the actions that `policy.act` would take for many encoded observations, and every action's value."""
    spaces, masks = policy.spaces, policy.masks_for(observations)
    at_a_time = min(ROWS_AT_A_TIME, max(1, NUMBERS_AT_A_TIME // math.prod(spaces.observation.shape)))
    ranks = np.empty((len(observations), spaces.action.count))
    for start in range(0, len(observations), at_a_time):
        ranks[start : start + at_a_time] = policy.ranking.q_batch(observations[start : start + at_a_time])
    if np.isnan(ranks).any():
        row = np.isnan(ranks).any(1).argmax()
        raise UserError(f"The values for row {row} are NaN, so no action is best. Look for a huge number in it.")
    choices = masked_argmax(ranks, masks)
    ranks = ranks if masks is None else np.where(masks, ranks, -np.inf)
    if policy.draws:
        choices = (ranks + np.random.default_rng().gumbel(size=ranks.shape)).argmax(1)  # a draw from their softmax
    return Decisions(choices, ranks)


def _is_table(rows: Any, policy: "TrainedPolicy") -> bool:
    spaces = policy.spaces
    if isinstance(rows, str | os.PathLike | Mapping) or hasattr(rows, "to_pandas") or hasattr(rows, "iloc"):
        return True
    return bool(spaces.headings) and spaces.observation.frames == 1 and not policy.config.env


def _encoded(policy: "TrainedPolicy", rows: Any) -> np.ndarray:
    spaces = policy.spaces
    if not np.iterable(rows):
        raise UserError(MANY_ROWS)
    if isinstance(rows, np.ndarray) and not (
        spaces.observation.parts or any(column.categories for column in spaces.observation.columns)
    ):
        with contextlib.suppress(SpaceError):  # encoding row by row, below, gives a clearer error
            return spaces.observation.encode(rows, rows.shape[:1])
        if rows.shape == spaces.observation.shape:
            raise UserError(MANY_ROWS)
    return np.array([policy.encode(row) for row in rows], spaces.observation.dtype).reshape(
        -1, *spaces.observation.shape
    )


def _with_headings(space: ObservationSpace) -> ObservationSpace:
    """Returns the spaces with a column name for each input, so that a table's columns can be matched to them.

    A policy from an environment takes the names from a `Dict`'s keys, or has one column called `state`.
    """
    if space.frames > 1:
        raise UserError(
            f"This policy looks at {space.frames} steps at once, so it cannot decide for one row of a table. "
            "Give policy.predict an array of such stacks."
        )
    if space.headings:
        return space
    if not space.shape:
        return dataclasses.replace(space, columns=(Column("state"),))
    if not space.parts or space.images or not isinstance(space.parts[0].path[0], str):
        raise UserError(
            "This policy has no names for its inputs, so it cannot match a table's columns. Give policy.predict an "
            "array with the observations' numbers in order, or train on a table with --data."
        )
    sizes = {part.name: math.prod(part.shape) for part in space.parts}
    names = [name if size == 1 else f"{name}_{place}" for name, size in sizes.items() for place in range(size)]
    return dataclasses.replace(space, columns=tuple(map(Column, names)))

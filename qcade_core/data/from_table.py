"""Reads a log that is a table, with a row for each step."""

import dataclasses
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qcade_core.columns import Column
from qcade_core.config import DataSettings
from qcade_core.data import features
from qcade_core.data.episodes import Ordered, order_rows
from qcade_core.data.roles import Roles, find_roles, likely_headings, refuse_unnamed_next_values
from qcade_core.data.rows import Rows
from qcade_core.errors import UserError
from qcade_core.tables.names import heading_key
from qcade_core.tables.reading import read_table
from qcade_core.tables.table import Table

_PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")  # 02134 and 1,1 are names


class _Observations(NamedTuple):
    now: np.ndarray  # [rows, features], or [rows] for a state
    later: np.ndarray | None
    columns: tuple[Column, ...]
    state_names: tuple[Any, ...] = ()


def read_table_log(source: Any, settings: DataSettings, needs_rewards: bool) -> Rows:
    """`source` is a file's path or a DataFrame."""
    table = read_table(source, likely_headings(settings.columns, settings.features))
    roles = find_roles(table, settings.columns, settings.features, needs_rewards)
    if not len(table):
        raise UserError(f"{table.source} has no rows under its header. Add some.")
    named = [roles[role] for role in ("state", "next_state", "action", "episode") if role in roles]
    table, remarks = dataclasses.replace(table, name_columns=named), list[str]()
    inputs = _input_columns(table, roles, settings, remarks)
    next_headings = [pair[1] for pair in inputs if len(pair) > 1]
    ordered = order_rows(table, roles, settings, bool(next_headings), remarks)
    if "state" not in roles and not settings.features:
        _refuse_unnamed_ids(table, inputs, ordered)
    seen = _read_state(table, inputs[0]) if "state" in roles else _read_features(table, inputs)
    action_names, (actions,) = _names_or_numbers(table, [roles["action"]])
    remarks += _lookalikes(action_names) + _lookalikes(seen.state_names)

    acts, rewards = actions >= 0, _rewards(table, roles)
    unpaid = np.flatnonzero(np.isnan(rewards) & acts)
    if needs_rewards and len(unpaid):
        raise table.fault(unpaid[0], "the reward is missing. Type 0 if the step paid nothing.")
    order, terminated, stops = _without_closing_rows(table, ordered, acts[ordered.order], keep_cut=not next_headings)
    if next_headings:
        is_blank = np.logical_and.reduce([table.is_blank(heading) for heading in next_headings])
        for row in order[is_blank[order] & ~terminated][:1]:
            raise table.fault(row, "the next state is empty, and the episode has not ended. Fill it in, or set done.")
    rows = Rows.from_steps(
        Path(table.source),
        lambda step: table.place(order[step]),
        seen.now[order],
        actions[order],
        np.nan_to_num(rewards[order]),
        terminated,
        stops,
        None if seen.later is None else seen.later[order],
        remarks=tuple(remarks),
    )
    return dataclasses.replace(
        rows,
        has_action=rows.has_action & (rows.actions >= 0),
        has_rewards=not len(unpaid),
        columns=seen.columns,
        state_names=seen.state_names,
        action_names=action_names,
        inputs=lambda: _as_typed(
            table, inputs, seen, order[rows.steps], ~rows.has_action & ~np.roll(rows.terminated, 1)
        ),
    )


def _as_typed(
    table: Table, inputs: list[list[str]], seen: _Observations, rows: np.ndarray, is_next: np.ndarray
) -> pd.DataFrame:
    """These rows' inputs, or their next values, as pandas would give them: numbers, words, and True and False."""
    columns = {}
    for headings, column in zip(inputs, seen.columns, strict=True):
        is_words = bool(column.categories) or any(isinstance(name, str) for name in seen.state_names[:1])
        now, *later = (_typed(table, heading, is_words).iloc[rows].reset_index(drop=True) for heading in headings)
        cells = now.mask(is_next, later[0]) if later else now
        is_whole = table.is_text(column.name) and not is_words and (cells % 1 == 0).all()
        columns[column.name] = cells.astype(np.int64) if is_whole else cells
    return pd.DataFrame(columns)


def _typed(table: Table, heading: str, is_words: bool) -> pd.Series:
    cells = table.frame[heading]
    if not table.is_text(heading):
        return cells
    if not is_words:
        return pd.Series(table.numbers(heading, may_be_missing=True))
    truths = cells.str.lower().map({"true": True, "false": False})
    return truths if (truths.notna() | (cells == "")).all() else cells.mask(cells == "")


def _input_columns(table: Table, roles: Roles, settings: DataSettings, remarks: list[str]) -> list[list[str]]:
    """For each input, its heading and that of its next value, if the table has one."""
    others = [heading for heading in table.headings if heading not in roles.values()]
    if settings.features:
        chosen = list(dict.fromkeys(map(table.require, settings.features)))
    else:
        reasons = {heading: features.why_left_out(table, heading) for heading in others}
        chosen = [heading for heading, reason in reasons.items() if not reason]
        if "state" in roles:
            reasons |= dict.fromkeys(chosen, "the state is the observation")
        if left_out := [f"{heading} ({reason})" for heading, reason in reasons.items() if reason]:
            remarks.append(f"These columns are not inputs: {', '.join(left_out)}. --features lists the inputs.")
    if "state" in roles:
        _refuse_doubtful_state(table, roles, settings, chosen)
        return [[roles[role] for role in ("state", "next_state") if role in roles]]

    by_key = {heading_key(heading): heading for heading in others}
    later = {heading: by_key.get(f"next{heading_key(heading)}") for heading in chosen}
    if settings.features:  # a listed column is an input, whatever it is called
        later = {now: None if heading in chosen else heading for now, heading in later.items()}
    else:
        later = {now: heading for now, heading in later.items() if now not in later.values()}
        refuse_unnamed_next_values(table, list(later))
    if not later:
        raise UserError(f"{table.source} has no column for a policy to go by. Name some with --features.")
    if not any(later.values()):
        return [[now] for now in later]
    for now in (now for now, heading in later.items() if not heading):
        given = next(filter(None, later.values()))
        raise UserError(
            f"{table.source} has {given}, but no next_{now}. Give every input a next value, or list the inputs with "
            "--features."
        )
    return [[now, heading or ""] for now, heading in later.items()]


def _refuse_doubtful_state(table: Table, roles: Roles, settings: DataSettings, others: list[str]) -> None:
    """A column called state may be the whole observation, or one feature among others, such as a part of the US."""
    if "next_state" in roles:
        return
    refuse_unnamed_next_values(table, others)
    if others and "state" not in settings.columns:
        raise UserError(
            f"{table.source} has {others[0]} beside {roles['state']}. If {roles['state']} is all that the policy "
            f"should see, add --columns state={roles['state']}. If not, list its inputs with --features."
        )


def _refuse_unnamed_ids(table: Table, inputs: list[list[str]], ordered: Ordered) -> None:
    episodes = np.empty(len(table), int)
    episodes[ordered.order] = np.cumsum(ordered.stops) - ordered.stops
    first_rows = ordered.order[np.roll(ordered.stops, 1)]
    for heading, *_ in inputs:
        features.refuse_unnamed_ids(table, heading, first_rows, episodes)


def _read_features(table: Table, inputs: list[list[str]]) -> _Observations:
    values, columns = np.empty((len(inputs[0]), len(table), len(inputs)), np.float32), []
    for place, headings in enumerate(inputs):
        column, values[:, :, place] = features.read_feature(table, headings)
        columns.append(column)
    return _Observations(values[0], values[1] if len(values) > 1 else None, tuple(columns))


def _read_state(table: Table, headings: list[str]) -> _Observations:
    table.require_filled(headings[0])
    names, (now, *later) = _names_or_numbers(table, headings)
    later = [np.where(codes < 0, now, codes) for codes in later]  # nothing need follow an ending
    if any(isinstance(name, float) for name in names):  # a measurement, not a name
        names, (now, *later) = (), (np.array(names)[codes] for codes in (now, *later))
    return _Observations(now, later[0] if later else None, (Column(headings[0]),), names)


def _names_or_numbers(table: Table, headings: list[str]) -> tuple[tuple[Any, ...], list[np.ndarray]]:
    """The sorted values in these columns, and each column as positions among them. A blank is -1.

    The values are numbers if all are plain numbers, and no two of them, such as 1.1 and 1.10, would then be one.
    """
    names, columns = features.shared_names(table, headings)
    if names[:1] == [""]:
        names, columns = names[1:], [np.maximum(codes - 1, -1) for codes in columns]
    texts = [name.replace(",", ".") for name in names] if table.separator == ";" else names
    if not all(map(_PLAIN_NUMBER.fullmatch, texts)):
        return tuple(names), columns
    numbers, positions = np.unique(np.array(texts, float), return_inverse=True)
    are_whole = (numbers % 1 == 0).all() and (abs(numbers) < 2**53).all()
    if not are_whole and (len(numbers) < len(names) or abs(numbers).max() >= 2**53):
        return tuple(names), columns
    positions = np.append(positions, -1)
    return tuple(numbers.astype(int if are_whole else float).tolist()), [positions[codes] for codes in columns]


def _lookalikes(names: tuple[Any, ...]) -> list[str]:
    """Names that differ only in letter case are kept apart, which the user may not have meant."""
    first: dict[str, str] = {}
    pairs = ((first.setdefault(name.casefold(), name), name) for name in names if isinstance(name, str))
    return [f"{one!r} and {other!r} count as different names." for one, other in pairs if one != other][:1]


def _without_closing_rows(table: Table, ordered: Ordered, acts: np.ndarray, keep_cut: bool) -> Ordered:
    """A row without an action may close an episode, to show its last observation. The step before it then stops.

    With `keep_cut`, the closing row of an episode that was cut off stays, as that step's next observation.
    """
    order, terminated, stops = ordered
    if acts.all():
        return ordered
    closing = np.flatnonzero(~acts)
    follows_ending = np.roll(terminated, 1)[closing]
    follows_step = np.roll(acts, 1)[closing] & (closing > 0)
    for row in closing[~(follows_step & (follows_ending | (stops[closing] & ~np.roll(stops, 1)[closing])))][:1]:
        raise table.fault(order[row], "the action is empty. Fill it in, or delete the row.")
    dropped = closing[follows_ending | terminated[closing] | (not keep_cut)]
    terminated, stops = terminated.copy(), stops.copy()
    terminated[dropped - 1] |= terminated[dropped]
    stops[dropped - 1] = True
    return Ordered(*(np.delete(array, dropped) for array in (order, terminated, stops)))


def _rewards(table: Table, roles: Roles) -> np.ndarray:
    """NaN where there is none."""
    if "cost" in roles:
        return 0 - table.numbers(roles["cost"], may_be_missing=True)
    return table.numbers(roles["reward"], may_be_missing=True) if "reward" in roles else np.full(len(table), np.nan)

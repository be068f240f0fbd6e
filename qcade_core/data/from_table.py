"""Reads a log from a table that has one row for each step."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qcade_core.columns import Column
from qcade_core.config import DataSettings
from qcade_core.data import features
from qcade_core.data.episodes import order_rows, without_closing_rows
from qcade_core.data.raw_log import RawLog
from qcade_core.data.roles import Roles, find_roles, likely_headings, refuse_unnamed_next_values
from qcade_core.errors import UserError
from qcade_core.tables.names import heading_key, lookalike_notes
from qcade_core.tables.numbers import PLAIN_NUMBER
from qcade_core.tables.reading import read_table
from qcade_core.tables.table import FEW_VALUES, MISSING, DataTable


class _Observations(NamedTuple):
    now: np.ndarray  # [rows, features], or [rows] for a state
    later: np.ndarray | None
    shows_next: np.ndarray  # [rows]: the next observation is filled in
    columns: tuple[Column, ...]
    state_names: tuple[Any, ...] = ()


def read_table_log(source: Any, settings: DataSettings, needs_rewards: bool) -> RawLog:
    """Reads a log from `source`, which is a table file's path or a DataFrame."""
    table = read_table(source, likely_headings(settings.columns, settings.features))
    roles = find_roles(table, settings.columns, settings.features, needs_rewards)
    table.require_rows()
    named = [roles[role] for role in ("state", "next_state", "action", "episode") if role in roles]
    table, remarks = dataclasses.replace(table, name_columns=named), list[str]()
    paid = roles.get("reward", "")
    if "cost" in heading_key(paid):
        remarks.append(f"The policy will make {paid} large. To make it small, use --columns cost= for reward=.")
    inputs = _input_columns(table, roles, settings, remarks)
    has_next = len(inputs[0]) > 1
    ordered = order_rows(table, roles, settings, has_next, remarks)
    if "state" not in roles and not settings.features:
        for heading, *_ in inputs:
            features.refuse_unnamed_ids(table, heading, ordered.order, ordered.stops)
    seen = _read_state(table, inputs[0]) if "state" in roles else _read_features(table, inputs)
    action_names, (actions,) = _names_or_numbers(table, [roles["action"]])
    if action_names == ("False", "True"):  # as text, a decision of "False" would count as true in Python
        action_names = (False, True)
    for names in action_names, seen.state_names, *(column.categories for column in seen.columns):
        remarks += lookalike_notes(names)

    ordered, rewards = without_closing_rows(table, ordered, actions >= 0, _rewards(table, roles), not has_next)
    order, terminated, stops = ordered
    actions = actions[order]
    unpaid = order[np.isnan(rewards) & (actions >= 0)]
    if needs_rewards and len(unpaid):
        raise table.error_at(unpaid.min(), "the reward is missing. Type 0 if the step paid nothing.")
    shows_next = seen.shows_next[order]
    if has_next:
        may_be_blank = stops & bool(roles.keys() & {"done", "truncated", "episode"})
        # Where every input has blanks, a row of blanks is an observation like any other.
        shows_next |= ~stops & all(column.has_blanks or "" in column.categories for column in seen.columns)
        problem = "the next state is empty, and no episode stops here. Fill it in, or set done."
        table.refuse_first(order[~shows_next & ~may_be_blank], problem)
    raw = RawLog.from_steps(
        Path(table.source),
        lambda step: table.place(order[step]),
        seen.now.take(order, axis=0),
        actions,
        np.nan_to_num(rewards, copy=False),
        terminated,
        stops,
        None if seen.later is None else seen.later.take(order, axis=0),
        remarks=tuple(remarks),
        shows_next=shows_next,
    )
    columns = seen.columns
    are_words = [bool(column.categories) or any(isinstance(n, str) for n in seen.state_names[:1]) for column in columns]
    steps, is_next = raw.steps, ~raw.has_action & ~np.roll(raw.terminated, 1)
    return dataclasses.replace(
        raw,
        has_action=raw.has_action & (raw.actions >= 0),
        has_rewards=not len(unpaid),
        columns=columns,
        state_names=seen.state_names,
        action_names=action_names,
        inputs=lambda: _inputs_as_frame(table, inputs, are_words, order[steps], is_next),
    )


def _inputs_as_frame(
    table: DataTable, inputs: list[list[str]], are_words: list[bool], rows: np.ndarray, is_next: np.ndarray
) -> pd.DataFrame:
    """Returns the inputs of `rows` as a DataFrame of numbers, text and booleans, to pass to a hand-written policy.

    Where `is_next` is true, the row's next values are used.
    """
    columns = {}
    for headings, is_words in zip(inputs, are_words, strict=True):
        now, *later = (
            _typed_column(table, heading, is_words).iloc[rows].reset_index(drop=True) for heading in headings
        )
        cells = now.mask(is_next, later[0]) if later else now
        is_whole = table.is_text(headings[0]) and not is_words and (cells % 1 == 0).all()
        columns[headings[0]] = cells.astype(np.int64) if is_whole else cells
    return pd.DataFrame(columns)


def _typed_column(table: DataTable, heading: str, is_words: bool) -> pd.Series:
    cells = table.frame[heading]
    if not table.is_text(heading):
        return cells
    if not is_words:
        return pd.Series(table.numbers(heading, may_be_missing=True))
    truths = cells.str.lower().map({"true": True, "false": False})
    return truths if (truths.notna() | (cells == "")).all() else cells.mask(cells == "")


def _input_columns(table: DataTable, roles: Roles, settings: DataSettings, remarks: list[str]) -> list[list[str]]:
    """Returns a list for each input, with its heading and, if the table has one, the heading of its next value."""
    others = [heading for heading in table.headings if heading not in roles.values()]
    if settings.features:
        chosen = list(dict.fromkeys(map(table.require, settings.features)))
    else:
        reasons = {heading: features.why_left_out(table, heading, roles.get("episode")) for heading in others}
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
    if not all(later.values()):
        now = next(now for now, heading in later.items() if not heading)
        given = next(filter(None, later.values()))
        raise UserError(
            f"{table.source} has {given}, but no next_{now}. Add that column, or list the inputs with --features: "
            f"without {now}, or with {given} if it is known before the action."
        )
    return [[now, heading or ""] for now, heading in later.items()]


def _refuse_doubtful_state(table: DataTable, roles: Roles, settings: DataSettings, others: list[str]) -> None:
    """Raises an error if a column called state has other inputs beside it, and --columns does not name it.

    The column may be the whole observation, or just one input, such as a US state.
    """
    if "next_state" in roles:
        return
    refuse_unnamed_next_values(table, others)
    others = [heading for heading in others if not features.is_called_a_time(heading)]
    if others and "state" not in settings.columns:
        raise UserError(
            f"{table.source} has {others[0]} beside {roles['state']}. If {roles['state']} is all that the policy "
            f"should see, add --columns state={roles['state']}. If not, list its inputs with --features."
        )


def _read_features(table: DataTable, inputs: list[list[str]]) -> _Observations:
    values, columns = np.empty((len(inputs[0]), len(table), len(inputs)), np.float32), []
    for place, headings in enumerate(inputs):
        column, values[:, :, place] = features.read_feature(table, headings)
        columns.append(column)
    if len(values) == 1:
        return _Observations(values[0], None, np.zeros(len(table), bool), tuple(columns))
    is_blank = np.isnan(values[1])
    for place, column in enumerate(columns):
        if column.categories:  # a blank sorts first
            is_blank[:, place] = values[1, :, place] < (column.categories[0] == "")
    return _Observations(values[0], values[1], ~is_blank.all(1), tuple(columns))


def _read_state(table: DataTable, headings: list[str]) -> _Observations:
    names, (now, *later) = _names_or_numbers(table, headings)
    table.refuse_first(np.flatnonzero(now < 0), f"the {headings[0]} is empty. Fill it in, or delete the row.")
    shows_next = later[0] >= 0 if later else np.zeros(len(table), bool)
    later = [np.where(codes < 0, now, codes) for codes in later]  # a last step may leave it blank
    if any(isinstance(name, float) for name in names):  # a measurement, not a name
        names, (now, *later) = (), (np.array(names)[codes] for codes in (now, *later))
    return _Observations(now, later[0] if later else None, shows_next, (Column(headings[0]),), names)


def _names_or_numbers(table: DataTable, headings: list[str]) -> tuple[tuple[Any, ...], list[np.ndarray]]:
    """Returns the sorted values in these columns, and each column as positions in that list, with -1 for a blank.

    The values are numbers if all are plain numbers and none would merge, as 1.1 and 1.10 would. Otherwise they are
    text.
    """
    names, columns = features.shared_names(table, headings)
    # R and databases write a blank as NA or NULL. None may well be the name of a choice.
    filled = [name for name in names if name not in MISSING or name == "None"]
    if not all(map(PLAIN_NUMBER.fullmatch, filled)):
        filled = [name for name in names if name]
    kept = np.append(pd.Index(filled, object).get_indexer(names), -1)
    names, columns = filled, [kept[codes] for codes in columns]
    texts = names
    are_many = len(names) > max(FEW_VALUES, len(table) / 2)
    if any("," in name for name in names) and (are_many or table.decimal_mark() == ","):
        texts = [name.replace(",", ".") for name in names]
    if not (texts and all(map(PLAIN_NUMBER.fullmatch, texts))):
        return tuple(names), columns
    numbers, positions = np.unique(np.array(texts, float), return_inverse=True)
    are_whole = (numbers % 1 == 0).all() and (abs(numbers) < 2**53).all()
    if not are_whole and (len(numbers) < len(names) or abs(numbers).max() >= 2**53):
        return tuple(names), columns
    positions = np.append(positions, -1)
    return tuple(numbers.astype(int if are_whole else float).tolist()), [positions[codes] for codes in columns]


def _rewards(table: DataTable, roles: Roles) -> np.ndarray:
    """Returns each row's reward, which is minus its cost in a table of costs, and NaN if it is missing."""
    if "cost" in roles:
        return 0 - table.numbers(roles["cost"], may_be_missing=True)
    return table.numbers(roles["reward"], may_be_missing=True) if "reward" in roles else np.full(len(table), np.nan)

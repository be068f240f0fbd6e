"""Chooses which columns of a log are the policy's inputs, and reads each as numbers or as categories."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from qcade_core.columns import Column
from qcade_core.errors import UserError
from qcade_core.tables.names import heading_key
from qcade_core.tables.numbers import is_number
from qcade_core.tables.table import FEW_VALUES, MISSING, DataTable
from qcade_core.tables.times import holds_dates

MOST_CATEGORIES = 1_000
_ID = re.compile(r"(.*[\W_])?(?i:id|uuid|guid)|.*[a-z](Id|ID)|(?i:id[\W_].*)")
_NUMBERED = re.compile(r"(?i).*[\W_](no|number)\.?")
_ROW_NUMBER = re.compile(r"index|level0|row(number|no)?")
_TIME = re.compile(r"(t|(time)?step|stage|round|turn|period|day|week|month|year|date)(no|number|index)?")
_CODE = re.compile(r"0\d+")  # such as 02134
_NOTE = re.compile(r"(note|comment|remark)s?")
_UNIX_TIMES = [(9e8 * unit, 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]  # 1998 to 2039, in s, ms, µs and ns


def is_called_an_id(heading: str) -> bool:
    return bool(_ID.fullmatch(heading))


def may_be_an_id(heading: str) -> bool:
    """Returns whether a heading is that of an id, or ends in "no" or "number", as both ids and real inputs do."""
    return is_called_an_id(heading) or bool(_NUMBERED.fullmatch(heading))


def is_called_a_time(heading: str) -> bool:
    return bool(_TIME.fullmatch(heading_key(heading)))


def holds_times(table: DataTable, heading: str) -> bool:
    """Returns whether a column holds dates or Unix times."""
    if holds_dates(table, heading):
        return True
    sample = table.sample(heading)
    if not sample or not all(re.fullmatch(r"[\d.e+]{9,}", cell) and is_number(cell) for cell in sample):
        return False
    numbers = np.array(sample, float)
    return any(first < numbers.min() and numbers.max() < last for first, last in _UNIX_TIMES)


def why_left_out(table: DataTable, heading: str, episode: str | None) -> str:
    """Returns the reason that a column is not an input by default, such as "an id", or "" if it is an input.

    `episode` is the heading of the column of episode ids, if there is one.
    """
    sample = table.sample(heading)
    if not sample and table.is_blank(heading).all():
        return "empty"
    key, are_whole = heading_key(heading), all(map(str.isdigit, sample))
    if are_whole and (key.startswith("unnamed") or (_ROW_NUMBER.fullmatch(key) and table.frame[heading].is_unique)):
        return "row numbers"
    if is_called_an_id(heading):
        return "an id"
    if holds_times(table, heading):
        return "times"
    if holds_numbers(table, heading):
        return ""
    if _NOTE.fullmatch(key):
        return "notes"
    if len(set(sample)) <= FEW_VALUES:
        return ""
    chances = len(table)
    if episode and len(table.frame[[episode, heading]].drop_duplicates()) == table.frame[episode].nunique():
        chances = table.frame[episode].nunique()  # a customer's name repeats only within their own episode
    return "text that seldom repeats" if table.frame[heading].nunique() > chances / 2 else ""


def refuse_unnamed_ids(table: DataTable, heading: str, order: np.ndarray, stops: np.ndarray) -> None:
    """Raises an error if a column that would be an input looks like pandas' row index or like an episode's id."""
    if not all(map(str.isdigit, table.sample(heading))):
        return
    if heading in ("index", "level_0"):
        raise UserError(f"{table.source}: {heading} may only number the rows. List the inputs with --features.")
    first_rows = order[np.roll(stops, 1)]
    if len(first_rows) < 5 * FEW_VALUES:
        return
    codes, values = pd.factorize(table.frame[heading], use_na_sentinel=False)
    if len(values) == len(first_rows) and (codes[order] == codes[first_rows][np.cumsum(stops) - stops]).all():
        raise UserError(
            f"{table.source}: {heading} is different in every episode, as an id is, and a policy can learn nothing "
            f"from an id. List the inputs with --features, or add --columns episode={heading}."
        )


def holds_numbers(table: DataTable, heading: str) -> bool:
    """Returns whether a column is to be read as numbers, and not as categories.

    A column of mostly numbers counts, so that a stray word in it is reported as an error.
    """
    if not table.is_text(heading):
        return table.frame[heading].dtype.kind in "iuf"
    sample = table.sample(heading)
    if any(map(_CODE.fullmatch, sample)):
        return False
    numbers = set(filter(is_number, set(sample)))
    words = [cell for cell in sample if cell not in numbers]
    if not words:
        return True
    if len(set(sample)) <= FEW_VALUES and len(words) > len(set(words)):  # grades such as 1, 2 and 3+
        return False
    measures = [cell for cell in set(words) if re.fullmatch(r"-?[\d.,]+ ?[^\d\s]{1,6}", cell)]  # such as 2.5 kg
    return 2 * len(words) < len(sample) or len(measures) > FEW_VALUES


def read_feature(table: DataTable, headings: Sequence[str]) -> tuple[Column, list[np.ndarray]]:
    """Reads one input. Returns its description, and an array of values for each of `headings`.

    `headings` names the input's column and, if the table has one, the column of its next value.
    """
    name = headings[0]
    if holds_dates(table, name):
        raise UserError(f"{table.source}: {name} holds dates, which cannot be a feature. Add a column of ages or days.")
    if holds_numbers(table, name):
        values = [table.numbers(heading, may_be_missing=True) for heading in headings]
        for heading, numbers in zip(headings, values, strict=True):
            is_too_large = abs(numbers) > np.finfo(np.float32).max
            if is_too_large.any():
                row = int(is_too_large.argmax())
                raise table.error_at(row, f"the {heading} {numbers[row]:g} is too large. Use a larger unit.")
        return Column(name, has_blanks=bool(np.isnan(values[0]).any())), values
    categories, values = shared_names(table, headings)
    if len(categories) > MOST_CATEGORIES:
        raise UserError(
            f"{table.source}: {name} has {len(categories):,} different values, and a feature may have "
            f"{MOST_CATEGORIES:,}. Group them, or list the other inputs with --features."
        )
    return Column(name, tuple(categories)), values


def shared_names(table: DataTable, headings: Sequence[str]) -> tuple[list[str], list[np.ndarray]]:
    """Returns the sorted names that occur in these columns, and each column as positions in that list.

    A blank in a column after the first becomes -1.
    """
    columns = [table.names(heading) for heading in headings]
    truth = {"true": "True", "false": "False"}  # programs spell these in every letter case
    spelled = [[truth.get(name.lower(), name) for name in own] for _, own in columns]
    next_names = {name for own in spelled[1:] for name in own if name not in MISSING}
    names = pd.Index(sorted({*spelled[0], *next_names}), object)
    return names.tolist(), [names.get_indexer(own)[codes] for (codes, _), own in zip(columns, spelled, strict=True)]

"""Reads a CSV log with a row a step, as spreadsheets save it."""

import collections
import contextlib
import dataclasses
import itertools
import re
from pathlib import Path

import numpy as np

from qcade_core.csv_table import NO, YES, Table, parse_number, read_table
from qcade_core.data.rows import Rows
from qcade_core.errors import UserError

ROW_NUMBERS = ("", "unnamed_0", "index", "row", "id")  # headings of a column that only counts the rows
MISSING = ("nan", "na", "n/a", "#n/a", "null", "inf", "-inf", "#value!", "#div/0!", "#ref!")
WITH_UNIT = re.compile(r"-?[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[^\d\s]+")
CELLS_JUDGED, MOST_KINDS_JUDGED = 200, 10_000


def read_csv(path: Path) -> Rows:
    table = read_table(path, ["action", "reward"], ["done", "truncated", "episode"], spellcheck=False)
    if not table.columns.keys() & {"done", "episode"}:
        raise UserError(f"{path} does not say where episodes stop. Add a column called done, or one called episode.")
    sheet = _Sheet(table)
    observations, next_observations, columns, has_next = sheet.observations()
    actions, rewards = sheet.names_or_numbers("action")[0], sheet.numbers("reward")
    episodes = _in_order_of_appearance(sheet.cells("episode") if "episode" in table.columns else [""] * len(actions))
    order = np.argsort(episodes, kind="stable")  # a log in order of time may interleave its episodes
    is_last = np.diff(episodes[order], append=-1) != 0
    truncated = sheet.marks("truncated")[order]
    if "done" in table.columns:
        terminated = sheet.marks("done")[order] & ~truncated
    elif "truncated" in table.columns:
        terminated = is_last & ~truncated
    else:
        terminated = _guess_endings(is_last, rewards[order], sheet.remarks)
    if next_observations is not None and (lacking := order[~has_next[order] & ~terminated]).size:
        raise table.fault(
            lacking[0], "the next state is empty, and the episode has not ended. Fill it in, or set done."
        )
    rows = Rows.from_steps(
        path,
        lambda step: f"line {table.lines[order[step]]}",
        observations[order],
        actions[order],
        rewards[order],
        terminated,
        truncated | is_last,
        None if next_observations is None else next_observations[order],
        remarks=tuple(sheet.remarks),
    )
    return dataclasses.replace(rows, columns=columns)


def _guess_endings(is_last: np.ndarray, rewards: np.ndarray, remarks: list[str]) -> np.ndarray:
    """With no `done`, episodes that all stop at the greatest length met a time limit, and the others ended.

    A last step that pays while no other does is an ending, as in a game of fixed length.
    """
    last = np.flatnonzero(is_last)
    lengths = np.diff(last, prepend=-1)
    at_limit = lengths == lengths.max()
    is_limit = rewards[~is_last].any() and (at_limit.sum() > 1 or len(last) == 1)
    terminated = is_last.copy()
    terminated[last[at_limit]] = not is_limit
    how = "each episode's last step is taken as a true ending"
    if is_limit:
        how = (
            f"the {at_limit.sum():,} episodes of {lengths.max():,} steps are taken as cut by a time limit, not as ended"
        )
    remarks.append(f"There is no done column, so {how}. If that is wrong, add one, with 1 at true endings only.")
    return terminated


def _in_order_of_appearance(cells: list[str]) -> np.ndarray:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(cell, len(numbers)) for cell in cells])


class _Sheet:
    """A log's columns as arrays."""

    def __init__(self, table: Table) -> None:
        self.remarks: list[str] = []
        self._others: dict[str, list[str]] = {}
        for name, cells in table.others:
            if name in self._others:
                raise UserError(f"{table.path}: two columns are called {name}. Rename one.")
            if any(cells) and not (name in ROW_NUMBERS and len(set(cells)) == len(cells)):
                self._others[name] = cells
        self._table = dataclasses.replace(table, columns=table.columns | self._others)
        self._has_commas = table.separator != "," or any("," in "".join(c) for c in self._table.columns.values())

    def observations(self) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...], np.ndarray]:
        """Observations, next observations if there are any, their headings, and the rows that have a next one."""
        others = self._others
        spellings = ("state", "s", "obs", "observation") if "next_state" in others or len(others) == 1 else ("state",)
        state = next((name for name in spellings if name in others), None)
        if state:
            now, later = [state], ["next_state"] if "next_state" in others else []
        else:
            numeric = [name for name, cells in others.items() if _mostly_numbers(cells, with_units=True)]
            now = [name for name in numeric if not (name.startswith("next_") and name[5:] in numeric)]
            later = [f"next_{name}" for name in now if f"next_{name}" in numeric]
            if not now:
                raise UserError(f"{self._table.path} has no observations. Add a state column, or columns of numbers.")
            if later and len(later) < len(now):
                lacking = next(name for name in now if f"next_{name}" not in later)
                raise UserError(f"{self._table.path} has {later[0]}, but no next_{lacking}. Give all of them, or none.")
        if ignored := [repr(name) for name in others if name not in now + later]:
            self.remarks.append(f"These columns are ignored: {', '.join(ignored)}.")
        has_next = np.ones(len(self._table.lines), bool)
        for name, next_name in zip(now, later, strict=False):  # nothing need follow an ending
            has_next &= [bool(cell) for cell in others[next_name]]
            self._table.columns[next_name] = [b or a for a, b in zip(others[name], others[next_name], strict=True)]
        if state:
            seen = self.names_or_numbers(*now, *later)
        else:
            seen = [np.column_stack([self.numbers(name) for name in names]) for names in (now, later) if names]
        return seen[0], seen[1] if later else None, tuple(now), has_next

    def cells(self, name: str) -> list[str]:
        return self._table.names(name)

    def numbers(self, name: str) -> np.ndarray:
        with contextlib.suppress(ValueError):  # plain numbers are read many times more quickly so
            if not self._has_commas and np.isfinite(plain := np.array(self._table.columns[name], float)).all():
                return plain
        return np.array(self._table.numbers(name))

    def names_or_numbers(self, *columns: str) -> list[np.ndarray]:
        """Names that differ only in letter case get the first spelling. Among numbers, a lone name is a slip."""
        cells = [self.cells(name) for name in columns]
        counts = collections.Counter(itertools.chain(*cells))
        names = [cell for cell in itertools.islice(counts, MOST_KINDS_JUDGED) if not _is_number(cell)]
        if all(counts[name] == 1 or name.lower() in MISSING for name in names) and _mostly_numbers(cells[0]):
            return [self.numbers(name) for name in columns]
        first: dict[str, str] = {}
        return [np.array([first.setdefault(cell.casefold(), cell) for cell in column]) for column in cells]

    def marks(self, name: str) -> np.ndarray:
        cells = self._table.columns.get(name, [""] * len(self._table.lines))
        for cell in dict.fromkeys(cells):
            if cell.lower() not in YES | NO:
                raise self._table.fault(cells.index(cell), f"{name} is {cell[:40]!r}. Type 1 or 0.")
        return np.array([cell.lower() in YES for cell in cells])


def _is_number(cell: str) -> bool:
    try:
        parse_number(cell, ".")
    except (ValueError, ZeroDivisionError):
        return False
    return True


def _mostly_numbers(cells: list[str], with_units: bool = False) -> bool:
    """If so, the cells that are not plain numbers are mistakes. `with_units` counts the likes of $5 and 2.5 kg."""
    judged = [cell for cell in cells[:: 1 + len(cells) // CELLS_JUDGED] if cell]
    numbers = [cell for cell in judged if _is_number(cell) or (with_units and WITH_UNIT.fullmatch(cell))]
    return 2 * len(numbers) > len(judged)

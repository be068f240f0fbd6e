"""Reads the table of a run from before version 0.4, which did not store the names of its columns.

Those versions took every column of numbers as an input, kept the rows in file order, and ignored letter case in names.
"""

from typing import Any

from qcade_core.config import DataSettings
from qcade_core.data.from_table import read_table_log
from qcade_core.data.raw_log import RawLog
from qcade_core.data.roles import likely_headings
from qcade_core.tables.names import heading_key
from qcade_core.tables.numbers import is_number
from qcade_core.tables.reading import read_table
from qcade_core.tables.table import DataTable

_HEADINGS = {
    "action": "action a act actions choice decision idaction actionid",
    "reward": "reward r rewards payoff",
    "done": "done terminal terminated isterminal isdone dones terminals terminates end ends ended final",
    "truncated": "truncated timeout timeouts truncation truncations timelimit istruncated",
    "episode": "episode episodeid episodes ep trajectory trajectoryid traj trajid",
    "next_state": "next_state s' state'",
}
_ROW_NUMBERS = ("unnamed0", "index", "row", "id")


def read_unnamed_columns(source: Any) -> RawLog:
    """Reads a table into exactly the steps that an old run learned from, so that the run can resume."""
    table = read_table(source, likely_headings({}, ()))
    roles, inputs = _roles_and_inputs(table)
    columns: dict[str, Any] = {role: table.cells(heading) for role, heading in roles.items()}
    for together in (("action",), ("state", "next_state")):
        columns |= _as_old_versions_read(table, {role: roles[role] for role in together if role in roles})
    if "reward" in roles:
        columns["reward"] = table.numbers(roles["reward"])
    if {"done", "truncated"} <= roles.keys():
        columns["done"] = table.flags(roles["done"]) & ~table.flags(roles["truncated"])
    for place, heading in enumerate(inputs):  # under new headings, as `time` or `cost` would now have a role
        for prefix, found in (("", heading), ("next_", table.find(f"next_{heading}"))):
            if found and _has_numbers(table, found):
                columns[f"{prefix}input{place}"] = table.numbers(found, may_be_missing=True)
    features = tuple(f"input{place}" for place in range(len(inputs)))
    return read_table_log(columns, DataSettings(features=features, reused_ids=True), needs_rewards=True)


def implied_settings(source: Any) -> dict[str, Any]:
    """Returns the settings that make a new run use the same columns of this table as an old run did."""
    roles, inputs = _roles_and_inputs(read_table(source, likely_headings({}, ())))
    return {"columns": roles, "features": inputs, "reused_ids": True}


def _roles_and_inputs(table: DataTable) -> tuple[dict[str, str], list[str]]:
    found = {role: next(filter(None, map(table.find, names.split())), None) for role, names in _HEADINGS.items()}
    roles = {role: heading for role, heading in found.items() if heading}
    others = [heading for heading in table.headings if heading not in roles.values() and _has_content(table, heading)]
    spellings = ("state", "s", "obs", "observation") if "next_state" in roles or len(others) == 1 else ("state",)
    if state := next(filter(None, map(table.find, spellings)), None):
        return roles | {"state": state}, []
    roles.pop("next_state", None)
    numeric = {heading_key(heading): heading for heading in others if _has_numbers(table, heading)}
    return roles, [heading for key, heading in numeric.items() if not (key.startswith("next") and key[4:] in numeric)]


def _has_content(table: DataTable, heading: str) -> bool:
    numbers_the_rows = heading_key(heading) in _ROW_NUMBERS and table.frame[heading].is_unique
    return not (numbers_the_rows or table.is_blank(heading).all())


def _has_numbers(table: DataTable, heading: str) -> bool:
    sample = table.sample(heading)
    return 2 * sum(map(is_number, sample)) > len(sample)


def _as_old_versions_read(table: DataTable, headings: dict[str, str]) -> dict[str, Any]:
    """Returns the column of each role as old versions read it: 01 is the number 1, and "A" is the same as "a"."""
    cells = {role: table.cells(heading) for role, heading in headings.items()}
    if all(map(is_number, set().union(*cells.values()) - {""})):
        return {role: table.numbers(heading, may_be_missing=True) for role, heading in headings.items()}
    first: dict[str, str] = {}
    return {role: [first.setdefault(cell.casefold(), cell) for cell in column] for role, column in cells.items()}

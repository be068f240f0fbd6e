"""Reads models and policies from CSV files."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from qcade_core.tables.messages import first_few, warn
from qcade_core.tables.names import heading_key
from qcade_core.tables.reading import find_header, read_table
from qcade_core.tables.table import DataTable
from tabular.models.finite_mdp import FiniteMDP
from tabular.models.transitions import TransitionList, positions_by_name
from tabular.models.typos import find_typo

NAME_COLUMNS = ("state", "action", "next_state")
REQUIRED_COLUMNS = (*NAME_COLUMNS, "probability", "reward")
COUNTS_COLUMN = "seen"  # only the estimate.csv that a model-based run writes has this column
# What other toolboxes call each column. These names count only if the column is not there under its own name.
_OTHER_NAMES = {
    "state": "s statefrom fromstate from source sourcestate currentstate observation obs",
    "action": "a act actions choice decision",
    "next_state": "s' state' sprime snext s2 stateprime statenext stateto tostate to next target targetstate newstate "
    "successor",
    "probability": "p pr prob proba probabilities transitionprobability transitionprob chance",
    "reward": "r rewards payoff",
    "cost": "costs",
    "done": "dones terminal terminals terminated terminates end ends ended final",
}
_HEADINGS = [name for own, others in _OTHER_NAMES.items() for name in (own, *others.split())]


def has_header(lines: list[str]) -> bool:
    """Returns whether one of a file's first lines names all of a model's columns, or all but one."""
    named = set(_standard_names(find_header(lines, _HEADINGS).cells).values())
    return len(named - {"done"}) >= len(REQUIRED_COLUMNS) - 1


def read_model(path: Path, from_old_run: bool = False) -> dict[str, Any]:
    """Reads a file with one transition a row, and returns the arguments for `MDP.from_transitions`.

    With `from_old_run`, the file is read as version 0.2 read it: unknown columns and odd names pass unchecked.
    """
    table = _read_columns(path, REQUIRED_COLUMNS, ("done", "cost"), from_old_run)
    has_costs = "cost" in table.headings
    if has_costs and "reward" in table.headings:
        raise UserError(f"{path} has both a reward and a cost column. Keep one.")
    table, declared = _split_off_declarations(table)
    for heading in NAME_COLUMNS:
        table.require_filled(heading)
    sources, taken, targets = map(table.cells, NAME_COLUMNS)
    states = positions_by_name(name for both in zip(sources, targets, strict=True) for name in both)
    actions = positions_by_name(taken)
    transitions = TransitionList(
        pair=np.array([states[s] * len(actions) + actions[a] for s, a in zip(sources, taken, strict=True)]),
        next_state=np.array([states[name] for name in targets]),
        probability=table.numbers("probability").copy(),
        reward=table.numbers("cost" if has_costs else "reward").copy(),
        terminated=table.flags("done") if "done" in table.headings else np.zeros(len(table), bool),
    )
    if not from_old_run and COUNTS_COLUMN not in table.headings:
        if re.search(r"(gamma|γ|discount)\W*\d", table.title, re.IGNORECASE):
            warn(f"{path}: the discount above the header is not read. Give it as --gamma, or gamma= in Python.")
        _check_unused_columns(table)
        _check_state_names(table, transitions.terminated, declared)
    return {
        "transitions": transitions,
        "shape": (len(states), len(actions)),
        "states": list(states),
        "actions": list(actions),
        "costs": has_costs,
        "lines": table.frame.index.to_numpy(),
    }


def read_policy(path: Path, mdp: FiniteMDP) -> np.ndarray:
    """Reads action probabilities [S, A] from a file with the columns state, action and, optionally, probability."""
    table = _read_columns(path, ("state", "action"), ("probability",))
    _check_unused_columns(table, used=("state", "action", "probability"))
    table.require_filled("state")
    chances = table.numbers("probability") if "probability" in table.headings else np.ones(len(table))
    policy = np.zeros(mdp.action_mask.shape)
    for row, (name, action) in enumerate(zip(table.cells("state"), table.cells("action"), strict=True)):
        try:
            state = mdp.state_index(name)
            if not mdp.terminal[state]:
                policy[state, mdp.action_index(action)] += chances[row]
        except UserError as error:
            raise table.error_at(row, str(error)) from None
    return policy


def _read_columns(
    path: Path, required: Sequence[str], optional: Sequence[str], from_old_run: bool = False
) -> DataTable:
    """Reads the file, and renames its `required` and `optional` columns to their standard names."""
    table = read_table(path, _HEADINGS)
    names = {
        heading: name
        for heading, name in _standard_names(table.headings, from_old_run).items()
        if name in (*required, *optional)
    }
    found = list(names.values())
    for name in found:
        if found.count(name) > 1:
            raise UserError(f"{path}: two columns are called {name}. Delete one.")
    for name in required:
        if name not in found and not (name == "reward" and "cost" in found):
            problem = f"has no {name} column. {table.list_headings()}" if found else "has no header."
            raise UserError(f"{path} {problem} Its first line should be: {','.join(required)}")
    table.require_rows()
    return dataclasses.replace(table, frame=table.frame.rename(columns=names), name_columns=NAME_COLUMNS)


def _standard_names(headings: list[str], from_old_run: bool = False) -> dict[str, str]:
    """Maps each heading that stands for one of a model's columns to that column's standard name."""
    exact = {heading_key(name): name for name in _OTHER_NAMES}
    exact |= {"prob": "probability", "terminal": "done", "terminated": "done"}
    names = {heading: exact[heading_key(heading)] for heading in headings if heading_key(heading) in exact}
    found = set(names.values())
    if found & {"reward", "cost"}:
        found |= {"reward", "cost"}
    for name, others in _OTHER_NAMES.items():
        if name not in found and not from_old_run:
            keys = (heading_key(name), *others.split())
            names |= {heading: name for heading in headings if re.sub("^i[ds]|id$", "", heading_key(heading)) in keys}
    return names


def _check_unused_columns(table: DataTable, used: Sequence[str] = tuple(_OTHER_NAMES)) -> None:
    """Warns that the other columns are ignored. Refuses a column of yes and no, which probably marks endings."""
    unused = [heading for heading in table.headings if heading not in used and not table.is_blank(heading).all()]
    for heading in unused:
        cells, key = table.cells(heading), heading_key(heading)
        numbers_the_rows = re.fullmatch(r"unnamed\d+|id|index|row|n|no", key) and len(set(cells)) == len(cells)
        has_yes_and_no = table.holds_flags(heading) and set(table.sample(heading)) - {"0"}
        if has_yes_and_no and not numbers_the_rows and not key.startswith("note"):
            raise UserError(
                f"{table.source}: the column {heading!r} holds yes and no, and would be ignored. "
                "If it marks the transitions that end an episode, call it done. If not, call it note."
            )
        # In a comma-separated file, a reward typed as 1,000 spills its last three digits into the next column.
        spilled = min((cell for cell in set(cells) if re.fullmatch(r"\d{3}(\.\d+)?", cell)), default="")
        is_note = table.separator == "," and key.startswith(("note", "comment"))
        if is_note and spilled and ("" in cells or spilled.startswith("0")):
            problem = f"the {heading} {spilled!r} looks like the rest of a number. Type 1000 without its comma."
            raise table.error_at(cells.index(spilled), problem)
    if unused:
        warn(f"{table.source}: ignoring the column{'s' if len(unused) > 1 else ''} {first_few([*map(repr, unused)])}.")


def _split_off_declarations(table: DataTable) -> tuple[DataTable, set[str]]:
    """Returns the rows that are transitions, and the states that the other rows declare by holding only a name."""
    others = [name for name in _OTHER_NAMES if name != "state" and name in table.headings]
    declares = np.logical_and.reduce([table.is_blank(name) for name in others])
    if declares.all():
        raise UserError(f"{table.source} has no transitions under its header. Add some.")
    declared = table.with_frame(table.frame[declares]).cells("state")
    return table.with_frame(table.frame[~declares]), set(declared)


def _check_state_names(table: DataTable, terminated: np.ndarray, declared: set[str]) -> None:
    """Warns of states that have no rows or are never reached, because a mistyped name shows up as one of these.

    Refuses such a state if its name looks like a typo for another state's name.
    """
    sources, targets = table.cells("state"), table.cells("next_state")
    commented = {name for name in sources if name.startswith("#")} - {*targets, *declared}
    if commented:
        cure = "Delete it or, if it is meant, add a row with only that state."
        raise table.error_at(sources.index(min(commented)), f"a row cannot be commented out. {cure}")
    continued = [name for name, ends in zip(targets, terminated.tolist(), strict=True) if not ends]
    for column, names, others, problem in (
        ("next_state", continued, set(sources), "terminal, for lack of rows"),
        ("state", sources, {sources[0], *targets}, "never reached"),
    ):
        odd = [name for name in dict.fromkeys(names) if name not in others and name not in declared]
        if not odd:
            continue
        typo = find_typo(odd, others - declared)
        if typo:
            name, meant = typo
            raise table.error_at(
                table.cells(column).index(name),
                f"the {column} {name!r} would be {problem}. Did you mean {meant!r}? Spell them "
                f"alike or, if it is meant, add a row with only {name!r}, in the state column.",
            )
        warn(f"{table.source}: {problem}: {first_few([*map(repr, odd)])}.")

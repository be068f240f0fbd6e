"""Models and policies from CSV files."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from qcade_core.csv_table import NO, YES, Table, read_table
from qcade_core.errors import UserError
from tabular.models.finite_mdp import FiniteMDP
from tabular.models.spelling import find_slip, plain
from tabular.models.transitions import Listing, Transitions

COLUMNS = ("state", "action", "next_state", "probability", "reward|cost")


def read_model(path: Path, format_1: bool) -> Listing:
    """With `format_1`, other toolboxes' column names are not known, and nothing is checked for slips."""
    table = read_table(path, COLUMNS, ("done",), other_names=not format_1)
    if "reward" in table.columns and "cost" in table.columns:
        raise UserError(f"{path} has both a reward and a cost column. Keep one.")
    paid = "cost" if "cost" in table.columns else "reward"
    table, declared = _without_declarations(table)
    sources, taken, targets = map(table.names, ("state", "action", "next_state"))
    states = _numbered([name for both in zip(sources, targets, strict=True) for name in both])
    actions = _numbered(taken)
    transitions = Transitions(
        pair=np.array([states[s] * len(actions) + actions[a] for s, a in zip(sources, taken, strict=True)]),
        next_state=np.array([states[name] for name in targets]),
        probability=np.array(table.numbers("probability")),
        reward=np.array(table.numbers(paid)),
        terminated=_terminated(table),
    )
    if not format_1:
        if re.search(r"(gamma|γ|discount)\W*\d", table.title, re.IGNORECASE):
            table.remark("the discount above the header is not read. Give it as --gamma, or gamma= in Python.")
        table.ignore_other_columns()
        _check_state_names(table, transitions.terminated, declared)
    options = {"states": list(states), "actions": list(actions), "costs": paid == "cost"}
    return Listing(transitions, (len(states), len(actions)), options | {"lines": np.array(table.lines)})


def read_policy(path: Path, mdp: FiniteMDP) -> np.ndarray:
    """Probabilities [S, A], from the columns state, action and, for a stochastic policy, probability."""
    table = read_table(path, ("state", "action"), ("probability",))
    table.ignore_other_columns()
    states, actions = table.names("state"), table.columns["action"]
    chances = table.numbers("probability") if "probability" in table.columns else [1.0] * len(states)
    policy = np.zeros(mdp.action_mask.shape)
    for row, (name, action, chance) in enumerate(zip(states, actions, chances, strict=True)):
        try:
            if not mdp.terminal[state := mdp.state_index(name)]:
                policy[state, mdp.action_index(action)] += chance
        except UserError as error:
            raise table.fault(row, str(error)) from None
    return policy


def note_on_lookalikes(*groups: Iterable[str]) -> str:
    """Names such as Aa and aa may be meant, so they are mentioned only once something is wrong."""
    for names in groups:
        spellings: dict[str, str] = {}
        for name in names:
            if (first := spellings.setdefault(plain(name), name)) != name:
                return f" Note that {first!r} and {name!r} count as different names."
    return ""


def _numbered(names: list[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names))}


def _terminated(table: Table) -> np.ndarray:
    cells = [cell.lower() for cell in table.columns.get("done", [""] * len(table.lines))]
    for row, cell in enumerate(cells):
        if cell not in YES and cell not in NO:
            raise table.fault(row, f"done is {cell[:40]!r}. Type true or false, or 1 or 0.")
    return np.array([cell in YES for cell in cells])


def _without_declarations(table: Table) -> tuple[Table, set[str]]:
    """Takes out the rows that hold a state's name alone, which say that the name is meant. Returns those names."""
    if "" not in table.columns["action"]:
        return table, set()
    rest = zip(*(cells for name, cells in table.columns.items() if name != "state"), strict=True)
    kept = [row for row, cells in enumerate(rest) if any(cells)]
    if not kept:
        raise UserError(f"{table.path} has no transitions under its header. Add some.")
    declarations = set(range(len(table.lines))) - set(kept)
    return table.select(kept), {table.columns["state"][row] for row in declarations}


def _check_state_names(table: Table, terminated: np.ndarray, declared: set[str]) -> None:
    """A mistyped next state would be a new terminal one, and a mistyped state would take another's action."""
    sources, targets = table.columns["state"], table.columns["next_state"]
    if commented := [name for name in set(sources) - {*targets, *declared} if name.startswith("#")]:
        row = min(map(sources.index, commented))
        raise table.fault(
            row, "a row cannot be commented out. Delete it or, if it is meant, add a row with only that state."
        )
    acting, entered = dict.fromkeys(sources), {sources[0], *targets}
    continued = dict.fromkeys(name for name, ends in zip(targets, terminated.tolist(), strict=True) if not ends)
    terminal = [name for name in continued if name not in acting and name not in declared]
    stranded = [name for name in acting if name not in entered and name not in declared]
    for column, suspects, trusted, fault in (
        ("next_state", terminal, acting, "has no rows, so it would be terminal"),
        ("state", stranded, entered, "is never reached"),
    ):
        if slip := find_slip(suspects, {*trusted} - declared):
            name, meant = slip
            raise table.fault(
                table.columns[column].index(name),
                f"the {column} {name!r} {fault}. Did you mean {meant!r}? Spell them alike or, if it is meant, "
                f"add a row with only {name!r}, in the state column.",
            )
    if terminal:
        more = f" and {len(terminal) - 10:,} more" if len(terminal) > 10 else ""
        table.remark(f"terminal, for lack of rows: {', '.join(repr(name[:60]) for name in terminal[:10])}{more}.")

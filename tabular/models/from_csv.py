"""Models and policies from CSV files."""

import dataclasses
import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from qcade_core.errors import UserError
from qcade_core.tables.names import heading_key
from qcade_core.tables.reading import find_header, read_table
from qcade_core.tables.table import Table
from tabular.models.finite_mdp import FiniteMDP
from tabular.models.spelling import find_slip, plain
from tabular.models.transitions import Listing, Transitions

COLUMNS = ("state", "action", "next_state", "probability", "reward")
COUNTS = "seen"  # the column that a model-based run's estimate.csv adds
_SHORT_NAMES = {"probability": "prob", "done": "terminal terminated"}
# What other toolboxes call each column. These count only where it is not there under its own name.
_OTHER_NAMES = {
    "state": "s statefrom fromstate from source sourcestate currentstate observation obs",
    "action": "a act actions choice decision",
    "next_state": "s' state' sprime snext s2 stateprime statenext stateto tostate to next target targetstate newstate "
    "successor",
    "probability": "p pr proba probabilities transitionprobability transitionprob chance",
    "reward": "r rewards payoff",
    "cost": "costs",
    "done": "dones terminal terminals terminated terminates end ends ended final",
}
_HEADINGS = [name for own, others in _OTHER_NAMES.items() for name in (own, *others.split())]


def has_header(lines: list[str]) -> bool:
    """Whether one of a file's first lines names all of a model's columns, or all but one."""
    named = set(_own_names(find_header(lines, _HEADINGS).cells, other_names=True).values())
    return len(named - {"done"}) >= len(COLUMNS) - 1


def read_model(path: Path, format_1: bool) -> Listing:
    """With `format_1`, other toolboxes' column names are not known, and nothing is checked for slips."""
    table = _read(path, COLUMNS, ("done", "cost"), other_names=not format_1)
    if "reward" in table.headings and "cost" in table.headings:
        raise UserError(f"{path} has both a reward and a cost column. Keep one.")
    paid = "cost" if "cost" in table.headings else "reward"
    table, declared = _without_declarations(table)
    for name in ("state", "action", "next_state"):
        table.require_filled(name)
    sources, taken, targets = map(table.cells, ("state", "action", "next_state"))
    states = _numbered([name for both in zip(sources, targets, strict=True) for name in both])
    actions = _numbered(taken)
    transitions = Transitions(
        pair=np.array([states[s] * len(actions) + actions[a] for s, a in zip(sources, taken, strict=True)]),
        next_state=np.array([states[name] for name in targets]),
        probability=table.numbers("probability").copy(),
        reward=table.numbers(paid).copy(),
        terminated=table.flags("done") if "done" in table.headings else np.zeros(len(table), bool),
    )
    if not format_1 and COUNTS not in table.headings:
        if re.search(r"(gamma|γ|discount)\W*\d", table.title, re.IGNORECASE):
            table.remark("the discount above the header is not read. Give it as --gamma, or gamma= in Python.")
        _ignore_other_columns(table, (*COLUMNS, "done", "cost"))
        _check_state_names(table, transitions.terminated, declared)
    options = {"states": list(states), "actions": list(actions), "costs": paid == "cost"}
    return Listing(transitions, (len(states), len(actions)), options | {"lines": table.frame.index.to_numpy()})


def read_policy(path: Path, mdp: FiniteMDP) -> np.ndarray:
    """Probabilities [S, A], from the columns state, action and, for a stochastic policy, probability."""
    table = _read(path, ("state", "action"), ("probability",), other_names=True)
    _ignore_other_columns(table, ("state", "action", "probability"))
    table.require_filled("state")
    states, actions = table.cells("state"), table.cells("action")
    chances = table.numbers("probability") if "probability" in table.headings else np.ones(len(states))
    policy = np.zeros(mdp.action_mask.shape)
    for row, (name, action, chance) in enumerate(zip(states, actions, chances, strict=True)):
        try:
            if not mdp.terminal[state := mdp.state_index(name)]:
                policy[state, mdp.action_index(action)] += chance
        except UserError as error:
            raise table.fault(row, str(error)) from None
    return policy


def _read(path: Path, required: Sequence[str], optional: Sequence[str], other_names: bool) -> Table:
    """The file, with those of its columns that we know under our own names."""
    table = read_table(path, _HEADINGS)
    names = _own_names(table.headings, other_names)
    names = {heading: name for heading, name in names.items() if name in (*required, *optional)}
    for name in names.values():
        if list(names.values()).count(name) > 1:
            raise UserError(f"{path}: two columns are called {name}. Delete one.")
    given = {"reward" if name == "cost" else name for name in names.values()}
    if lacking := [name for name in required if name not in given]:
        found = f"has no {lacking[0]} column. {table.list_headings()}" if given else "has no header."
        raise UserError(f"{path} {found} Its first line should be: {','.join(required)}")
    others = {heading_key(heading): heading for heading in table.headings if heading not in names}
    for name in set(optional) - {"cost", *names.values()}:
        if close := difflib.get_close_matches(name, others, 1, cutoff=0.7):
            raise UserError(f"{path}: unknown column {others[close[0]]!r}. Did you mean {name}?")
    if not len(table):
        raise UserError(f"{path} has no rows under its header. Add some.")
    frame = table.frame.rename(columns=names)
    return dataclasses.replace(table, frame=frame, name_columns=("state", "action", "next_state"))


def _own_names(headings: list[str], other_names: bool) -> dict[str, str]:
    """Our name for each heading that we know."""
    names: dict[str, str] = {}
    for own in _OTHER_NAMES:
        keys = (heading_key(own), *_SHORT_NAMES.get(own, "").split())
        names |= {heading: own for heading in headings if heading_key(heading) in keys}
    found = set(names.values())
    found |= {"reward", "cost"} if found & {"reward", "cost"} else set()
    for own, others in _OTHER_NAMES.items() if other_names else ():
        keys = () if own in found else (heading_key(own), *others.split())
        names |= {heading: own for heading in headings if re.sub("^i[ds]|id$", "", heading_key(heading)) in keys}
    return names


def _ignore_other_columns(table: Table, known: Sequence[str]) -> None:
    """Names them. One of yes and no is refused, as it most likely means something."""
    others = [heading for heading in table.headings if heading not in known]
    for heading in others:
        cells, key = table.cells(heading), heading_key(heading)
        said = {cell.lower() for cell in cells}
        numbering = re.fullmatch(r"unnamed\d+|id|index|row|n|no", key) and len(said) == len(cells)
        says = table.holds_flags(heading) and set(table.sample(heading)) - {"0"}
        if says and not numbering and not key.startswith("note"):
            raise UserError(
                f"{table.source}: the column {heading!r} holds yes and no, and would be ignored. "
                "If it marks the transitions that end an episode, call it done. If not, call it note."
            )
        groups = [cell for cell in said if re.fullmatch(r"\d{3}(\.\d+)?", cell)]
        is_note = table.separator == "," and key.startswith(("note", "comment"))
        if is_note and groups and ("" in said or min(groups) < "1"):
            raise table.fault(
                cells.index(min(groups)),
                f"the {heading} {min(groups)!r} looks like the rest of a number. Type 1000 without its comma.",
            )
    if ignored := [repr(heading) for heading in others if not table.is_blank(heading).all()]:
        table.remark(f"ignoring the column{'s' if len(ignored) > 1 else ''} {', '.join(ignored)}.")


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


def _without_declarations(table: Table) -> tuple[Table, set[str]]:
    """Takes out the rows that hold a state's name alone, which say that the name is meant. Returns those names."""
    read = [name for name in (*COLUMNS[1:], "done", "cost") if name in table.headings]
    declares = np.logical_and.reduce([table.is_blank(name) for name in read])
    if declares.all():
        raise UserError(f"{table.source} has no transitions under its header. Add some.")
    declared = table.with_frame(table.frame[declares]).cells("state")
    return table.with_frame(table.frame[~declares]), set(declared)


def _check_state_names(table: Table, terminated: np.ndarray, declared: set[str]) -> None:
    """A mistyped next state would be a new terminal one, and a mistyped state would take another's action."""
    sources, targets = table.cells("state"), table.cells("next_state")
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
                table.cells(column).index(name),
                f"the {column} {name!r} {fault}. Did you mean {meant!r}? Spell them alike or, if it is meant, "
                f"add a row with only {name!r}, in the state column.",
            )
    if terminal:
        more = f" and {len(terminal) - 10:,} more" if len(terminal) > 10 else ""
        table.remark(f"terminal, for lack of rows: {', '.join(repr(name[:60]) for name in terminal[:10])}{more}.")

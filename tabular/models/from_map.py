"""Reads a grid world from a text map: rows of one-character cells, and definitions such as `G = 1 end`."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from qcade_core.errors import UserError
from qcade_core.tables.numbers import is_number, parse_number
from tabular.display.grid import WALL, Grid, Mark
from tabular.models.finite_mdp import DEFAULT_GAMMA
from tabular.models.transitions import TransitionList

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
MOST_CELLS = 4_000_000
_SETTINGS = {"step": (-1e100, 1e100), "slip": (0, 1), "gamma": (0, 1)}  # each with its range
_DEFINITION = re.compile(r"\s*(\S|[^\W\d]+)\s*=(.*)")


class Cell(NamedTuple):
    reward: float = 0.0  # paid on entering it
    effect: str = ""  # "end", "restart", or none


def looks_like_map(text: str) -> bool:
    """Returns whether text that has no CSV header is a map, and not a CSV table whose header is missing."""
    defines = any(_DEFINITION.fullmatch(line) for line in text.splitlines())
    return defines or bool(text.strip() and not re.search(r"[,;|]|\w\w\t", text))


def read_map(text: str) -> dict[str, Any]:
    """Reads the text of a map, and returns the arguments for `MDP.from_transitions`."""
    letters, kinds, settings = _parse(unicodedata.normalize("NFC", text))
    rows, columns = np.nonzero(letters != "#")
    states = np.full(letters.shape, WALL)
    states[rows, columns] = everywhere = np.arange(len(rows))
    letter_of = letters[rows, columns].tolist()
    pays = np.array([kinds[letter].reward for letter in letter_of])
    effect = np.array([kinds[letter].effect for letter in letter_of], str)
    acting = everywhere[effect == ""]
    if not len(acting):
        raise UserError("The map has no cell to stand in. Add an S or a dot.")
    starts = np.flatnonzero(letters[rows, columns] == "S") if "S" in letter_of else acting
    if len(starts) > 1 and "restart" in effect:
        raise UserError("A cell that restarts needs one place to restart from. Give the map exactly one S.")

    walled, slip, parts = np.pad(states, 1, constant_values=WALL), settings.get("slip", 0), []
    for action, (down, right) in enumerate(MOVES.values()):
        for (dr, dc), chance in (((down, right), 1 - slip), ((right, down), slip / 2), ((-right, -down), slip / 2)):
            entered = walled[rows[acting] + 1 + dr, columns[acting] + 1 + dc]
            reward = settings.get("step", 0) + np.where(entered == WALL, 0, pays[entered])
            next_state = np.where(entered == WALL, acting, entered)
            next_state[effect[next_state] == "restart"] = starts[0]
            pair, chances = acting * len(MOVES) + action, np.full(len(acting), float(chance))
            parts.append((pair, next_state, chances, reward, effect[next_state] == "end"))

    return {
        "transitions": TransitionList(*map(np.concatenate, zip(*parts, strict=True))),
        "shape": (len(rows), len(MOVES)),
        "gamma": settings.get("gamma", DEFAULT_GAMMA),
        "states": [f"{row},{column}" for row, column in zip(rows.tolist(), columns.tolist(), strict=True)],
        "actions": list(MOVES),
        "start": np.bincount(starts, minlength=len(rows)) / len(starts),
        "grid": Grid(states, _marks(letter_of, kinds)),
    }


def _parse(text: str) -> tuple[np.ndarray, dict[str, Cell], dict[str, float]]:
    """Returns the map's characters [rows, columns], the meaning of each character, and settings such as `step`."""
    rows: dict[int, str] = {}
    kinds: dict[str, Cell] = {}
    settings: dict[str, float] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if definition := _DEFINITION.fullmatch(line):
            try:
                _define(definition[1], definition[2].strip(), kinds, settings)
            except UserError as error:
                raise UserError(f"line {number}: {error}") from None
        elif line.strip():
            rows[number] = line.strip()
    kinds = {".": Cell(), "S": Cell()} | kinds
    if not rows:
        raise UserError("The map has no rows. Type one on each line, such as: S..G")
    cells = [(number, cell) for number, row in rows.items() for cell in row.split()]
    if all(len(cell) == 1 for _, cell in cells):  # spaces or tabs between the cells
        rows = {number: "".join(row.split()) for number, row in rows.items()}
    elif len(cells) > len(rows):
        for number, cell in cells:
            if len(cell) > 1 and is_number(cell):
                cure = f"Type {cell} as G, and add a line: G = {cell} end"
                raise UserError(f"line {number}: a cell is one character. {cure}")
    (first, top), known = next(iter(rows.items())), {*kinds, "#"}
    for number, row in rows.items():
        if strange := next((letter for letter in row if letter not in known), None):
            advice = f"Type a wall as #. For any other cell, add a line such as: {strange} = 1 end"
            cure = "Type a free cell as a dot." if strange.isspace() else advice
            if len(set(row) - known) > 4:
                cure = "If this line is a title or a comment, delete it."
            raise UserError(f"line {number}: the cell {strange!r} is not defined. {cure}")
        if len(row) != len(top):
            raise UserError(
                f"line {number}: this row has {len(row)} cells, and line {first} has {len(top)}. Fill it up with #."
            )
    if len(rows) * len(top) > MOST_CELLS:
        raise UserError(f"A map has at most {MOST_CELLS:,} cells. Give tabular.MDP a sparse matrix instead.")
    return np.array([list(row) for row in rows.values()]), kinds, settings


def _define(name: str, meaning: str, kinds: dict[str, Cell], settings: dict[str, float]) -> None:
    """Adds one definition line of a map to `kinds` if it defines a cell, or to `settings` if it gives a setting."""
    name = "gamma" if name == "γ" else name if len(name) == 1 else name.lower()
    if name in kinds or name in settings:
        raise UserError(f"{name} is defined twice. Delete one of them.")
    if name in _SETTINGS:
        low, high = _SETTINGS[name]
        value = _number(meaning, f"{name} = 0.2")
        if not low <= value <= high:
            raise UserError(f"{name} must be from {low:g} to {high:g}, not {meaning}.")
        settings[name] = value
    elif len(name) > 1:
        raise UserError(f"{name[:40]!r} is neither one character nor one of {', '.join(_SETTINGS)}.")
    else:
        parts = re.fullmatch(r"(.*?)[\s,;]*(end|restart|)", meaning.lower())
        assert parts
        if re.search("wall|block|obstacle", parts[1]):
            raise UserError(f"a wall is always #. Type # in place of {name} in the map, and delete this line.")
        kinds[name] = Cell(_number(parts[1], f"{name} = 1 end") if parts[1] or not parts[2] else 0, parts[2])
        if name == "#" or (name in "S." and parts[2]):
            raise UserError(f"{name} keeps its meaning. Choose another character for such a cell.")


def _number(text: str, example: str) -> float:
    try:
        return parse_number(text, decimal_mark="." if "," not in text else None)
    except ValueError:
        raise UserError(f"cannot read {text[:40]!r} as one number. Type the line as: {example}") from None


def _marks(letter_of: list[str], kinds: dict[str, Cell]) -> dict[int, Mark]:
    marks = {}
    for letter, (reward, effect) in kinds.items():
        pay = f"{reward:+g}".replace("-", "−") if reward else ""
        if effect:
            kind: Any = "cliff" if effect == "restart" else "goal" if reward >= 0 else "pit"
            marks[letter] = Mark(kind, f"{letter}\n{pay}".strip())
        elif reward and letter not in "S.":
            marks[letter] = Mark("note", pay)
    return {state: marks[letter] for state, letter in enumerate(letter_of) if letter in marks}

"""Models and policies from CSV files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from qcade_core.errors import UserError
from tabular.models.csv_table import Table, read_table
from tabular.models.mdp import MDP
from tabular.models.transitions import Transitions

_YES = {"1", "1.0", "true", "t", "yes", "y", "x", "done"}
_NO = {"", "0", "0.0", "false", "f", "no", "n"}


def read_model(path: Path, gamma: float) -> MDP:
    table = read_table(path, ("state", "action", "next_state", "probability", "reward|cost"), ("done",))
    if "reward" in table.columns and "cost" in table.columns:
        raise UserError(f"{path} has both a reward and a cost column. Keep one.")
    paid = "cost" if "cost" in table.columns else "reward"
    sources, taken, targets = map(table.names, ("state", "action", "next_state"))
    _refuse_near_misses(table)
    states = _numbered([name for both in zip(sources, targets, strict=True) for name in both])
    actions = _numbered(taken)
    transitions = Transitions(
        pair=np.array([states[s] * len(actions) + actions[a] for s, a in zip(sources, taken, strict=True)]),
        next_state=np.array([states[name] for name in targets]),
        probability=np.array(table.numbers("probability")),
        reward=np.array(table.numbers(paid)),
        done=_endings(table),
    )
    options = {"states": list(states), "actions": list(actions), "costs": paid == "cost"}
    try:
        shape = len(states), len(actions)
        return MDP.from_transitions(transitions, shape, gamma, lines=np.array(table.lines), **options)
    except UserError as error:
        raise UserError(f"{path}: {error}{_lookalikes(states, actions)}") from None


def read_policy(path: Path, mdp: MDP) -> np.ndarray:
    """Probabilities [S, A], from the columns state, action and, for a stochastic policy, probability."""
    table = read_table(path, ("state", "action"), ("probability",))
    states, actions = table.names("state"), table.columns["action"]
    chances = table.numbers("probability") if "probability" in table.columns else [1.0] * len(states)
    policy = np.zeros(mdp.offered.shape)
    for row, (name, action, chance) in enumerate(zip(states, actions, chances, strict=True)):
        try:
            if not mdp.terminal[state := mdp.state_index(name)]:
                policy[state, mdp.action_index(action)] += chance
        except UserError as error:
            raise table.fault(row, str(error)) from None
    return policy


def _numbered(names: list[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names))}


def _endings(table: Table) -> np.ndarray:
    cells = [cell.lower() for cell in table.columns.get("done", [""] * len(table.lines))]
    for row, cell in enumerate(cells):
        if cell not in _YES and cell not in _NO:
            raise table.fault(row, f"done is {cell[:40]!r}. Type true or false, or 1 or 0.")
    return np.array([cell in _YES for cell in cells])


def _refuse_near_misses(table: Table) -> None:
    """A next state that is spelt another way would silently be terminal."""
    acting = set(table.columns["state"])
    spellings = {_plain(name): name for name in acting}
    for row, name in enumerate(table.columns["next_state"]):
        if name not in acting and (meant := spellings.get(_plain(name))):
            cure = "Spell them alike, or rename one."
            raise table.fault(row, f"the next_state {name!r} has no rows, but {meant!r} has. {cure}")


def _lookalikes(*groups: Iterable[str]) -> str:
    """Names such as Aa and aa may be meant, so they are mentioned only once something is wrong."""
    for names in groups:
        spellings: dict[str, str] = {}
        for name in names:
            if (first := spellings.setdefault(_plain(name), name)) != name:
                return f" Note that {first!r} and {name!r} count as different names."
    return ""


def _plain(name: str) -> str:
    return " ".join(name.casefold().split()).removesuffix(".0")

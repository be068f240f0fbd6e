"""The models that come with qcade, by name."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from qcade_core.errors import UserError
from tabular.models.mdp import MDP
from tabular.models.transitions import from_rows

Row = tuple[str, str, str, float, float, bool]  # state, action, next state, probability, reward, terminated
MOST_ARMS = 10_000


def mario() -> MDP:
    moves = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
    rows: list[Row] = []
    for cell in range(9):
        state, (row, column) = str(cell + 1), divmod(cell, 3)
        reward = {"3": 1, "6": -10}.get(state, 0)
        for action, (down, right) in moves.items():
            target = 3 * min(max(row + down, 0), 2) + min(max(column + right, 0), 2)
            landings = {"3": 0.8, "2": 0.2} if (state, action) == ("6", "up") else {str(target + 1): 1.0}
            rows += [(state, action, landing, chance, reward, False) for landing, chance in landings.items()]
    return _model(rows, 0.9, start=[1 / 9] * 9, grid=(3, 3))


def machine() -> MDP:
    rows: list[Row] = []
    for state in ("dirty", "clean", "painted"):
        painted = {"painted": 0.8, "clean": 0.1, "dirty": 0.1} if state == "clean" else {state: 1.0}
        rows += [(state, "wash", "clean", 0.9, -3, False), (state, "wash", "dirty", 0.1, -3, False)]
        rows += [(state, "paint", result, chance, -3, False) for result, chance in painted.items()]
        rows += [(state, "eject", "ejected", 1, 10 if state == "painted" else 0, True)]
    rows += [("ejected", action, "ejected", 1, 0, True) for action in ("wash", "paint", "eject")]
    return _model(rows, 0.99)


def three_state() -> MDP:
    rows: list[Row] = []
    for state, after_b in {"a": "c", "b": "a", "c": "c"}.items():
        rows += [(state, "A", "b", 1, float(state == "b"), False), (state, "B", after_b, 1, 0, False)]
    return _model(rows, 0.9)


def bandit(arms: int | Sequence[float] = 5) -> MDP:
    """`arms` is each arm's chance of paying 1, or a number of arms, whose chances are then evenly spread."""
    if isinstance(arms, int) and 1 <= arms <= MOST_ARMS:
        arms = [(arm + 0.5) / arms for arm in range(arms)]
    if not (
        isinstance(arms, list | tuple)
        and 1 <= len(arms) <= MOST_ARMS
        and all(isinstance(chance, numbers.Real) and 0 <= float(chance) <= 1 for chance in arms)
    ):
        raise UserError(f"arms must be a count up to {MOST_ARMS:,}, or chances to win such as arms=[0.2,0.8].")
    rows: list[Row] = []
    for arm, chance in enumerate(arms, 1):
        rows += [("start", f"arm{arm}", "start", p, pay, True) for p, pay in ((chance, 1), (1 - chance, 0))]
    return _model(rows, 0.99)


MODELS: dict[str, Callable[..., MDP]] = {
    "mario": mario,
    "machine": machine,
    "three-state": three_state,
    "bandit": bandit,
}


def _model(rows: list[Row], gamma: float, **options: Any) -> MDP:
    states = {name: number for number, name in enumerate(dict.fromkeys(row[0] for row in rows))}
    actions = {name: number for number, name in enumerate(dict.fromkeys(row[1] for row in rows))}
    numbered = ((states[s], actions[a], states[landing], p, r, end) for s, a, landing, p, r, end in rows)
    transitions, shape = from_rows(numbered, len(actions)), (len(states), len(actions))
    return MDP.from_transitions(transitions, shape, gamma, states=list(states), actions=list(actions), **options)

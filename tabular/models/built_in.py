"""Builds the models that come with qcade, such as `mario` and `gambler`."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from tabular.display.grid import Grid, Mark
from tabular.models.from_map import MOVES
from tabular.models.mdp import MDP
from tabular.models.transitions import from_rows, positions_by_name

Row = tuple[str, str, str, float, float, bool]  # state, action, next state, probability, reward, terminated
MOST_ARMS = 10_000
HIGHEST_GOAL = 2_000
MOST_CARS = 20


def mario() -> MDP:
    rows: list[Row] = []
    for cell in range(9):
        state, (row, column) = str(cell + 1), divmod(cell, 3)
        reward = {"3": 1, "6": -10}.get(state, 0)
        for action, (down, right) in MOVES.items():
            target = 3 * min(max(row + down, 0), 2) + min(max(column + right, 0), 2)
            landings = {"3": 0.8, "2": 0.2} if (state, action) == ("6", "up") else {str(target + 1): 1.0}
            rows += [(state, action, landing, chance, reward, False) for landing, chance in landings.items()]
    grid = Grid(np.arange(9).reshape(3, 3), {2: Mark("note", "+1"), 5: Mark("note", "−10")})
    return _model(rows, 0.9, start=[1 / 9] * 9, grid=grid)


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
    """Builds a bandit whose arms pay 0 or 1, with one pull in each episode.

    `arms` lists each arm's chance of paying 1. If it is a count instead, the chances are spread evenly from 0 to 1.
    """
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


def gambler(heads: float = 0.4, goal: int = 100) -> MDP:
    """Builds the gambler's problem (Sutton and Barto 2018, example 4.3).

    States are capital and actions are stakes. A stake wins with the chance `heads`, and reaching `goal` pays 1.
    """
    if not (isinstance(heads, numbers.Real) and 0 <= float(heads) <= 1):
        raise UserError(f"heads must be a chance from 0 to 1, not {heads!r}.")
    if not (isinstance(goal, numbers.Integral) and 2 <= int(goal) <= HIGHEST_GOAL):
        raise UserError(f"goal must be a whole number from 2 to {HIGHEST_GOAL:,}, not {goal!r}.")
    stakes = range(1, goal // 2 + 1)
    rows = (
        (capital, stake - 1, after, chance, float(after == goal), False)
        for capital in range(1, goal)
        for stake in stakes[: min(capital, goal - capital)]
        for after, chance in ((capital + stake, heads), (capital - stake, 1 - heads))
    )
    shape = goal + 1, len(stakes)
    return MDP.from_transitions(from_rows(rows, len(stakes)), shape, 1, actions=stakes, start=goal // 2)


def car_rental() -> MDP:
    """Builds the car rental problem (Sutton and Barto 2018, example 4.2).

    A state is the number of cars at each of two sites. An action moves cars from the first site to the second.
    """
    cars, moves = np.arange(MOST_CARS + 1), np.arange(-5, 6)
    (first_next, first_rented), (second_next, second_rented) = _rental_day(3, 3), _rental_day(4, 2)
    # The cars at each site in the morning, for every state and action: [21, 21, 11]
    mornings = np.broadcast_arrays(cars[:, None, None] - moves, cars[None, :, None] + moves)
    first, second = np.minimum(mornings, MOST_CARS)
    states = len(cars) ** 2
    P = first_next[first][..., None] * second_next[second][..., None, :]
    R = 10 * (first_rented[first] + second_rented[second]) - 2 * abs(moves)
    axes = "cars at the first site", "cars at the second site"
    return MDP(
        P.reshape(states, len(moves), states),
        R.reshape(states, -1),
        0.9,
        offered=((first >= 0) & (second >= 0)).reshape(states, -1),
        states=[f"{here},{there}" for here in cars for there in cars],
        actions=moves.tolist(),
        start="10,10",
        grid=Grid(np.arange(states).reshape(len(cars), -1), axes=axes, row_0_below=True),
    )


def _rental_day(mean_requests: float, mean_returns: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns one rental site's transition matrix for a day [21, 21], and its mean number of rentals [21].

    Both arrays are indexed by the number of cars at the site in the morning.
    """

    def capped_poisson(mean: float, cap: int) -> np.ndarray:
        head = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(cap)]
        return np.array([*head, 1 - sum(head)])

    after_renting, after_returns = np.zeros((2, MOST_CARS + 1, MOST_CARS + 1))
    for cars in range(MOST_CARS + 1):
        after_renting[cars, : cars + 1] = capped_poisson(mean_requests, cars)[::-1]
        after_returns[cars, cars:] = capped_poisson(mean_returns, MOST_CARS - cars)
    counts = np.arange(MOST_CARS + 1)
    return after_renting @ after_returns, counts - after_renting @ counts


MODELS: dict[str, Callable[..., MDP]] = {
    "mario": mario,
    "machine": machine,
    "three-state": three_state,
    "bandit": bandit,
    "gambler": gambler,
    "car-rental": car_rental,
}


def _model(rows: list[Row], gamma: float, **options: Any) -> MDP:
    states, actions = positions_by_name(row[0] for row in rows), positions_by_name(row[1] for row in rows)
    numbered = ((states[s], actions[a], states[landing], p, r, end) for s, a, landing, p, r, end in rows)
    transitions, shape = from_rows(numbered, len(actions)), (len(states), len(actions))
    return MDP.from_transitions(transitions, shape, gamma, states=list(states), actions=list(actions), **options)

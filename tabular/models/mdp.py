"""A finite Markov decision process, checked when it is made and stored sparsely."""

import collections
import functools
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np

from qcade_core.errors import UserError, did_you_mean
from tabular.models.step_limit import fitting_step_limit
from tabular.models.transitions import Outcomes, Transitions, as_numbers, from_arrays, require_within_limits

DEFAULT_GAMMA = 0.99
SUM_TOLERANCE = 1e-5  # lets in float32 and 0.333333; sums are then scaled to exactly 1


class MDP:
    """P is [S, A, S], or SciPy sparse [S * A, S] with row s * A + a. R and `done` are [S, A], or shaped as P.

    `start` is a state, a mapping from states to probabilities, or a distribution [S]; by default, the first
    state. `offered` [S, A] says which actions each state has; a state with none is terminal. With `costs`,
    R is paid rather than earned. `grid` is (rows, columns), for drawing states that lie row by row.

    Once made, a model holds rewards: costs are stored negated.
    """

    def __init__(
        self,
        P: Any,
        R: Any,
        gamma: float = DEFAULT_GAMMA,
        *,
        done: Any = None,
        offered: Any = None,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        start: Any = None,
        costs: bool = False,
        grid: tuple[int, int] | None = None,
    ) -> None:
        outcomes, *shape = from_arrays(P, R, done)
        offered = np.ones(shape, bool) if offered is None else as_numbers("offered", offered) != 0
        if list(offered.shape) != shape:
            raise UserError(f"offered must have the shape {shape}, not {list(offered.shape)}.")
        if not offered.all():
            listed = outcomes.listed()
            outcomes = Outcomes.grouping(listed.select(offered.ravel()[listed.pair]), *shape)
        self._build(outcomes, offered, gamma, states, actions, start, costs, grid)

    @classmethod
    def from_transitions(
        cls,
        transitions: Transitions,
        shape: tuple[int, int],
        gamma: float = DEFAULT_GAMMA,
        *,
        lines: np.ndarray | None = None,
        **options: Any,
    ) -> Self:
        """A state offers the actions that it has transitions for. `lines` numbers them, for messages."""
        require_within_limits(*shape, len(transitions.pair))
        offered = np.zeros(shape, bool)
        offered.flat[transitions.pair] = True
        order = np.argsort(transitions.pair, kind="stable")
        outcomes = Outcomes.grouping(transitions.select(order), *shape)
        mdp = object.__new__(cls)
        mdp._build(outcomes, offered, gamma, lines=None if lines is None else lines[order], **options)
        return mdp

    @staticmethod
    def from_env(env: gym.Env, gamma: float | None = None) -> "MDP":
        """From the transition table `env.unwrapped.P`. Wrappers and time limits are not in that table."""
        from tabular.models.from_gymnasium import read_table

        return read_table(env, gamma)

    @staticmethod
    def from_csv(path: str | Path, gamma: float = DEFAULT_GAMMA) -> "MDP":
        from tabular.models.from_csv import read_model

        return read_model(Path(path), gamma)

    def make_env(self, max_episode_steps: int | None = None, render_mode: str | None = None) -> gym.Env:
        from tabular.models.env import make_env

        return make_env(self, max_episode_steps or self.step_limit, render_mode)

    def with_gamma(self, gamma: float | None) -> Self:
        """The same model under another discount, sharing its arrays. None keeps the discount."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), gamma=self.gamma if gamma is None else _discount(gamma))
        vars(twin).pop("step_limit", None)
        return twin

    @functools.cached_property
    def step_limit(self) -> int:
        return fitting_step_limit(self.transitions, self.start, self.n_actions, self.gamma)

    @functools.cached_property
    def transitions(self) -> Transitions:
        """Sorted by pair. Planning needs only `continuation` and `rewards`."""
        return self._outcomes.listed()

    @functools.cached_property
    def states(self) -> list[str]:
        return self._state_names or list(map(str, range(self.n_states)))

    @functools.cached_property
    def actions(self) -> list[str]:
        return self._action_names or list(map(str, range(self.n_actions)))

    def state_index(self, state: str | int) -> int:
        """Text is a name; a number counts from 0."""
        return _index("state", state, self.n_states, self._state_numbers)

    def action_index(self, action: str | int) -> int:
        return _index("action", action, self.n_actions, self._action_numbers)

    def __repr__(self) -> str:
        return f"MDP({self.n_states:,} states, {self.n_actions:,} actions, gamma={self.gamma:g})"

    def __deepcopy__(self, _: object) -> Self:
        return self  # never changed once made, and Gymnasium deep-copies an environment's arguments

    @functools.cached_property
    def _state_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.states)}

    @functools.cached_property
    def _action_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.actions)}

    def _build(
        self,
        outcomes: Outcomes,
        offered: np.ndarray,
        gamma: float,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        start: Any = None,
        costs: bool = False,
        grid: tuple[int, int] | None = None,
        lines: np.ndarray | None = None,
    ) -> None:
        self.n_states, self.n_actions = offered.shape
        self.gamma, self.offered, self.costs, self.grid = _discount(gamma), offered, costs, grid
        self._state_names = _names("states", states, self.n_states)
        self._action_names = _names("actions", actions, self.n_actions)
        if grid is not None and (len(grid) != 2 or min(grid) < 1 or grid[0] * grid[1] != self.n_states):
            raise UserError(f"grid must be (rows, columns) with {self.n_states:,} cells, not {grid}.")
        self.terminal: np.ndarray = np.zeros(self.n_states, bool)
        if not offered.all():
            self.terminal[:] = ~offered.any(axis=1)
        self.start = self._start_distribution(start)
        self._check_each(outcomes, lines)
        totals = outcomes.sum_by_pair(outcomes.P.data)
        self._check_totals(totals, outcomes.P.indptr, lines)

        if not outcomes.P.data.all():
            listed = outcomes.listed()
            outcomes = Outcomes.grouping(listed.select(listed.probability > 0), *offered.shape)
        P, reward, done = outcomes
        if np.max(abs(totals - 1), where=offered.ravel(), initial=0) > 2 * np.finfo(float).eps:
            P.data /= totals.repeat(np.diff(P.indptr))
        if self.terminal.any():
            done = self.terminal[P.indices] | (False if done is None else done)
        reward = 0.0 - reward if costs else reward
        self._outcomes = outcomes = Outcomes(P, reward, done)
        self.offsets = P.indptr  # pair p has the transitions from offsets[p] up to offsets[p + 1]
        self.rewards = reward if reward.ndim == 2 else outcomes.sum_by_pair(P.data * reward).reshape(offered.shape)
        self.continuation = outcomes.continuation()
        self.never_ends = not (self.terminal.any() or (done is not None and done.any()))

    def _check_each(self, given: Outcomes, lines: np.ndarray | None) -> None:
        rules = (
            ("next state", given.P.indices, 0, self.n_states - 1),
            ("probability", given.P.data, 0, 1 + SUM_TOLERANCE),
            ("cost" if self.costs else "reward", given.reward, -1e100, 1e100),
        )
        for name, column, low, high in rules:
            if column.size and not low <= column.min() <= column.max() <= high:
                fault = int(np.argmin((column >= low) & (column <= high)))
                pair = fault if column.ndim == 2 else given.listed().pair[fault]
                place = self._place(pair, None if lines is None else lines[[fault]])
                limits = f"{low:g} to {round(high):.9g}"
                raise UserError(f"{place}: the {name} is {column.flat[fault]:.9g}. It must be from {limits}.")

    def _check_totals(self, totals: np.ndarray, offsets: np.ndarray, lines: np.ndarray | None) -> None:
        if (wrong := self.offered.ravel() & (abs(totals - 1) > SUM_TOLERANCE)).any():
            pair = int(wrong.argmax())
            place = self._place(pair, None if lines is None else lines[offsets[pair] : offsets[pair + 1]])
            cure = "Look for a missing or repeated row, and type thirds as 1/3."
            if lines is None:
                cure = "Correct them." if totals[pair] else "If the state lacks this action, say so in offered."
            raise UserError(f"{place}: the probabilities sum to {totals[pair]:.6g}, not 1. {cure}")

    def _place(self, pair: int, lines: np.ndarray | None) -> str:
        state, action = divmod(int(pair), self.n_actions)
        place = f"State {self.states[state][:60]!r}, action {self.actions[action][:60]!r}"
        if lines is None:
            return place
        shown = ", ".join(map(str, lines[:6])) + (", …" if len(lines) > 6 else "")
        return f"{place} (line{'s' if len(lines) > 1 else ''} {shown})"

    def _start_distribution(self, start: Any) -> np.ndarray:
        chances = np.zeros(self.n_states)
        if start is None or isinstance(start, str | numbers.Integral):
            chances[0 if start is None else self.state_index(start)] = 1  # type: ignore[arg-type]
        elif isinstance(start, Mapping):
            chances[[self.state_index(state) for state in start]] = as_numbers("start", list(start.values()))
        else:
            chances = as_numbers("start", start)
        if chances.shape != (self.n_states,) or chances.min() < 0 or not abs(chances.sum() - 1) <= SUM_TOLERANCE:
            raise UserError(f"start must be a state, or {self.n_states:,} probabilities that sum to 1.")
        return chances / chances.sum()


def _discount(gamma: float) -> float:
    if not (isinstance(gamma, numbers.Real) and 0 <= float(gamma) <= 1):
        raise UserError(f"gamma must be a number from 0 to 1, not {gamma!r}.")
    return float(gamma)


def _names(kind: str, given: Sequence[Any] | None, count: int) -> list[str] | None:
    if given is None:
        return None
    names = list(map(str, given))
    if len(names) != count:
        raise UserError(f"The model has {count:,} {kind}, and {len(names):,} names for them. Give one each.")
    if len(set(names)) < count:
        raise UserError(f"Two {kind} are called {collections.Counter(names).most_common(1)[0][0]!r}. Rename one.")
    return names


def _index(kind: str, key: str | int, count: int, by_name: dict[str, int]) -> int:
    if isinstance(key, numbers.Integral) and 0 <= int(key) < count:
        return int(key)
    if isinstance(key, str) and key in by_name:
        return by_name[key]
    names = list(by_name)[:1000]
    hint = did_you_mean(str(key), names) or f" It has {', '.join(names[:8])}{', …' if count > 8 else '.'}"
    raise UserError(f"The model has no {kind} {key!r}.{hint}")

"""A finite Markov decision process, checked when it is made and stored sparsely."""

import collections
import functools
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
from scipy import sparse

from qcade_core.errors import UserError, did_you_mean
from tabular.transitions import Transitions, as_numbers, from_arrays, require_within_limits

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
        transitions, *shape = from_arrays(P, R, done)
        offered = np.ones(shape, bool) if offered is None else as_numbers("offered", offered) != 0
        if list(offered.shape) != shape:
            raise UserError(f"offered must have the shape {shape}, not {list(offered.shape)}.")
        if not offered.all():
            transitions = transitions.select(offered.ravel()[transitions.pair])
        self._build(transitions, offered, gamma, states, actions, start, costs, grid)

    @classmethod
    def from_transitions(
        cls, transitions: Transitions, shape: tuple[int, int], gamma: float = DEFAULT_GAMMA, **options: Any
    ) -> Self:
        """A state offers the actions that it has transitions for. `lines` numbers them, for messages."""
        require_within_limits(*shape, len(transitions.pair))
        offered = np.zeros(shape, bool)
        offered.flat[transitions.pair] = True
        mdp = object.__new__(cls)
        mdp._build(transitions, offered, gamma, **options)
        return mdp

    @staticmethod
    def from_env(env: gym.Env, gamma: float | None = None) -> "MDP":
        """From the transition table `env.unwrapped.P`. Wrappers and time limits are not in that table."""
        from tabular.gymnasium_tables import read_table

        return read_table(env, gamma)

    @staticmethod
    def from_csv(path: str | Path, gamma: float = DEFAULT_GAMMA) -> "MDP":
        from tabular.model_file import read_model

        return read_model(Path(path), gamma)

    def make_env(self, max_episode_steps: int = 100, render_mode: str | None = None) -> gym.Env:
        from tabular.model_env import make_env

        return make_env(self, max_episode_steps, render_mode)

    def with_gamma(self, gamma: float | None) -> Self:
        """The same model under another discount, sharing its arrays. None keeps the discount."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), gamma=self.gamma if gamma is None else _discount(gamma))
        return twin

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
        transitions: Transitions,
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
        self.terminal = np.zeros(self.n_states, bool) if offered.all() else ~offered.any(axis=1)
        self.start = self._start_distribution(start)
        self._check_each(transitions, lines)

        kept = transitions
        if not kept.probability.all():
            kept = kept.select(kept.probability > 0)
        if (kept.pair[1:] < kept.pair[:-1]).any():
            kept = kept.select(np.argsort(kept.pair, kind="stable"))
        # Pair p has the transitions from offsets[p] up to offsets[p + 1].
        self.offsets = np.append(0, np.bincount(kept.pair, minlength=offered.size).cumsum()).astype(np.int32)
        totals = self._sum_by_pair(kept.probability)
        self._check_totals(totals, transitions, lines)
        self.transitions = kept = Transitions(
            kept.pair.astype(np.int32, copy=False),
            kept.next_state.astype(np.int32),
            kept.probability / totals[kept.pair],
            0.0 - kept.reward if costs else kept.reward,
            kept.done | self.terminal[kept.next_state] if self.terminal.any() else kept.done,
        )
        self.rewards = self._sum_by_pair(kept.probability * kept.reward).reshape(offered.shape)
        self.continuation = self._continuation()

    def _sum_by_pair(self, values: np.ndarray) -> np.ndarray:
        one_column = np.zeros(len(values), np.int32)
        return sparse.csr_array((values, one_column, self.offsets), (self.offered.size, 1)) @ np.ones(1)

    def _continuation(self) -> sparse.csr_array:
        """P [S * A, S] without the transitions that end the episode, so a row may sum to less than 1."""
        _, next_state, probability, _, done = self.transitions
        offsets = self.offsets
        if done.any():
            offsets = np.append(0, np.cumsum(~done)).astype(np.int32)[offsets]
            next_state, probability = next_state[~done], probability[~done]
        matrix = sparse.csr_array((probability, next_state, offsets), (self.offered.size, self.n_states))
        # SciPy puts a matrix in order in place, which would scramble the arrays shared with `transitions`.
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix

    def _check_each(self, given: Transitions, lines: np.ndarray | None) -> None:
        paid = "cost" if self.costs else "reward"
        rules = (
            ("next state", given.next_state, 0, self.n_states - 1),
            ("probability", given.probability, 0, 1 + SUM_TOLERANCE),
            (paid, given.reward, -1e100, 1e100),
        )
        for name, column, low, high in rules:
            if len(column) and not low <= column.min() <= column.max() <= high:
                fault = int(np.argmin((column >= low) & (column <= high)))
                place = self._place(given.pair[fault], None if lines is None else lines[[fault]])
                raise UserError(
                    f"{place}: the {name} is {column[fault]:g}. It must be from {low:g} to {high:.5g}."
                )

    def _check_totals(self, totals: np.ndarray, given: Transitions, lines: np.ndarray | None) -> None:
        if (wrong := self.offered.ravel() & (abs(totals - 1) > SUM_TOLERANCE)).any():
            pair = int(wrong.argmax())
            place = self._place(pair, None if lines is None else lines[given.pair == pair])
            cure = "Look for a missing or repeated row, and type thirds as 1/3."
            if lines is None:
                cure = (
                    "Correct them." if totals[pair] else "If the state lacks this action, say so in offered."
                )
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
        if (
            chances.shape != (self.n_states,)
            or chances.min() < 0
            or not abs(chances.sum() - 1) <= SUM_TOLERANCE
        ):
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
        raise UserError(
            f"Two {kind} are called {collections.Counter(names).most_common(1)[0][0]!r}. Rename one."
        )
    return names


def _index(kind: str, key: str | int, count: int, by_name: dict[str, int]) -> int:
    if isinstance(key, numbers.Integral) and 0 <= int(key) < count:
        return int(key)
    if isinstance(key, str) and key in by_name:
        return by_name[key]
    names = list(by_name)[:1000]
    hint = did_you_mean(str(key), names) or f" It has {', '.join(names[:8])}{', …' if count > 8 else '.'}"
    raise UserError(f"The model has no {kind} {key!r}.{hint}")

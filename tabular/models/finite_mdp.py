"""Checks and stores the arrays and names of a finite Markov decision process."""

import copy
import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from qcade_core.errors import UserError
from tabular.display.grid import Grid
from tabular.models.from_arrays import as_float_array
from tabular.models.labels import Labels
from tabular.models.transitions import GroupedTransitions, TransitionList

DEFAULT_GAMMA = 0.99
SUM_TOLERANCE = 1e-5  # allows for float32 and for 0.333333; sums are then scaled to exactly 1
UNKNOWN_START = object()


class FiniteMDP:
    """Holds a finite Markov decision process with S states and A actions. The subclass `MDP` adds the constructors.

    A pair is a state and an action, and has the number state * A + action.

    Attributes:
        action_mask: [S, A], true for each legal action.
        terminal: [S], true for each state that has no legal action.
        rewards: [S, A], the expected rewards. Costs are stored as negative rewards.
        sign: -1 for a model of costs and otherwise 1. It turns stored rewards into the user's own numbers.
        continuation: Sparse [S * A, S], the transition probabilities without those that end the episode.
        start: [S], the start distribution, or None if it is not known.
        offsets: [S * A + 1]. The transitions of pair p are the entries offsets[p]:offsets[p + 1] of `transitions`.
    """

    def __init__(
        self,
        outcomes: GroupedTransitions,
        action_mask: np.ndarray,
        gamma: float,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        start: Any = None,
        costs: bool = False,
        grid: tuple[int, int] | Grid | None = None,
        lines: np.ndarray | None = None,
    ) -> None:
        """Checks the model and stores it. `lines` gives each transition's line in its file, for error messages."""
        self.n_states, self.n_actions = action_mask.shape
        self.gamma, self.action_mask, self.costs = _discount(gamma), action_mask, costs
        self.sign = -1 if costs else 1
        self.state_labels = Labels("state", self.n_states, states)
        self.action_labels = Labels("action", self.n_actions, actions)
        self.grid = grid if grid is None or isinstance(grid, Grid) else Grid.row_by_row(grid, self.n_states)
        self.terminal: np.ndarray = np.zeros(self.n_states, bool)
        if not action_mask.all():  # far quicker than `any` along many short rows
            self.terminal[:] = ~action_mask.any(axis=1)
        self.start = None if start is UNKNOWN_START else self._start_distribution(start)
        self._check_each(outcomes, lines)
        totals = outcomes.sum_by_pair(outcomes.P.data)
        self._check_totals(totals, outcomes.P.indptr, lines)

        P, reward, terminated = outcomes if outcomes.P.data.all() else outcomes.select(outcomes.P.data > 0)
        if np.max(abs(totals - 1), where=action_mask.ravel(), initial=0) > 2 * np.finfo(float).eps:
            P.data /= totals.repeat(np.diff(P.indptr))
        if self.terminal.any():
            terminated = self.terminal[P.indices] | (False if terminated is None else terminated)
        reward = 0.0 - reward if costs else reward
        self._outcomes = outcomes = GroupedTransitions(P, reward, terminated)
        self.offsets = P.indptr
        self.rewards = reward if reward.ndim == 2 else outcomes.sum_by_pair(P.data * reward).reshape(action_mask.shape)
        self.continuation = outcomes.continuation()
        self.never_ends = not (self.terminal.any() or (terminated is not None and terminated.any()))

    def with_gamma(self, gamma: float | None) -> Self:
        """Returns a copy of the model with the discount `gamma`, or with the same discount if `gamma` is None."""
        changed = copy.copy(self)
        changed.gamma = self.gamma if gamma is None else _discount(gamma)
        return changed

    @functools.cached_property
    def transitions(self) -> TransitionList:
        """All of the model's transitions as parallel arrays, sorted by state and then by action."""
        return self._outcomes.to_list()

    @property
    def states(self) -> list[str]:
        return self.state_labels.names

    @property
    def actions(self) -> list[str]:
        return self.action_labels.names

    def state_index(self, state: Any) -> int:
        """Returns the position, counted from 0, of the state that has the name `state`.

        A number is taken as a position already, unless the model's states are named by numbers.
        """
        return self.state_labels.index(state)

    def action_index(self, action: Any) -> int:
        """Returns the position, counted from 0, of the action that has the name `action`."""
        return self.action_labels.index(action)

    def known_start(self) -> np.ndarray:
        """Returns the start distribution [S], or raises an error if it is not known."""
        if self.start is None:
            raise UserError("This model's start is not known. Give it: MDP.from_env(env, start=…)")
        return self.start

    def __deepcopy__(self, _: object) -> Self:
        return self  # Gymnasium deep-copies an environment's arguments

    def _check_each(self, given: GroupedTransitions, lines: np.ndarray | None) -> None:
        rules = (
            ("next state", given.P.indices, 0, self.n_states - 1),
            ("probability", given.P.data, 0, 1 + SUM_TOLERANCE),
            ("cost" if self.costs else "reward", given.reward, -1e100, 1e100),
        )
        for name, column, low, high in rules:
            if column.size and not low <= column.min() <= column.max() <= high:
                fault = int(np.argmin((column >= low) & (column <= high)))
                pair = fault if column.ndim == 2 else given.to_list().pair[fault]
                place = self._place(pair, None if lines is None else lines[[fault]])
                limits = f"{low:g} to {round(high):.9g}"
                raise UserError(f"{place}: the {name} is {column.flat[fault]:.9g}. It must be from {limits}.")

    def _check_totals(self, totals: np.ndarray, offsets: np.ndarray, lines: np.ndarray | None) -> None:
        wrong = self.action_mask.ravel() & (abs(totals - 1) > SUM_TOLERANCE)
        if wrong.any():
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
        if start is None:
            chances[0] = 1
        elif np.isscalar(start) or (isinstance(start, tuple) and self.state_labels.find(start) is not None):
            chances[self.state_index(start)] = 1
        elif isinstance(start, Mapping):
            chances[[self.state_index(state) for state in start]] = as_float_array("start", list(start.values()))
        else:
            chances = as_float_array("start", start)
        if chances.shape != (self.n_states,) or chances.min() < 0 or not abs(chances.sum() - 1) <= SUM_TOLERANCE:
            raise UserError(f"start must be a state, or {self.n_states:,} probabilities that sum to 1.")
        return chances / chances.sum()


def _discount(gamma: float) -> float:
    if not (isinstance(gamma, numbers.Real) and 0 <= float(gamma) <= 1):
        raise UserError(f"gamma must be a number from 0 to 1, not {gamma!r}.")
    return float(gamma)

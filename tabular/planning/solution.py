"""Defines `Solution` and `Trace`, the results of planning, with their tables and plots."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tabular.display.text import REPR_ROWS, ShownAsTable, TextTable, decimals, label, more_rows, number
from tabular.display.values import Values
from tabular.models.mdp import MDP
from tabular.models.views import values_on

if TYPE_CHECKING:  # Matplotlib loads only once something is drawn
    from matplotlib.figure import Figure

    from tabular.display.animation import Animation

MOST_ACTION_COLUMNS = 12
TIE_ROUNDING = 1e-13  # Q-values tie if they differ by less than this share of the largest value


@dataclasses.dataclass(frozen=True, repr=False)
class Solution(ShownAsTable):
    """Holds the values and the policy that `solve` or `evaluate` found. For a model of costs, values are costs."""

    mdp: MDP
    values: np.ndarray  # [S]
    policy: np.ndarray  # [S]; −1 in a terminal state. Of a stochastic policy, the likeliest action
    error_bound: float  # no entry of `values` is further than this from the truth
    converged: bool
    method: str
    iterations: int
    values_next: np.ndarray  # [S], what `q` is a backup of: the values a step later, or a sweep earlier
    policies: np.ndarray | None = None  # [H, S] with a horizon; row t is for step t, with H − t steps to go
    probabilities: np.ndarray | None = None  # [S, A], of a policy that was given
    trace: "Trace | None" = None  # if one was asked for
    traced: bool = False  # this solution is the last entry of a trace

    @functools.cached_property
    def q(self) -> np.ndarray:
        """The Q-values [S, A]. An illegal action has −inf, or +inf in a model of costs."""
        mdp = self.mdp
        future = (mdp.continuation @ self.values_next).reshape(mdp.action_mask.shape)
        return np.where(mdp.action_mask, mdp.sign * mdp.rewards + mdp.gamma * future, mdp.sign * -np.inf)

    @property
    def start_value(self) -> float | None:
        """The mean value over the start distribution, or None if the start is not known."""
        return None if self.mdp.start is None else float(self.mdp.start @ self.values)

    @property
    def chosen(self) -> np.ndarray:
        """A mask [S, A] of the actions that tie for best, or of the actions that an evaluated policy uses."""
        if self.probabilities is not None:
            return self.probabilities > 0
        q = self.mdp.sign * self.q
        margin = 2 * self.error_bound if self.converged else TIE_ROUNDING * abs(self.values).max()
        return self.mdp.action_mask & (q >= q.max(axis=1, keepdims=True) - margin)

    @property
    def title(self) -> str:
        """A short caption for the values, such as "optimal, γ = 0.9"."""
        subject = "optimal" if self.probabilities is None else "a policy's values"
        if self.method == "backward-induction":
            return f"{subject}, γ = {self.mdp.gamma:.12g}, {self.iterations:,} to go"
        if not self.converged or self.traced:
            unit = "sweep" if self.method in ("value-iteration", "iteration") else "step"
            method = self.method.replace("-", " ") if self.probabilities is None else "policy evaluation"
            subject = f"{method}, {unit} {self.iterations:,}" + (" (converged)" if self.converged else "")
        return f"{subject}, γ = {self.mdp.gamma:.12g}"

    def plot(self, show: str | None = None, *, start: Any = None, title: str | None = None, ax: Any = None) -> "Figure":
        """Draws the values and the policy.

        Args:
            show: The one panel to draw: "v", "q" or "policy". Default: the panels that suit the model.
            start: On a grid, the state from which to draw the policy's path. Default: the model's start, if it has only
                one.
            title: A title to replace the default.
            ax: Matplotlib axes in which to draw one panel.

        Returns:
            A Matplotlib figure.
        """
        from tabular.display.plots import plot

        return plot(self.to_values(title, start), show, ax)

    def to_values(self, title: str | None = None, start: Any = None) -> Values:
        """Returns the arrays and names that a plot needs. The path stops at a state whose action is undecided."""
        settled = (self.chosen.sum(axis=1) == 1) | (self.converged and self.probabilities is None)
        policy = np.where(settled & (self.policies is None), self.policy, -1)
        return values_on(self.mdp, title or self.title, self.values, self.q, self.chosen, policy, start)

    def table(self, rows: int = REPR_ROWS) -> TextTable:
        """Returns a printable table of V, Q and the policy for the first `rows` states. A * marks each best action."""
        mdp, places, chosen = self.mdp, decimals(self.values), self.chosen
        actions = mdp.actions if mdp.n_actions <= MOST_ACTION_COLUMNS else []
        cells = []
        for state in range(min(rows, mdp.n_states)):
            q = [
                ("*" if best else "") + number(value, places) if legal else "-"
                for value, best, legal in zip(self.q[state], chosen[state], mdp.action_mask[state], strict=True)
            ]
            value, choice = number(self.values[state], places), self._choice(state, chosen[state])
            cells.append([label(mdp.states[state]), value, *q[: len(actions)], choice])
        headings = ["state", "V", *(f"Q({label(action)})" for action in actions), "policy"]
        above = self.title + (". Values are costs: less is better." if mdp.costs else "")
        return TextTable(headings, cells, range(1, 2 + len(actions)), above, more_rows(mdp.n_states, rows, "states"))

    def summary(self) -> str:
        """Returns two lines of text, which give the value at the start and the error bound."""
        start = "not known, as the start is random" if self.start_value is None else f"{self.start_value:z.8g}"
        bound = f"Error at most {self.error_bound:.1e}" if np.isfinite(self.error_bound) else "No bound on the error"
        return f"Value at the start: {start}\n{bound} ({self.method}, iterations: {self.iterations:,})"

    def steps_table(self, rows: int = REPR_ROWS, columns: int = 8) -> TextTable:
        """Returns a table of the policy at each step of a finite horizon. Steps with one policy share a column."""
        assert self.policies is not None
        mdp, policies = self.mdp, self.policies[:, :rows]
        firsts = [0, *(np.flatnonzero((policies[1:] != policies[:-1]).any(axis=1)) + 1).tolist()]
        headings, names = ["state"], [*map(label, mdp.actions), "-"]  # a terminal state's action is −1
        for first, end in list(zip(firsts, [*firsts[1:], len(policies)], strict=True))[:columns]:
            most, least = len(policies) - first, len(policies) - end + 1
            headings.append(f"{most} to go" if most == least else f"{most}–{least} to go")
        cells = [
            [label(mdp.states[state]), *(names[action] for action in actions)]
            for state, actions in enumerate(policies[firsts[:columns]].T)
        ]
        return TextTable(headings, cells, (), "The policy at each step:", more_rows(len(firsts), columns, "policies"))

    def _overview(self) -> TextTable:
        table = self.table()
        return table._replace(below=f"{table.below}\n{self.summary()}")

    def _choice(self, state: int, chosen: np.ndarray) -> str:
        """Returns the text for a state's best actions, with the policy's own action first.

        The order matters at γ = 1, where an action that ties for best may never lead to an ending.
        """
        names, first = self.mdp.actions, self.policy[state]
        if first < 0:
            return "(terminal)"
        actions = [first, *(action for action in np.flatnonzero(chosen) if action != first)]
        if self.probabilities is not None and len(actions) > 1:
            return ", ".join(f"{label(names[a])} {self.probabilities[state, a]:.0%}" for a in actions)
        return " = ".join(label(names[action]) for action in actions[:6]) + (" = …" if len(actions) > 6 else "")


class Trace(ShownAsTable, list[Solution]):
    """Lists one `Solution` for each iteration of a planning method, from the first to the last."""

    def plot(self, show: str | None = None) -> "Figure":
        """Returns a figure of the first five iterations and the last. `show` picks "v", "q" or "policy"."""
        from tabular.display.plots import plot_several

        return plot_several([step.to_values() for step in self.spread(6, first=5)], show)

    def animate(self, file: str | Path | None = None, show: str | None = None) -> "Animation":
        """Returns a GIF animation of up to 20 iterations.

        Args:
            file: A .gif file to write as well.
            show: The panel to draw: "v", "q" or "policy".
        """
        from tabular.display.animation import Animation

        animation = Animation([step.to_values() for step in self.spread(20, first=12)], show)
        if file is not None:
            animation.save(file)
        return animation

    def spread(self, most: int, first: int) -> list[Solution]:
        """Returns up to `most` iterations: the `first` few, and then ever fewer of the rest, ending with the last."""
        if len(self) <= most:
            return list(self)
        later = np.unique(np.geomspace(first, len(self), most - first + 1)[1:].round().astype(int))
        return [*self[:first], *(self[count - 1] for count in later if count > first)]

    def table(self, rows: int = REPR_ROWS, states: int = 12) -> TextTable:
        """Returns a printable table with a row of state values for each iteration."""
        mdp, places = self[-1].mdp, decimals(self[-1].values)
        cells = [
            [f"{step.iterations:,}", *(number(value, places) for value in step.values[:states])]
            for step in self.spread(rows, first=rows * 2 // 3)
        ]
        headings = ["iteration", *(f"V({label(name)})" for name in mdp.states[:states])]
        return TextTable(headings, cells, range(len(headings)), below=more_rows(mdp.n_states, states, "states"))

    _overview = table

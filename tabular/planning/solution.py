"""What planning returns, and how it is shown."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tabular.display.text import REPR_ROWS, TextTable, decimals, label, more, number
from tabular.display.values import Values
from tabular.models.mdp import MDP
from tabular.models.views import values_on

if TYPE_CHECKING:  # Matplotlib loads only once something is drawn
    from matplotlib.figure import Figure

    from tabular.display.animation import Animation

MOST_ACTION_COLUMNS = 12
TIE_ROUNDING = 1e-13  # of the largest value


@dataclasses.dataclass(frozen=True, repr=False)
class Solution:
    """For a model of costs, values are expected costs, and the best is the least."""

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
    traced: bool = False  # it is an entry of a trace

    @functools.cached_property
    def q(self) -> np.ndarray:
        """[S, A]; infinitely bad for an action that is not legal."""
        mdp, sign = self.mdp, -1 if self.mdp.costs else 1
        future = (mdp.continuation @ self.values_next).reshape(mdp.action_mask.shape)
        return np.where(mdp.action_mask, sign * mdp.rewards + mdp.gamma * future, sign * -np.inf)

    @property
    def start_value(self) -> float | None:
        """The mean value over the start distribution, or None where that is not known."""
        return None if self.mdp.start is None else float(self.mdp.start @ self.values)

    @property
    def chosen(self) -> np.ndarray:
        """[S, A]: the actions that a given policy uses, or all that tie for best within the error bound."""
        if self.probabilities is not None:
            return self.probabilities > 0
        q = -self.q if self.mdp.costs else self.q
        margin = 2 * self.error_bound if self.converged else TIE_ROUNDING * abs(self.values).max()
        return self.mdp.action_mask & (q >= q.max(axis=1, keepdims=True) - margin)

    @property
    def title(self) -> str:
        """What these values are, in a few words."""
        subject = "optimal" if self.probabilities is None else "a policy's values"
        if self.method == "backward-induction":
            return f"{subject}, γ = {self.mdp.gamma:.12g}, {self.iterations:,} to go"
        if not self.converged or self.traced:
            unit = "sweep" if self.method in ("value-iteration", "iteration") else "step"
            method = self.method.replace("-", " ") if self.probabilities is None else "policy evaluation"
            subject = f"{method}, {unit} {self.iterations:,}" + (" (converged)" if self.converged else "")
        return f"{subject}, γ = {self.mdp.gamma:.12g}"

    def plot(self, show: str | None = None, *, start: Any = None, title: str | None = None, ax: Any = None) -> "Figure":
        """A Matplotlib figure. `show` is "v", "q" or "policy"; by default, the panels that suit the model.

        On a grid, the policy's path is drawn from `start`, or from the model's one start.
        With `ax`, one panel is drawn in those axes.
        """
        from tabular.display.plots import plot

        return plot(self.to_values(title, start), show, ax)

    def to_values(self, title: str | None = None, start: Any = None) -> Values:
        """What a picture shows. The path stops where the action is not settled, and a horizon has none."""
        settled = (self.chosen.sum(axis=1) == 1) | (self.converged and self.probabilities is None)
        policy = np.where(settled & (self.policies is None), self.policy, -1)
        return values_on(self.mdp, title or self.title, self.values, self.q, self.chosen, policy, start)

    def table(self, rows: int = REPR_ROWS) -> TextTable:
        """V, Q and the policy of the first states. A * marks each action that is best."""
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
        return TextTable(headings, cells, range(1, 2 + len(actions)), above, more(mdp.n_states, rows, "states"))

    def summary(self) -> str:
        """Two lines: the value at the start, and the error bound."""
        start = "not known, as the start is random" if self.start_value is None else f"{self.start_value:z.8g}"
        bound = f"Error at most {self.error_bound:.1e}" if np.isfinite(self.error_bound) else "No bound on the error"
        return f"Value at the start: {start}\n{bound} ({self.method}, iterations: {self.iterations:,})"

    def steps_table(self, rows: int = REPR_ROWS, columns: int = 8) -> TextTable:
        """The policy for each step of a horizon. Steps that share one share a column."""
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
        return TextTable(headings, cells, (), "The policy at each step:", more(len(firsts), columns, "policies"))

    def __repr__(self) -> str:
        return repr(self._overview())

    def _repr_html_(self) -> str:
        return self._overview()._repr_html_()

    def _overview(self) -> TextTable:
        table = self.table()
        return table._replace(below=f"{table.below}\n{self.summary()}")

    def _choice(self, state: int, chosen: np.ndarray) -> str:
        """The policy's own action comes first: at γ = 1, a tied one may never get anywhere."""
        names, first = self.mdp.actions, self.policy[state]
        if first < 0:
            return "(terminal)"
        actions = [first, *(action for action in np.flatnonzero(chosen) if action != first)]
        if self.probabilities is not None and len(actions) > 1:
            return ", ".join(f"{label(names[a])} {self.probabilities[state, a]:.0%}" for a in actions)
        return " = ".join(label(names[action]) for action in actions[:6]) + (" = …" if len(actions) > 6 else "")


class Trace(list[Solution]):
    """A solution for each iteration, from the first."""

    def plot(self, show: str | None = None) -> "Figure":
        """The first five iterations and the last, side by side."""
        from tabular.display.plots import plot_several

        return plot_several([step.to_values() for step in self.spread(6, first=5)], show)

    def animate(self, file: str | Path | None = None, show: str | None = None) -> "Animation":
        """A GIF of up to 20 iterations, which is also written to `file` if one is given."""
        from tabular.display.animation import Animation

        animation = Animation([step.to_values() for step in self.spread(20, first=12)], show)
        if file is not None:
            animation.save(file)
        return animation

    def spread(self, most: int, first: int) -> list[Solution]:
        """All of them or, if there are over `most`, the `first` few and then ever wider steps up to the last."""
        if len(self) <= most:
            return list(self)
        later = np.unique(np.geomspace(first, len(self), most - first + 1)[1:].round().astype(int))
        return [*self[:first], *(self[count - 1] for count in later if count > first)]

    def table(self, rows: int = REPR_ROWS, states: int = 12) -> TextTable:
        """A row of V for each iteration."""
        mdp, places = self[-1].mdp, decimals(self[-1].values)
        cells = [
            [f"{step.iterations:,}", *(number(value, places) for value in step.values[:states])]
            for step in self.spread(rows, first=rows * 2 // 3)
        ]
        headings = ["iteration", *(f"V({label(name)})" for name in mdp.states[:states])]
        return TextTable(headings, cells, range(len(headings)), below=more(mdp.n_states, states, "states"))

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

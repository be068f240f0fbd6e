"""A solution as text: values, Q and the policy, with ties shown."""

import math

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from qcade_core.progress import printable
from tabular.planning.solution import Solution

MOST_ACTION_COLUMNS = 12


def label(name: str) -> str:
    """A user's name, on one line and unable to steer a terminal."""
    name = printable(name).replace("\n", "\\n")
    return name if len(name) <= 40 else name[:39] + "…"


def decimals(values: np.ndarray) -> int:
    """Four, or more where the values are small."""
    largest = abs(values[np.isfinite(values)]).max(initial=0)
    return min(max(4, 3 - math.floor(math.log10(largest))), 12) if largest else 4


def number(value: float, places: int) -> str:
    return f"{value:z.{places}f}" if abs(value) < 1e15 else f"{value:.6e}"


def values_table(solution: Solution, rows: int) -> Table:
    mdp, places, chosen = solution.mdp, decimals(solution.values), solution.chosen
    actions = mdp.actions if mdp.n_actions <= MOST_ACTION_COLUMNS else []
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("state")
    for heading in ("V", *(f"Q({label(action)})" for action in actions)):
        table.add_column(Text(heading), justify="right")
    table.add_column("policy")
    for state in range(min(rows, mdp.n_states)):
        cells = [
            Text("*" + number(q, places), "bold") if best else Text(number(q, places) if legal else "-")
            for q, best, legal in zip(solution.q[state], chosen[state], mdp.action_mask[state], strict=True)
        ]
        value, policy = number(solution.values[state], places), _choice(solution, state, chosen[state])
        table.add_row(Text(label(mdp.states[state])), value, *cells[: len(actions)], Text(policy))
    return table


def steps_table(solution: Solution, rows: int, columns: int = 8) -> Table:
    """The policy for each step of a horizon. Steps that share one share a column."""
    assert solution.policies is not None
    mdp, policies = solution.mdp, solution.policies[:, :rows]
    firsts = [0, *(np.flatnonzero((policies[1:] != policies[:-1]).any(axis=1)) + 1).tolist()]
    spans = list(zip(firsts, [*firsts[1:], len(policies)], strict=True))
    table = Table("state", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for first, end in spans[:columns]:
        most, least = len(policies) - first, len(policies) - end + 1
        table.add_column(f"{most} to go" if most == least else f"{most}–{least} to go")
    for state in range(policies.shape[1]):
        actions = (policies[first, state] for first, _ in spans[:columns])
        names = [mdp.states[state], *(mdp.actions[action] if action >= 0 else "-" for action in actions)]
        table.add_row(*(Text(label(name)) for name in names))
    if len(spans) > columns:
        table.caption = "--json has the later steps"
    return table


def _choice(solution: Solution, state: int, chosen: np.ndarray) -> str:
    """The policy's own action comes first: at γ = 1, a tied one may never get anywhere."""
    names, first = solution.mdp.actions, solution.policy[state]
    if first < 0:
        return "(terminal)"
    actions = [first, *(action for action in np.flatnonzero(chosen) if action != first)]
    if solution.probabilities is not None and len(actions) > 1:
        return ", ".join(f"{label(names[a])} {solution.probabilities[state, a]:.0%}" for a in actions)
    return " = ".join(label(names[action]) for action in actions[:6]) + (" = …" if len(actions) > 6 else "")

"""Turns a model and its values into the inputs of printed tables and plots."""

import collections
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from tabular.display.text import TextTable, label, more_rows
from tabular.display.values import Values
from tabular.models.finite_mdp import FiniteMDP


def values_on(
    mdp: FiniteMDP, title: str, v: np.ndarray, q: np.ndarray, chosen: np.ndarray, policy: np.ndarray, start: Any
) -> Values:
    """Returns what a plot of these values on the model needs, with the path that `policy` [S] takes on a grid.

    The path begins at `start`, or else at the model's start state if there is only one.
    """
    first = None if start is None else mdp.state_index(start)
    if first is None and mdp.start is not None and np.count_nonzero(mdp.start) == 1:
        first = int(mdp.start.argmax())
    path = likeliest_path(mdp, policy, first) if mdp.grid and first is not None else []
    return Values(title, mdp.states, mdp.actions, v, q, chosen, mdp.costs, mdp.grid, first, path)


def likeliest_path(mdp: FiniteMDP, policy: np.ndarray, state: int) -> list[int]:
    """Returns the states that a policy visits from `state` if each move has its likeliest outcome.

    The path stops when the episode ends, a state repeats or two outcomes are equally likely.
    """
    path = {state: None}  # a dict keeps the order, and is quick to search
    while policy[state] >= 0:
        chances = _outcomes(mdp, state * mdp.n_actions + policy[state])
        likeliest = [outcome for outcome, chance in chances.items() if chance > max(chances.values()) - 1e-9]
        if len(likeliest) != 1 or likeliest[0][0] in path:
            break
        state, ends = likeliest[0]
        path[state] = None
        if ends:
            break
    return list(path)


def transitions_table(mdp: FiniteMDP, state: Any, rows: int, above: str) -> TextTable:
    """Returns a table of the first `rows` transitions of the model, or of one state if `state` is given."""
    first, last = mdp.offsets[_pairs(mdp, state)][[0, -1]]
    pair, next_state, probability, reward, terminated = (
        column[first : min(last, first + rows)] for column in mdp.transitions
    )
    cells = [
        [*_pair_names(mdp, p), label(mdp.states[s]), f"{chance:.4g}", f"{mdp.sign * r:z.6g}", "yes" if end else ""]
        for p, s, chance, r, end in zip(pair, next_state, probability, reward, terminated, strict=True)
    ]
    headings = ["state", "action", "next_state", "probability", "cost" if mdp.costs else "reward", "done"]
    return TextTable(headings, cells, (3, 4), above, more_rows(last - first, rows, "transitions"))


def comparison_table(estimate: FiniteMDP, true: FiniteMDP, state: Any, rows: int) -> TextTable:
    """Returns a table of two models' probabilities and mean rewards. All endings of a pair share one row."""
    if estimate.action_mask.shape != true.action_mask.shape:
        raise UserError("These models have different numbers of states or actions, so they cannot be compared.")
    pairs, cells = range(len(true.offsets))[_pairs(true, state)][:-1], list[list[str]]()
    for pair in pairs:
        if len(cells) > rows:
            break
        ours, theirs = _chances(estimate, pair), _chances(true, pair)
        rewards = [f"{mdp.sign * mdp.rewards.flat[pair]:z.4g}" for mdp in (estimate, true)]
        for order, outcome in enumerate(sorted({*ours, *theirs}) if ours and theirs else ()):
            name = label(true.states[outcome]) if outcome < true.n_states else "(end)"
            chances = [f"{chances.get(outcome, 0):.3f}" for chances in (ours, theirs)]
            cells.append([*_pair_names(true, pair), name, *chances, *(["", ""] if order else rewards)])
    paid = "cost" if true.costs else "reward"
    headings = ["state", "action", "next_state", "probability", "true", f"mean {paid}", "true"]
    below = "… and more: pass state= or rows=" if len(cells) > rows else ""
    return TextTable(headings, cells[:rows], range(3, 7), below=below)


def _outcomes(mdp: FiniteMDP, pair: int) -> dict[tuple[int, bool], float]:
    """Returns the probability of each (next state, terminated) that can follow a state-action pair."""
    chances: dict[tuple[int, bool], float] = collections.defaultdict(float)
    _, next_state, probability, _, terminated = mdp.transitions
    for at in range(*mdp.offsets[pair : pair + 2]):
        chances[int(next_state[at]), bool(terminated[at])] += probability[at]
    return chances


def _chances(mdp: FiniteMDP, pair: int) -> dict[int, float]:
    """Returns the probability of each next state after a pair. The key `mdp.n_states` stands for every ending."""
    chances: dict[int, float] = collections.defaultdict(float)
    for (next_state, ends), chance in _outcomes(mdp, pair).items():
        chances[mdp.n_states if ends else next_state] += chance
    return chances


def _pairs(mdp: FiniteMDP, state: Any) -> slice:
    """Returns the slice of `mdp.offsets` that covers one state's transitions, or all of them if `state` is None."""
    if state is None:
        return slice(None)
    first = mdp.state_index(state) * mdp.n_actions
    return slice(first, first + mdp.n_actions + 1)


def _pair_names(mdp: FiniteMDP, pair: int) -> tuple[str, str]:
    state, action = divmod(int(pair), mdp.n_actions)
    return label(mdp.states[state]), label(mdp.actions[action])

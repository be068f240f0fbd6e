"""A model, and values on it, in the forms that tables and pictures take."""

import collections
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from tabular.display.text import TextTable, label, more
from tabular.display.values import Values
from tabular.models.finite_mdp import FiniteMDP


def values_on(
    mdp: FiniteMDP, title: str, v: np.ndarray, q: np.ndarray, chosen: np.ndarray, policy: np.ndarray, start: Any
) -> Values:
    """With the path of `policy` [S] from `start`, or from the model's start if it has only one."""
    first = None if start is None else mdp.state_index(start)
    if first is None and mdp.start is not None and np.count_nonzero(mdp.start) == 1:
        first = int(mdp.start.argmax())
    path = likeliest_path(mdp, policy, first) if mdp.grid and first is not None else []
    return Values(title, mdp.states, mdp.actions, v, q, chosen, mdp.costs, mdp.grid, first, path)


def likeliest_path(mdp: FiniteMDP, policy: np.ndarray, state: int) -> list[int]:
    """Takes each move's likeliest outcome, until the episode ends, a state comes again or two outcomes tie."""
    path, (_, next_state, probability, _, terminated) = {state: None}, mdp.transitions
    while policy[state] >= 0:
        pair = state * mdp.n_actions + policy[state]
        chances: dict[tuple[int, bool], float] = collections.defaultdict(float)
        for at in range(*mdp.offsets[pair : pair + 2]):
            chances[int(next_state[at]), bool(terminated[at])] += probability[at]
        likeliest = [outcome for outcome, chance in chances.items() if chance > max(chances.values()) - 1e-9]
        if len(likeliest) != 1 or likeliest[0][0] in path:
            break
        state, ends = likeliest[0]
        path[state] = None
        if ends:
            break
    return list(path)


def transitions_table(mdp: FiniteMDP, state: Any, rows: int, above: str) -> TextTable:
    """The first transitions of the model, or of one state."""
    first, last = mdp.offsets[_pairs(mdp, state)][[0, -1]]
    pair, next_state, probability, reward, terminated = (
        column[first : min(last, first + rows)] for column in mdp.transitions
    )
    cells = [
        [*_pair_names(mdp, p), label(mdp.states[s]), f"{chance:.4g}", f"{_sign(mdp) * r:z.6g}", "yes" if end else ""]
        for p, s, chance, r, end in zip(pair, next_state, probability, reward, terminated, strict=True)
    ]
    headings = ["state", "action", "next_state", "probability", "cost" if mdp.costs else "reward", "done"]
    return TextTable(headings, cells, (3, 4), above, more(last - first, rows, "transitions"))


def comparison_table(estimate: FiniteMDP, true: FiniteMDP, state: Any, rows: int) -> TextTable:
    """Both models' probabilities and mean rewards. All ways to end an episode share one row."""
    if estimate.action_mask.shape != true.action_mask.shape:
        raise UserError("These models have different numbers of states or actions, so they cannot be compared.")
    pairs, cells = range(len(true.offsets))[_pairs(true, state)][:-1], list[list[str]]()
    for pair in pairs:
        if len(cells) > rows:
            break
        ours, theirs = _chances(estimate, pair), _chances(true, pair)
        rewards = [f"{_sign(mdp) * mdp.rewards.flat[pair]:z.4g}" for mdp in (estimate, true)]
        for order, outcome in enumerate(sorted({*ours, *theirs}) if ours and theirs else ()):
            name = label(true.states[outcome]) if outcome < true.n_states else "(end)"
            chances = [f"{chances.get(outcome, 0):.3f}" for chances in (ours, theirs)]
            cells.append([*_pair_names(true, pair), name, *chances, *(["", ""] if order else rewards)])
    paid = "cost" if true.costs else "reward"
    headings = ["state", "action", "next_state", "probability", "true", f"mean {paid}", "true"]
    below = "… and more: pass state= or rows=" if len(cells) > rows else ""
    return TextTable(headings, cells[:rows], range(3, 7), below=below)


def _chances(mdp: FiniteMDP, pair: int) -> dict[int, float]:
    """By next state, with S for the end of the episode."""
    chances: dict[int, float] = collections.defaultdict(float)
    _, next_state, probability, _, terminated = mdp.transitions
    for at in range(*mdp.offsets[pair : pair + 2]):
        chances[mdp.n_states if terminated[at] else int(next_state[at])] += probability[at]
    return chances


def _pairs(mdp: FiniteMDP, state: Any) -> slice:
    """The entries of `offsets` that bound one state's transitions, or all."""
    if state is None:
        return slice(None)
    first = mdp.state_index(state) * mdp.n_actions
    return slice(first, first + mdp.n_actions + 1)


def _pair_names(mdp: FiniteMDP, pair: int) -> tuple[str, str]:
    state, action = divmod(int(pair), mdp.n_actions)
    return label(mdp.states[state]), label(mdp.actions[action])


def _sign(mdp: FiniteMDP) -> int:
    return -1 if mdp.costs else 1

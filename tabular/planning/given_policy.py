"""The forms in which a user may give a policy, turned into one."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from tabular.models.mdp import MDP, SUM_TOLERANCE
from tabular.models.transitions import as_numbers


def action_probabilities(mdp: MDP, policy: Any) -> np.ndarray:
    """[S, A], with zeros in terminal states, where whatever the policy says is ignored."""
    chances = _as_table(mdp, policy)
    chances[mdp.terminal] = 0
    if (stray := (chances != 0) & ~mdp.offered).any():
        state, action = np.argwhere(stray)[0]
        raise UserError(
            f"The policy takes {mdp.actions[action]!r} in state {mdp.states[state]!r}, "
            "which does not offer it. Give each state one of its own actions."
        )
    totals = np.where(mdp.terminal, 1, chances.sum(axis=1))
    if (wrong := ~(abs(totals - 1) <= SUM_TOLERANCE) | (chances < 0).any(axis=1)).any():
        state = int(wrong.argmax())
        if not chances[state].any():
            raise UserError(f"The policy has no action for state {mdp.states[state]!r}. Add one.")
        raise UserError(
            f"In state {mdp.states[state]!r}, the policy's probabilities sum to {totals[state]:.6g}. "
            "They must be from 0 to 1, and sum to 1."
        )
    return chances / totals[:, None]


def _as_table(mdp: MDP, policy: Any) -> np.ndarray:
    table, acting = np.zeros(mdp.offered.shape), np.flatnonzero(~mdp.terminal)
    if isinstance(policy, str | numbers.Integral):
        table[:, mdp.action_index(policy)] = 1  # type: ignore[arg-type]
    elif isinstance(policy, Mapping):
        for state, choice in policy.items():
            for action, chance in (choice if isinstance(choice, Mapping) else {choice: 1}).items():
                table[mdp.state_index(state), mdp.action_index(action)] = chance
    elif np.shape(policy) == table.shape:
        table[...] = as_numbers("policy", policy)
    elif np.shape(policy) == (mdp.n_states,):
        actions = np.asarray(policy)[acting]
        if actions.dtype.kind not in "iu" or not ((actions >= 0) & (actions < mdp.n_actions)).all():
            actions = np.array([mdp.action_index(action) for action in actions.tolist()], int)
        table[acting, actions] = 1
    else:
        raise UserError(
            f"A policy is one action, {mdp.n_states:,} actions, or probabilities {list(table.shape)}. "
            f"This one has the shape {list(np.shape(policy))}."
        )
    return table

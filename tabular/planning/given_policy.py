"""Converts a policy, in any form that a user may give, to a checked table of action probabilities."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from tabular.models.finite_mdp import SUM_TOLERANCE
from tabular.models.from_arrays import as_float_array
from tabular.models.mdp import MDP


def action_probabilities(mdp: MDP, policy: Any) -> np.ndarray:
    """Returns a user's policy as probabilities [S, A]. The rows of terminal states are set to zero."""
    chances = _as_table(mdp, policy)
    chances[mdp.terminal] = 0
    stray = (chances != 0) & ~mdp.action_mask
    if stray.any():
        state, action = np.argwhere(stray)[0]
        raise UserError(
            f"The policy takes {mdp.actions[action]!r} in state {mdp.states[state]!r}, "
            "where it is not legal. Give each state one of its own actions."
        )
    totals = np.where(mdp.terminal, 1, chances.sum(axis=1))
    wrong = ~(abs(totals - 1) <= SUM_TOLERANCE) | (chances < 0).any(axis=1)
    if wrong.any():
        state = int(wrong.argmax())
        if not chances[state].any():
            raise UserError(f"The policy has no action for state {mdp.states[state]!r}. Add one.")
        raise UserError(
            f"In state {mdp.states[state]!r}, the policy's probabilities sum to {totals[state]:.6g}. "
            "They must be from 0 to 1, and sum to 1."
        )
    return chances / totals[:, None]


def _as_table(mdp: MDP, policy: Any) -> np.ndarray:
    table, acting = np.zeros(mdp.action_mask.shape), np.flatnonzero(~mdp.terminal)
    if np.isscalar(policy) or (isinstance(policy, tuple) and mdp.action_labels.find(policy) is not None):
        table[:, mdp.action_index(policy)] = 1
    elif isinstance(policy, Mapping):
        for state, choice in policy.items():
            for action, chance in (choice if isinstance(choice, Mapping) else {choice: 1}).items():
                table[mdp.state_index(state), mdp.action_index(action)] = chance
    elif np.shape(policy) == table.shape:
        table[...] = as_float_array("policy", policy)
    elif np.shape(policy) == (mdp.n_states,):
        table[acting, mdp.action_labels.indices(np.asanyarray(policy)[acting])] = 1
    else:
        raise UserError(
            f"A policy is one action, {mdp.n_states:,} actions, or probabilities {list(table.shape)}. "
            f"This one has the shape {list(np.shape(policy))}."
        )
    return table

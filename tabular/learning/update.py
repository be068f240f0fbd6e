"""Provides one Q-learning update in plain NumPy, for working through examples by hand."""

import numpy as np

from qcade_core.errors import UserError


def q_update(
    q: np.ndarray,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    *,
    alpha: float,
    gamma: float,
    done: bool = False,
) -> float:
    """Applies Q(s, a) ← Q(s, a) + α (r + γ max Q(s′, ·) − Q(s, a)) to a table, in place.

    Args:
        q: The table of floats [states, actions].
        state, action, reward, next_state: The step to learn from. States and actions are counted from 0.
        alpha: The step size α.
        gamma: The discount γ.
        done: True if the step ended the episode, so that the next state is worth 0. Leave it False at a time limit.

    Returns:
        The new value of Q(s, a).
    """
    if q.dtype.kind != "f":
        raise UserError(f"A table of {q.dtype} would round every update. Make it with np.zeros((S, A)).")
    future = 0.0 if done else q[next_state].max()
    q[state, action] += alpha * (reward + gamma * future - q[state, action])
    return float(q[state, action])

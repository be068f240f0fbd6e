"""One Q-learning update, to replay by hand. The tests hold the compiled loop to it."""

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
    """Q(s, a) ← Q(s, a) + α (r + γ max Q(s′, ·) − Q(s, a)), in place. Returns the new value.

    `done` is for a true ending. A time limit is not one: the future still counts.
    """
    if q.dtype.kind != "f":
        raise UserError(f"A table of {q.dtype} would round every update. Make it with np.zeros((S, A)).")
    future = 0.0 if done else q[next_state].max()
    q[state, action] += alpha * (reward + gamma * future - q[state, action])
    return float(q[state, action])

"""Converts the training state in checkpoints of earlier releases to the form that `Trainer` stores today."""

import numpy as np

from dqn.soap import SMALLEST_BLOCK, block_shape
from qcade_core.learner import State


def current_tensors(state: State, policy: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the arrays of a stored trainer under today's names. `policy` holds the same checkpoint's policy."""
    arrays = dict(state["tensors"] if "tensors" in state else state["agent"])  # the DQN's key, up to qcade 0.3
    if not any(name.startswith("online.") for name in arrays):  # cloning and the policy gradient had no prefix
        arrays |= {f"online.{name}": array for name, array in arrays.items()}
    averaged = {f"average.{name}": array for name, array in policy.items()}  # it was stored only as the policy
    return averaged | _in_current_blocks(arrays)


def _in_current_blocks(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Moves SOAP's averages from the tiny blocks that qcade 0.3 could use into a fresh basis with wider blocks."""
    arrays = dict(stored)
    for key, vectors in stored.items():
        if not key.startswith("optimizer.basis.") or vectors.shape[1] >= SMALLEST_BLOCK or len(vectors) == 1:
            continue
        name, inputs = key.removeprefix("optimizer.basis."), len(vectors) * vectors.shape[1]
        blocks, size = block_shape(inputs)
        for kind, back in ("mean", vectors.mT), ("square", vectors.mT**2):
            rows = np.hstack(list(stored[f"optimizer.{kind}.{name}"] @ back))  # [O, inputs]
            arrays[f"optimizer.{kind}.{name}"] = np.stack(
                np.hsplit(np.pad(rows, [(0, 0), (0, blocks * size - inputs)]), blocks)
            )
        arrays[key] = np.tile(np.eye(size, dtype=np.float32), (blocks, 1, 1))
        arrays[f"optimizer.covariance.{name}"] = np.zeros_like(arrays[key])
    return arrays

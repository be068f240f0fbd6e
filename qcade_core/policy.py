"""A policy is the same thing for a table and a network."""

import abc
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from qcade_core.task import Spaces


class Policy(abc.ABC):
    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces

    @abc.abstractmethod
    def q_batch(self, observations: np.ndarray) -> np.ndarray:
        """Q-values [batch, actions] of raw observations; −inf for an action known not to be on offer."""

    @abc.abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """All that a checkpoint needs to rebuild this policy."""

    def q_values(self, observation: Any) -> np.ndarray:
        array = np.asarray(observation)
        if array.shape != self.spaces.shape:
            raise UserError(
                f"This policy takes one observation of shape {self.spaces.shape}, not {array.shape}. "
                "policy.make_env() makes an environment that gives those."
            )
        return self.q_batch(array[None])[0]

    def act(self, observation: Any, mask: np.ndarray | None = None) -> int:
        """The greedy action, as `env.step` takes it. `mask` is the environment's `info["action_mask"]`."""
        return greedy(self.q_values(observation), mask) + self.spaces.first_action


def greedy(q: np.ndarray, mask: np.ndarray | None) -> int:
    if mask is None:
        return int(q.argmax())
    offered = np.flatnonzero(mask)
    return int(offered[q[offered].argmax()])

"""A policy maps observations to actions. One with Q-values takes the action whose value is highest."""

import abc
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from qcade_core.task import Spaces


class Policy(abc.ABC):
    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces

    @abc.abstractmethod
    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        """Actions [B], counted from 0, for raw observations [B, …]. `action_masks` [B, A] marks the legal ones."""

    @abc.abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """All that a checkpoint needs to rebuild this policy."""

    def act(self, observation: Any, mask: np.ndarray | None = None) -> int:
        """The action, as `env.step` takes it. `mask` is the environment's `info["action_mask"]`."""
        masks = None if mask is None else self._mask_batch(mask)
        return int(self.act_batch(self._observation_batch(observation), masks)[0]) + self.spaces.first_action

    def _observation_batch(self, observation: Any) -> np.ndarray:
        array = np.asarray(observation)
        if array.shape != self.spaces.shape:
            raise UserError(
                f"This policy takes one observation of shape {self.spaces.shape}, not {array.shape}. "
                "policy.make_env() makes an environment that gives those."
            )
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise UserError("The observation holds NaN or infinity, so no action is best. Pass finite numbers.")
        return array[None]

    def _mask_batch(self, mask: np.ndarray) -> np.ndarray:
        array = np.asarray(mask, bool)
        if array.shape != (self.spaces.actions,) or not array.any():
            raise UserError(
                f"A mask has an entry for each of the {self.spaces.actions} actions, and allows at least one."
            )
        return array[None]


class QPolicy(Policy):
    @abc.abstractmethod
    def q_batch(self, observations: np.ndarray) -> np.ndarray:
        """Q-values [B, A] of raw observations [B, …]; −inf for an action known to be illegal."""

    def q_values(self, observation: Any) -> np.ndarray:
        return self.q_batch(self._observation_batch(observation))[0]

    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        q = self.q_batch(observations)
        if np.isnan(q).any():
            raise UserError("The Q-values are NaN, so no action is best. Check that the observation is finite.")
        return masked_argmax(q, action_masks)


def masked_argmax(values: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
    """The legal action with the highest value, along the last axis."""
    if action_masks is None:
        return values.argmax(-1)
    return np.where(action_masks, np.maximum(values, np.finfo(values.dtype).min), -np.inf).argmax(-1)

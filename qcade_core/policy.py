"""A policy maps observations to actions. One with Q-values takes the action whose value is highest."""

import abc
from typing import Any

import numpy as np

from qcade_core.action_masks import flat_mask, mask_in_observation
from qcade_core.errors import UserError
from qcade_core.spaces import Misfit, Spaces


class Policy(abc.ABC):
    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces

    @abc.abstractmethod
    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        """Actions [B], counted from 0, for encoded observations [B, …]. `action_masks` [B, A] marks the legal ones."""

    @abc.abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """All that a checkpoint needs to rebuild this policy."""

    def act(self, observation: Any, mask: Any = None) -> Any:
        """Takes what the environment gives, and returns what its `step` takes. A Dict observation may hold the mask."""
        observations, masks = self._observation_batch(observation), self._mask_batch(observation, mask)
        return self.spaces.action(int(self.act_batch(observations, masks)[0]))

    def _mask_batch(self, observation: Any, mask: Any) -> np.ndarray | None:
        spaces = self.spaces
        legal = mask_in_observation(spaces, observation) if mask is None else flat_mask(spaces, mask)
        if legal is not None and not legal.any():
            raise UserError("The mask must allow at least one action.")
        return None if legal is None else legal[None]

    def _observation_batch(self, observation: Any) -> np.ndarray:
        try:
            return self.spaces.encode(observation)[None]
        except Misfit as misfit:
            raise UserError(f"{misfit} policy.make_env() makes an environment whose observations fit.") from None


class QPolicy(Policy):
    @abc.abstractmethod
    def q_batch(self, observations: np.ndarray) -> np.ndarray:
        """Q-values [B, A] of encoded observations [B, …]; −inf for an action known to be illegal."""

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

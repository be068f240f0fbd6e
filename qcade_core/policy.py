"""A policy maps observations to actions. One with Q-values takes the action whose value is highest."""

import abc
from typing import Any

import numpy as np

from qcade_core.action_masks import CLEAR_NAMES, flat_mask, mask_in_observation
from qcade_core.errors import UserError
from qcade_core.mask_history import MaskUse
from qcade_core.named_inputs import encode_row
from qcade_core.spaces import Misfit, Spaces, width

NOT_GIVEN: Any = object()  # unlike a mask of None, which says that every action is legal


class Policy(abc.ABC):
    mask_use: MaskUse = "none"  # in its training
    can_draw = False  # it gives each action a probability,
    draws = False  # and it plays by those, in place of taking the likeliest action

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces

    @abc.abstractmethod
    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        """Actions [B], counted from 0, for encoded observations [B, …]. `action_masks` [B, A] marks the legal ones."""

    @abc.abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """All that a checkpoint needs to rebuild this policy."""

    def draw_batch(self, observations: np.ndarray, action_masks: np.ndarray | None, luck: np.ndarray) -> np.ndarray:
        """As `act_batch`, but each action is drawn by its probability. `luck` [B] is uniform from 0 to 1."""
        return self.act_batch(observations, action_masks)

    def knows_masks(self, observations: np.ndarray) -> bool:
        """Whether it remembers the legal actions in all of these encoded observations."""
        return False

    def act_as_trained(self, mask_use: MaskUse, draws: bool) -> None:
        """Takes what the run has found out about the environment, which the policy's arrays do not hold."""
        self.draws = draws
        if mask_use != "none":
            self.mask_use = mask_use

    def act(self, observation: Any, mask: Any = NOT_GIVEN) -> Any:
        """The action for an observation as the environment gives it, in the form that its `step` takes.

        A policy that was learned from a table takes a dict or a labelled row by name, and a sequence by position.
        `mask` has a 1 for each legal action, or is None where all are. A policy that was trained under masks needs
        it, unless a Dict observation holds it, or the policy remembers it for that state.
        """
        observations, masks = self._observation_batch(observation), self._mask_batch(observation, mask)
        if self.draws:
            actions = self.draw_batch(observations, masks, np.random.default_rng().random(1))
        else:
            actions = self.act_batch(observations, masks)
        return self.spaces.action(int(actions[0]))

    def encode(self, observation: Any) -> np.ndarray:
        """An observation as `act` takes it, in the form that `act_batch` takes."""
        try:
            return encode_row(self.spaces, observation)
        except Misfit as misfit:
            cure = "" if self.spaces.headings else " policy.make_env() makes an environment whose observations fit."
            raise UserError(f"{misfit}{cure}") from None

    def masks_for(self, observations: np.ndarray) -> np.ndarray | None:
        """The masks [B, A] that `act` would find for itself, in these encoded observations."""
        spaces = self.spaces
        if self.mask_use == "none" and not any(part.path[-1] in CLEAR_NAMES for part in spaces.parts):
            return None
        if self.mask_use == "by state" and not spaces.parts and self.knows_masks(observations):
            return None
        masks = np.ones((len(observations), spaces.actions), bool)
        for row, encoded in enumerate(observations):
            if (mask := self._mask_batch(_in_parts(spaces, encoded), NOT_GIVEN)) is not None:
                masks[row] = mask
        return masks

    def _mask_batch(self, observation: Any, mask: Any) -> np.ndarray | None:
        if self.spaces.headings and self.spaces.parts:  # a table's row is flat
            observation = _in_parts(self.spaces, self.encode(observation))
        if mask is None or mask is NOT_GIVEN:
            legal = mask_in_observation(self.spaces, observation, vague_too=self.mask_use != "none")
        else:
            legal = flat_mask(self.spaces, mask)
        if legal is None and mask is NOT_GIVEN:
            self._require_known_mask(observation)
        if legal is not None and not legal.any():
            raise UserError("The mask must allow at least one action.")
        return None if legal is None else legal[None]

    def _require_known_mask(self, observation: Any) -> None:
        if self.mask_use == "varying":
            cause = "This policy was trained under action masks, and cannot tell which actions are legal here"
        elif self.mask_use == "by state" and not self.knows_masks(self._observation_batch(observation)):
            cause = f"Training never saw the state {observation}, so its legal actions are not known"
        else:
            return
        raise UserError(f"{cause}. Pass the environment's action_mask: policy.act(observation, mask)")

    def _observation_batch(self, observation: Any) -> np.ndarray:
        return self.encode(observation)[None]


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


def _in_parts(spaces: Spaces, encoded: np.ndarray) -> Any:
    """Undoes `Spaces.encode` for a Dict or Tuple."""
    whole: dict[Any, Any] = {}
    ends = np.cumsum([width(part, spaces.dtype) for part in spaces.parts])
    for part, end in zip(spaces.parts, ends, strict=True):
        piece, branch = encoded[..., end - width(part, spaces.dtype) : end], whole
        for key in part.path[:-1]:
            branch = branch.setdefault(key, {})
        piece = piece.copy().view(part.dtype) if spaces.dtype == "uint8" else piece
        branch[part.path[-1]] = piece.reshape((*spaces.shape[:-1], *part.shape))
    return whole or encoded


def masked_argmax(values: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
    """The legal action with the highest value, along the last axis."""
    if action_masks is None:
        return values.argmax(-1)
    return np.where(action_masks, np.maximum(values, np.finfo(values.dtype).min), -np.inf).argmax(-1)

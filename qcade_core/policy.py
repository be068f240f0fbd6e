"""Defines the interface of a policy, which maps observations to actions."""

import abc
from typing import Any, NamedTuple

import numpy as np

from qcade_core.action_masks import CLEAR_NAMES, flat_mask, mask_in_observation
from qcade_core.errors import SpaceError, UserError
from qcade_core.mask_history import MaskUse
from qcade_core.named_inputs import encode_row
from qcade_core.observation_space import ObservationSpace, width
from qcade_core.parts import nest_parts
from qcade_core.spaces import Spaces

NOT_GIVEN: Any = object()  # unlike a mask of None, which says that every action is legal


class Recall(NamedTuple):
    """What a policy with memory carries from one step of an episode to the next."""

    memory: np.ndarray
    action: int  # that was taken, counted from 0
    reward: float = 0  # that it brought


class Policy(abc.ABC):
    """Chooses actions. Users call `act`, and evaluation calls `step_batch` on encoded observations."""

    mask_use: MaskUse = "none"  # in its training
    has_memory = False  # its actions depend on the episode so far
    can_draw = False  # it gives each action a probability,
    draws = False  # and it plays by those, in place of taking the likeliest action

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self._recall: Recall | None = None  # what `act` remembers of the current episode
        self._is_in_episode = False

    @abc.abstractmethod
    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        """Returns the best legal action [B], counted from 0, for each encoded observation [B, …]."""

    @abc.abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays that a checkpoint needs to rebuild this policy."""

    def draw_batch(self, observations: np.ndarray, action_masks: np.ndarray | None, luck: np.ndarray) -> np.ndarray:
        """Samples each action by its probability, using the uniform random numbers `luck` [B] from 0 to 1."""
        return self.act_batch(observations, action_masks)

    def step_batch(
        self,
        observations: np.ndarray,
        action_masks: np.ndarray | None,
        recalls: list[Recall | None],
        luck: np.ndarray | None,
    ) -> tuple[np.ndarray, list[Recall | None]]:
        """Returns an action for each of B episodes, and what the policy remembers of each episode afterwards.

        A recall is None at an episode's start, and always for a policy without memory. The caller fills in the reward.
        Actions are drawn at random if `luck` is given, as in `draw_batch`.
        """
        if luck is None:
            return self.act_batch(observations, action_masks), recalls
        return self.draw_batch(observations, action_masks, luck), recalls

    def reset(self) -> None:
        """Begins an episode. A policy with memory needs this before the first `act` of each."""
        self._recall, self._is_in_episode = None, True

    def knows_masks(self, observations: np.ndarray) -> bool:
        """Returns whether the policy has stored the legal actions for all of these encoded observations."""
        return False

    def act_as_trained(self, mask_use: MaskUse, draws: bool) -> None:
        """Tells the policy how its environment masked actions in training, and whether to sample its actions."""
        self.draws = draws
        if mask_use != "none":
            self.mask_use = mask_use

    def act(self, observation: Any, mask: Any = NOT_GIVEN, *, reward: float | None = None) -> Any:
        """Chooses an action for one observation.

        Args:
            observation: As the environment gives it. A policy that was learned from a table also takes a dict or a
                labelled row, whose columns are matched by name.
            mask: A 1 for each legal action, or None if all are legal. A policy that was trained with masks needs
                this, unless a Dict observation holds the mask or the policy has stored it for this state.
            reward: What the last action brought. A policy with memory needs it at every step but an episode's first.

        Returns:
            The action, in the form that the environment's `step` takes.
        """
        observations, masks = self._observation_batch(observation), self._mask_batch(observation, mask)
        luck = np.random.default_rng().random(1) if self.draws else None
        actions, (self._recall,) = self.step_batch(observations, masks, [self._recalled(reward)], luck)
        return self.spaces.action.decode(int(actions[0]))

    def encode(self, observation: Any) -> np.ndarray:
        """Converts an observation from the form that `act` takes to the array that `act_batch` takes."""
        try:
            return encode_row(self.spaces.observation, observation)
        except SpaceError as error:
            cure = "" if self.spaces.headings else " policy.make_env() makes an environment whose observations fit."
            raise UserError(f"{error}{cure}") from None

    def masks_for(self, observations: np.ndarray) -> np.ndarray | None:
        """Returns the legal actions [B, A] that these encoded observations imply, or None if no mask is needed."""
        spaces = self.spaces
        if self.mask_use == "none" and not any(part.path[-1] in CLEAR_NAMES for part in spaces.observation.parts):
            return None
        if self.mask_use == "by state" and not spaces.observation.parts and self.knows_masks(observations):
            return None
        masks = np.ones((len(observations), spaces.action.count), bool)
        for row, encoded in enumerate(observations):
            mask = self._mask_batch(_in_parts(spaces.observation, encoded), NOT_GIVEN)
            if mask is not None:
                masks[row] = mask
        return masks

    def _recalled(self, reward: float | None) -> Recall | None:
        """Returns the current episode's recall with this reward, and raises UserError if either is missing."""
        if self.has_memory and not (self._is_in_episode and (self._recall is None or reward is not None)):
            raise UserError(
                "This policy has memory. Call policy.reset() when an episode begins, and after its first step pass "
                "what the last action brought: policy.act(observation, reward=reward)"
            )
        return self._recall and self._recall._replace(reward=float(reward or 0))

    def _mask_batch(self, observation: Any, mask: Any) -> np.ndarray | None:
        if self.spaces.headings and self.spaces.observation.parts:  # a table's row is flat
            observation = _in_parts(self.spaces.observation, self.encode(observation))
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
    """A policy that takes the legal action with the highest Q-value."""

    @abc.abstractmethod
    def q_batch(self, observations: np.ndarray) -> np.ndarray:
        """Returns the Q-values [B, A] of encoded observations [B, …]. An action known to be illegal gets −inf."""

    def q_step(self, observations: np.ndarray, recalls: list[Recall | None]) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the Q-values [B, A] at one step of B episodes, and any memory [B, S] of each after that step."""
        return self.q_batch(observations), None

    def q_values(self, observation: Any, *, reward: float | None = None) -> np.ndarray:
        """Gives the Q-value of each action. It is not a step, so with memory call it before `act`.

        Args:
            observation: One observation, as `act` takes it.
            reward: As for `act`.

        Returns:
            An array with one value for each action, in the environment's unit of reward.
        """
        return self.q_step(self._observation_batch(observation), [self._recalled(reward)])[0][0]

    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        return _greedy(self.q_batch(observations), action_masks)

    def step_batch(
        self,
        observations: np.ndarray,
        action_masks: np.ndarray | None,
        recalls: list[Recall | None],
        luck: np.ndarray | None,
    ) -> tuple[np.ndarray, list[Recall | None]]:
        if not self.has_memory:  # through `act_batch`, which a subclass may extend
            return super().step_batch(observations, action_masks, recalls, luck)
        q, memories = self.q_step(observations, recalls)
        assert memories is not None
        actions = _greedy(q, action_masks)
        return actions, list(map(Recall, memories, actions.tolist()))


def _greedy(q: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
    if np.isnan(q).any():
        raise UserError("The Q-values are NaN, so no action is best. Check that the observation is finite.")
    return masked_argmax(q, action_masks)


def _in_parts(space: ObservationSpace, encoded: np.ndarray) -> Any:
    """Splits an encoded Dict or Tuple observation back into nested parts. Returns any other observation as it is."""
    if not space.parts:
        return encoded
    pieces = np.split(encoded, np.cumsum([width(part, space.dtype) for part in space.parts])[:-1], axis=-1)
    if space.dtype == "uint8":
        pieces = [piece.copy().view(part.dtype) for piece, part in zip(pieces, space.parts, strict=True)]
    return nest_parts(space, pieces, space.shape[:-1])


def masked_argmax(values: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
    """Returns the index of the legal action with the highest value, along the last axis."""
    if action_masks is None:
        return values.argmax(-1)
    return np.where(action_masks, np.maximum(values, np.finfo(values.dtype).min), -np.inf).argmax(-1)

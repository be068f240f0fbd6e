"""Wraps a network that outputs logits as a policy. Cloning and the policy gradient learn such policies."""

import functools
from typing import Any

import numpy as np
from scipy.special import softmax

from dqn.config import SoftmaxConfig
from dqn.networks.policy_heads import actor_network
from dqn.policy import NetworkPolicy, stored_policy
from qcade_core.learner import UserCode
from qcade_core.mask_history import MaskUse
from qcade_core.policy import NOT_GIVEN, Policy
from qcade_core.spaces import Spaces


class SoftmaxPolicy(Policy):
    """Takes the likeliest legal action or, if `draws` is true, samples an action by its probability."""

    can_draw = True

    def __init__(self, logits: NetworkPolicy) -> None:
        super().__init__(logits.spaces)
        self.logits, self.network = logits, logits.network

    def probability_batch(self, observations: np.ndarray, action_masks: np.ndarray | None = None) -> np.ndarray:
        """Returns the action probabilities [B, A] for encoded observations [B, …]. An illegal action gets 0."""
        logits = self.logits.q_batch(observations).astype(np.float64)
        return softmax(logits if action_masks is None else np.where(action_masks, logits, -np.inf), axis=1)

    def probabilities(self, observation: Any, mask: Any = NOT_GIVEN) -> np.ndarray:
        """Gives the probability of each action.

        Args:
            observation: One observation, as `act` takes it.
            mask: The legal actions, as `act` takes them.

        Returns:
            An array with one probability for each action.
        """
        return self.probability_batch(self._observation_batch(observation), self._mask_batch(observation, mask))[0]

    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        return self.logits.act_batch(observations, action_masks)

    def draw_batch(self, observations: np.ndarray, action_masks: np.ndarray | None, luck: np.ndarray) -> np.ndarray:
        cumulative = self.probability_batch(observations, action_masks).cumsum(1)
        return (cumulative > luck[:, None] * cumulative[:, -1:]).argmax(1)

    def act_as_trained(self, mask_use: MaskUse, draws: bool) -> None:
        super().act_as_trained(mask_use, draws)
        self.logits.mask_use = mask_use

    def knows_masks(self, observations: np.ndarray) -> bool:
        return self.logits.knows_masks(observations)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.logits.arrays()


def load_policy(config: SoftmaxConfig, spaces: Spaces, arrays: dict[str, np.ndarray], code: UserCode) -> SoftmaxPolicy:
    build = functools.partial(actor_network, config, spaces, code.get("torso"))
    return SoftmaxPolicy(stored_policy(config, spaces, arrays, build))

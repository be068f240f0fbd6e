"""A network whose outputs are the logits of a policy, as cloning and the policy gradient learn it."""

from typing import Any

import numpy as np
from scipy.special import softmax

from dqn import policy
from dqn.policy import NetworkPolicy
from dqn.shared_config import SoftmaxConfig
from qcade_core.learner import UserCode
from qcade_core.mask_history import MaskUse
from qcade_core.policy import NOT_GIVEN, Policy
from qcade_core.spaces import Spaces


class SoftmaxPolicy(Policy):
    """`act` takes the likeliest legal action or, if `draws`, a random one by its probability."""

    can_draw = True

    def __init__(self, logits: NetworkPolicy) -> None:
        super().__init__(logits.spaces)
        self.logits, self.network = logits, logits.network

    def probability_batch(self, observations: np.ndarray, action_masks: np.ndarray | None = None) -> np.ndarray:
        """π [B, A] for encoded observations [B, …]; 0 for an illegal action."""
        logits = self.logits.q_batch(observations).astype(np.float64)
        return softmax(logits if action_masks is None else np.where(action_masks, logits, -np.inf), axis=1)

    def probabilities(self, observation: Any, mask: Any = NOT_GIVEN) -> np.ndarray:
        """π [A], for an observation and a mask as `act` takes them."""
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
    return SoftmaxPolicy(policy.load_policy(config.as_dqn(), spaces, arrays, code))

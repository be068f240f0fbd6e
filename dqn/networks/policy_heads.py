"""Heads whose outputs are the logits of a policy. Shapes: B samples, F features, A actions."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.config import SoftmaxConfig
from dqn.networks.heads import DenseHead
from dqn.networks.network import Network
from dqn.networks.torsos import TorsoFactory
from qcade_core.spaces import Spaces

FIRST_LOGITS = 0.01  # of their usual size, so that every action starts about equally likely


class ActorOutput(NamedTuple):
    """What a policy network returns for a batch of observations."""

    logits: Tensor  # [B, A]
    values: Tensor | None  # [B], the critic's V(s); None where there is no critic


class Actor(DenseHead):
    """Gives the logits of a policy. Behaviour cloning trains this head."""

    has_critic = False

    def __init__(self, settings: SoftmaxConfig, features: int, actions: int) -> None:
        super().__init__(features, settings.hidden, actions, settings.layer_norm, has_value=self.has_critic)
        with torch.no_grad():
            for weight in self.actions.parameters():
                weight.mul_(FIRST_LOGITS)

    def forward(self, features: Tensor) -> ActorOutput:
        return ActorOutput(self.output_layers(self.hidden(features))[..., 0], None)


class ActorCritic(Actor):
    """Gives the logits of a policy and the value of the state, each from its own half of the hidden layer.

    A softmax ignores the mean of the logits, so the critic's output is stored as that mean.
    """

    has_critic = True

    def forward(self, features: Tensor) -> ActorOutput:
        logits = super().forward(features).logits
        return ActorOutput(logits, logits.mean(1))


def actor_network(settings: SoftmaxConfig, spaces: Spaces, custom_torso: TorsoFactory | None = None) -> Network:
    """Builds a network whose head gives a policy's logits and, if the settings call for a critic, a value."""

    def make_head(features: int) -> nn.Module:
        return (ActorCritic if settings.has_critic else Actor)(settings, features, spaces.action.count)

    return Network(settings, spaces.observation, make_head, custom_torso)

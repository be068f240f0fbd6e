"""The network that every learner trains: preprocessing, then a torso, then any memory, then a head."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dqn.config import DQNConfig, NetworkSettings, TorsoSettings
from dqn.networks.heads import HEADS
from dqn.networks.parts import Parts, make_branches
from dqn.networks.pixels import Pixels
from dqn.networks.preprocessing import Columns, OneHot, Preprocessing, Vectors
from dqn.networks.recurrent import Memory
from dqn.networks.torsos import TorsoFactory, make_torso, torso_name
from qcade_core.errors import UserError
from qcade_core.observation_space import ObservationSpace
from qcade_core.spaces import Spaces

SMALL_BATCH = 4  # observations; under this, a CPU spends longer on converting weights than bfloat16 saves


class Network(nn.Module):
    """Maps raw observations [B, …] to the output of its head, such as a `Prediction` of Q-values.

    In training mode, noisy layers draw their noise and IQN draws its fractions. In evaluation mode, neither does.
    """

    dtype = torch.float32  # of the torso and the head's hidden layer
    learns = False  # true for the online network alone

    def __init__(
        self,
        settings: TorsoSettings,
        space: ObservationSpace,
        make_head: Callable[[int], nn.Module],
        custom_torso: TorsoFactory | None = None,
        make_memory: Callable[[int], Memory] | None = None,
    ) -> None:
        """Builds the parts. `make_memory` and `make_head` are called with the number of features that they get."""
        super().__init__()
        self.inputs = make_preprocessing(space, settings)
        if isinstance(self.inputs, Parts):
            self.torso, features = make_branches(settings, self.inputs, custom_torso)
        else:
            self.torso, features = make_torso(settings, self.inputs.shape, custom_torso)
        self.memory = make_memory(features) if make_memory else None
        self.head: Any = make_head(self.memory.features if self.memory else features)

    def forward(self, observations: Tensor) -> Any:
        if self.memory:
            raise UserError(
                "This policy has memory, so an observation alone does not give its values. Play whole episodes: "
                "call policy.reset(), and then policy.act(observation, reward=reward) at each step."
            )
        return self._through_torso(observations, self.head)

    def step(self, observations: Any, last_actions: Tensor, last_rewards: Tensor, states: Tensor) -> tuple[Any, Tensor]:
        """Does what `forward` does, for a network with memory. Returns the head's output and the next states."""
        assert self.memory
        features, states = self.memory(
            self._through_torso(observations, Tensor.float), last_actions, last_rewards, states
        )
        return self.head(features), states

    def unroll(self, observations: Tensor, last_actions: Tensor, last_rewards: Tensor, states: Tensor) -> Tensor:
        """Returns the features [T, B, F] that the head gets along B sequences of T steps, from their first states."""
        assert self.memory
        features = self._through_torso(observations.flatten(0, 1), Tensor.float).unflatten(0, last_actions.shape)
        return self.memory.unroll(features, last_actions, last_rewards, states)

    def _through_torso(self, observations: Tensor, then: Callable[[Tensor], Any]) -> Any:
        """Returns `then(features)`, with both in the network's precision."""
        # Batch norm, dropout and spectral norm may act as in training only in a pass that will be learned from.
        is_learning = self.learns and self.training and torch.is_grad_enabled()
        if self.torso.training != is_learning:
            self.torso.train(is_learning)
        if self.dtype == torch.float32 or (observations.is_cpu and len(observations) < SMALL_BATCH):
            return then(self.torso(self.inputs(observations)))
        with torch.autocast(observations.device.type, self.dtype, cache_enabled=False):
            return then(self.torso(self.inputs(observations, self.dtype)))


def q_network(settings: NetworkSettings, spaces: Spaces, custom_torso: TorsoFactory | None = None) -> Network:
    """Builds a network whose head predicts the return of each action."""

    def make_head(features: int) -> nn.Module:
        return HEADS[settings.returns](settings, features, spaces.action.count, settings.layer_norm)

    make_memory = None
    if isinstance(settings, DQNConfig) and settings.memory:
        signs_only = settings.clip_rewards or settings.compress_rewards
        make_memory = functools.partial(
            Memory, actions=spaces.action.count, size=settings.memory_size, signs_only=signs_only
        )
    return Network(settings, spaces.observation, make_head, custom_torso, make_memory)


def make_preprocessing(space: ObservationSpace, settings: TorsoSettings) -> Preprocessing:
    if space.kind == "mixed":
        return Parts(space, lambda part: make_preprocessing(part, settings))
    if space.kind == "image":
        return Pixels(space, settings.motion, settings.trail)
    if space.kind == "vector" and any(not column.is_plain for column in space.columns):
        return Columns(space)
    return {"vector": Vectors, "discrete": OneHot}[space.kind](space)


def describe_network(settings: TorsoSettings, network: Network) -> str:
    weights = sum(weight.numel() for weight in network.parameters())
    memory = " and an LSTM" if network.memory else ""
    return f"{torso_name(settings, network.inputs.shape)} torso{memory}, {weights:,} weights"

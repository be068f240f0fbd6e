"""The Q-network: preprocessing, a torso and a head."""

import torch
from torch import Tensor, nn

from dqn.config import NetworkSettings, TorsoSettings
from dqn.networks.heads import HEADS, Prediction
from dqn.networks.parts import Parts, make_branches
from dqn.networks.pixels import Pixels
from dqn.networks.preprocessing import Columns, OneHot, Preprocessing, Vectors
from dqn.networks.torsos import TorsoFactory, make_torso, torso_name
from qcade_core.task import Spaces


class QNetwork(nn.Module):
    def __init__(self, settings: NetworkSettings, spaces: Spaces, torso: TorsoFactory | None = None) -> None:
        super().__init__()
        self.inputs, self.torso, features = make_body(settings, spaces, torso)
        self.head = HEADS[settings.returns](settings, features, spaces.actions, settings.layer_norm)

    def forward(self, observations: Tensor, stochastic: bool = False) -> Prediction:
        """Takes raw observations [B, …]. `stochastic` draws the noisy layers' noise, and IQN's fractions."""
        return self.head(self.torso(self.inputs(observations)), stochastic)


def make_body(
    settings: TorsoSettings, spaces: Spaces, custom: TorsoFactory | None
) -> tuple[Preprocessing, nn.Sequential, int]:
    """The preprocessing and the torso for these observations, and how many features they give."""
    inputs = make_preprocessing(spaces, settings.motion)
    if isinstance(inputs, Parts):
        return inputs, *make_branches(settings, inputs, custom)
    return inputs, *make_torso(settings, inputs.shape, custom)


def make_preprocessing(spaces: Spaces, motion: bool) -> Preprocessing:
    if spaces.kind == "mixed":
        return Parts(spaces, lambda part: make_preprocessing(part, motion))
    if spaces.kind == "image":
        return Pixels(spaces, motion)
    if spaces.kind == "vector" and any(not column.is_plain for column in spaces.columns):
        return Columns(spaces)
    return {"vector": Vectors, "discrete": OneHot}[spaces.kind](spaces)


def describe_network(settings: TorsoSettings, network: QNetwork) -> str:
    weights = sum(weight.numel() for weight in network.parameters())
    return f"{torso_name(settings, network.inputs.shape)} torso, {weights:,} weights"


def blueprint(settings: NetworkSettings, spaces: Spaces) -> QNetwork:
    """A network with a built-in torso whose tensors are shapes alone: nothing is allocated."""
    with torch.device("meta"):
        return QNetwork(settings, spaces)

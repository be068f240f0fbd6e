"""The Q-network: inputs, a torso, and a head whose output is a `Returns`."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.config import DQNConfig
from dqn.networks.heads import Categorical, Quantiles, Returns, Scalar
from dqn.networks.layers import Dense
from dqn.networks.preprocessing import Inputs, make_inputs
from dqn.networks.torsos import TorsoFactory, make_torso
from qcade_core.task import Spaces

COSINES = 64
IQN_POLICY_FRACTIONS = 32  # evenly spaced, so that evaluation is repeatable


class Shortcuts(NamedTuple):
    """Quicker ways to the same values, but for rounding. Training takes them, and evaluation does not."""

    half: bool = False  # the wide layers in bfloat16
    first_layer: Callable[[nn.Module, Inputs, Tensor], Tensor | None] | None = None


NO_SHORTCUTS = Shortcuts()


def dueling(values: Tensor, advantages: Tensor) -> Tensor:
    """[B, 1, K] and [B, A, K] → [B, A, K] (Wang et al. 2016, equation 9)."""
    return values + advantages - advantages.mean(1, keepdim=True)


class QNetwork(nn.Module):
    support: Tensor

    def __init__(self, config: DQNConfig, spaces: Spaces, torso: TorsoFactory | None = None) -> None:
        super().__init__()
        self._config = config
        self.inputs = make_inputs(spaces)
        self.torso, features = make_torso(config, self.inputs.shape, torso)
        sigma = config.noisy_sigma if config.noisy else None
        units = config.hidden * (1 + config.dueling)
        self._points = {"c51": config.atoms, "qr": config.quantiles}.get(config.returns, 1)
        self.cosines = nn.Linear(COSINES, features) if config.returns == "iqn" else None
        self.hidden = Dense(features, units, sigma)
        self.norm = nn.LayerNorm(units) if config.layer_norm else nn.Identity()
        self.actions = Dense(config.hidden, spaces.actions * self._points, sigma)
        self.value = Dense(config.hidden, self._points, sigma) if config.dueling else None
        if config.returns == "c51":
            low = -1 if config.v_min is None else config.v_min  # until it is fitted
            high = 1 if config.v_max is None else config.v_max
            self.register_buffer("support", torch.linspace(low, high, config.atoms))

    def forward(self, observations: Tensor, stochastic: bool = False, shortcuts: Shortcuts = NO_SHORTCUTS) -> Returns:
        """`stochastic` draws noise and IQN's fractions."""
        config, device, half = self._config, observations.device, shortcuts.half
        fractions = self._fractions(observations, stochastic) if config.returns in ("qr", "iqn") else None
        first, *later = self.torso
        features = shortcuts.first_layer(first, self.inputs, observations) if shortcuts.first_layer else None
        with torch.autocast(device.type, torch.bfloat16, cache_enabled=False) if half else contextlib.nullcontext():
            if features is None:
                features = first(self.inputs(observations, torch.bfloat16 if half else torch.float32))
            for layer in later:
                features = layer(features)
            if self.cosines is not None and fractions is not None:  # Dabney, Ostrovski et al. 2018, equation 4
                angles = math.pi * torch.arange(COSINES, device=device) * fractions[..., None]
                features = features[:, None] * self.cosines(angles.cos()).relu()
            hidden = self.hidden(features, stochastic)
        outputs = self._outputs(self.norm(hidden.float()).relu(), stochastic)
        if fractions is not None:
            return Quantiles(outputs, fractions, config.kappa)
        if config.returns == "c51":
            return Categorical(outputs, self.support)
        return Scalar(outputs[..., 0], config.kappa if config.loss == "huber" else None)

    def _outputs(self, hidden: Tensor, stochastic: bool) -> Tensor:
        """[B, A, K], from hidden units [B, H] or, for IQN, [B, K, H]."""

        def read(layer: Dense, units: Tensor) -> Tensor:
            outputs = layer(units, stochastic)
            return outputs.transpose(1, 2) if units.ndim == 3 else outputs.unflatten(1, (-1, self._points))

        if self.value is None:
            return read(self.actions, hidden)
        for_value, for_actions = hidden.chunk(2, -1)
        return dueling(read(self.value, for_value), read(self.actions, for_actions))

    def _fractions(self, observations: Tensor, stochastic: bool) -> Tensor:
        count = self._config.quantiles
        if self.cosines is not None:
            if stochastic:
                return torch.rand(len(observations), count, device=observations.device)
            count = IQN_POLICY_FRACTIONS
        return (torch.arange(count, device=observations.device)[None] + 0.5) / count


def blueprint(config: DQNConfig, spaces: Spaces) -> dict[str, Tensor]:
    """The tensors of a network with a built-in torso, as shapes alone: nothing is allocated."""
    with torch.device("meta"):
        return QNetwork(config, spaces).state_dict()

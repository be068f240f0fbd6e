"""Builds torsos, the layers that map a batch of preprocessed inputs to a batch of features."""

import inspect
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.config import TorsoSettings
from dqn.networks.layers import AdaptiveMaxPool2d, PooledConv2d, SpectralConv2d
from qcade_core.errors import UserError
from qcade_core.learner import missing_code
from qcade_core.settings import CUSTOM

TorsoFactory = Callable[..., nn.Module]
"""A function that builds a torso. It may take the shape of one input: (channels, height, width) or (features,)."""

CONVOLUTIONS = {  # channels, kernel, stride, padding
    "fine": [(16, 3, 1, 0)],
    "padded": [(64, 5, 1, 2), (16, 1, 1, 0)],
    "small": [(32, 8, 4, 0), (32, 3, 2, 0)],
    "dqn2013": [(16, 8, 4, 0), (32, 4, 2, 0)],
    "nature": [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)],
}
IMPALA_CHANNELS = (16, 32, 32)
POOLED_CHANNELS = (32, 32, 64, 64)
LEAST_STRIDED_SIDE = 32  # in a smaller image, a single pixel may matter
LEAST_POOLED_SIDE = 6


class Residual(nn.Module):
    def __init__(self, channels: int, spectral_norm: bool) -> None:
        super().__init__()
        conv = SpectralConv2d if spectral_norm else nn.Conv2d
        self.first, self.second = (
            conv(channels, channels, 3, padding=1),
            conv(channels, channels, 3, padding=1),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu())


class FlattenPixels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)  # in memory order, so nothing is copied


class Contiguous(nn.Module):
    """Copies the input to contiguous float32, because a user's torso may call `.view` on it."""

    def forward(self, x: Tensor) -> Tensor:
        return x.to(torch.float32, copy=True, memory_format=torch.contiguous_format)


def torso_name(settings: TorsoSettings, shape: tuple[int, ...]) -> str:
    if settings.torso == CUSTOM:
        return "custom"
    if len(shape) == 1:
        return "mlp"
    return settings.torso if settings.torso != "auto" else "fine" if min(shape[1:]) < LEAST_STRIDED_SIDE else "small"


def make_torso(
    settings: TorsoSettings, shape: tuple[int, ...], custom: TorsoFactory | None
) -> tuple[nn.Sequential, int]:
    """Builds the torso, and returns it with the number of features that it gives."""
    name = torso_name(settings, shape)
    if name == CUSTOM:
        return _custom(custom, shape)
    return _mlp(settings, shape[0]) if name == "mlp" else _convolutional(settings, name, shape)


def _mlp(settings: TorsoSettings, features: int) -> tuple[nn.Sequential, int]:
    layers: list[nn.Module] = []
    for units in settings.mlp_layers:
        layers.append(nn.Linear(features, units))
        if settings.layer_norm:
            layers.append(nn.LayerNorm(units))
        layers.append(nn.ReLU())
        features = units
    return nn.Sequential(*layers), features


def _convolutional(settings: TorsoSettings, name: str, shape: tuple[int, ...]) -> tuple[nn.Sequential, int]:
    channels, *sides = shape
    layers: list[nn.Module] = []
    if name == "impala":  # Espeholt et al. 2018, figure 3
        for outputs in (settings.width * base for base in IMPALA_CHANNELS):
            layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
            layers += [Residual(outputs, settings.spectral_norm) for _ in range(2)]
            channels, sides = outputs, [(side + 1) // 2 for side in sides]
        layers.append(nn.ReLU())
    elif name == "pooled":
        for stage, base in enumerate(POOLED_CHANNELS, 1):
            stride = 2 if stage == 1 and min(sides) >= LEAST_STRIDED_SIDE else 1
            pool = 2 if stage < len(POOLED_CHANNELS) and min(sides) >= LEAST_POOLED_SIDE else 1
            inhibition = settings.inhibition if stage < len(POOLED_CHANNELS) else 0  # the head skips no zeros
            layers.append(PooledConv2d(channels, settings.width * base, stride, pool, inhibition))
            channels, sides = settings.width * base, [side // stride // pool for side in sides]
    else:
        for base, kernel, stride, padding in CONVOLUTIONS[name]:
            layers += [nn.Conv2d(channels, settings.width * base, kernel, stride, padding), nn.ReLU(inplace=True)]
            channels, sides = settings.width * base, [(side + 2 * padding - kernel) // stride + 1 for side in sides]
    if min(sides) < 1:
        raise UserError(f"{shape[1]}×{shape[2]} images are too small for the {name} torso. --torso pooled fits any.")
    if 0 < settings.pool < max(sides):
        sides = [min(side, settings.pool) for side in sides]
        layers.append(AdaptiveMaxPool2d((sides[0], sides[1])))
    torso = nn.Sequential(*layers, FlattenPixels()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return torso, channels * sides[0] * sides[1]


def _custom(factory: TorsoFactory | None, shape: tuple[int, ...]) -> tuple[nn.Sequential, int]:
    if factory is None:
        raise missing_code("torso")
    if isinstance(factory, nn.Module):
        raise UserError("torso= takes a function that makes a module, not a module: torso=lambda shape: MyTorso()")
    torso = factory(shape) if inspect.signature(factory).parameters else factory()
    if not isinstance(torso, nn.Module):
        raise UserError(f"torso= must return a torch.nn.Module, not {type(torso).__name__}.")
    torso = nn.Sequential(Contiguous(), torso, nn.Flatten()).eval()
    try:
        with torch.no_grad():
            return torso, torso(torch.zeros(2, *shape)).shape[1]
    except RuntimeError as error:
        raise UserError(f"The torso must take a float batch of shape {shape}, but: {error}") from error

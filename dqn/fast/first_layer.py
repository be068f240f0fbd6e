"""Shared parts of the quick first convolutions, which read raw frames and do the centring themselves."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.config import TorsoSettings
from dqn.networks.pixels import Pixels
from dqn.networks.torsos import CONVOLUTIONS, torso_name

CELL = 4  # pixels; the convolution's stride, and half of its kernel


def starts_with_cells(settings: TorsoSettings, shape: tuple[int, ...]) -> bool:
    """Returns whether this torso starts with an 8×8 convolution of stride 4, on grey frames of whole 4×4 cells."""
    layers = CONVOLUTIONS.get(torso_name(settings, shape))
    if layers is None or len(shape) != 3:
        return False
    stack, side, _ = shape
    return layers[0][1:] == (2 * CELL, CELL, 0) and side % CELL == 0 and stack < side


class RawPixels(NamedTuple):
    """Frames that have not been centred yet, with the module that knows how to centre them."""

    frames: Tensor
    preprocessing: Pixels
    dtype: torch.dtype = torch.float32

    def centred(self) -> Tensor:
        return Pixels.forward(self.preprocessing, self.frames, self.dtype)


class DeferredPixels(Pixels):
    """Passes frames on uncentred, so that a `FirstConv2d` can centre and convolve them in one pass."""

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> RawPixels:  # type: ignore[override]
        return RawPixels(observations, self, dtype)


class FirstConv2d(nn.Conv2d):
    """Takes over the parameters of an ordinary convolution. A subclass's `forward` takes `RawPixels`."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__(layer.in_channels, layer.out_channels, 2 * CELL, CELL, device="meta")
        self.weight, self.bias = layer.weight, layer.bias

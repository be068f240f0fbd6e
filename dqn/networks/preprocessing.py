"""From raw observations to a torso's input. It is part of the network, so acting, learning and export agree."""

import math

import torch
from torch import Tensor, nn

from qcade_core.spaces import Spaces


class Preprocessing(nn.Module):
    shape: tuple[int, ...]  # of one input, as the torso gets it

    def calibrate(self, observations: Tensor) -> None:
        """Fit the centring to observations from random play."""

    def track(self, observations: Tensor, share: float) -> None:
        """Move the centring by this share towards that of later observations."""


class Vectors(Preprocessing):
    """Gives (x − mean) / spread, flattened."""

    mean: Tensor
    spread: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.shape = (math.prod(spaces.shape),)
        self.register_buffer("mean", torch.zeros(self.shape))
        self.register_buffer("spread", torch.ones(self.shape))

    def calibrate(self, observations: Tensor) -> None:
        spread, mean = torch.std_mean(observations.reshape(-1, *self.shape), 0, correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(torch.where(spread > 0, spread, torch.where(mean == 0, 1, mean.abs())))

    def track(self, observations: Tensor, share: float) -> None:
        """Good play leaves the range of random play. A feature that is constant here keeps its spread."""
        spread, mean = torch.std_mean(observations.reshape(-1, *self.shape), 0, correction=0)
        self.mean.lerp_(mean, share)
        self.spread.lerp_(torch.where(spread > 0, spread, self.spread), share)

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return (observations.reshape(-1, *self.shape) - self.mean) / self.spread


class OneHot(Preprocessing):
    """Gives each part of a discrete observation as a one-hot vector, end to end."""

    offsets: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.shape = (sum(spaces.sizes),)
        offsets = [sum(spaces.sizes[:part]) - start for part, start in enumerate(spaces.starts)]
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        places = observations.reshape(-1, len(self.offsets)) + self.offsets
        return torch.zeros(places.shape[0], *self.shape, device=places.device).scatter_(1, places, 1.0)

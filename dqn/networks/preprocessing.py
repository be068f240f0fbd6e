"""From raw observations to a torso's input. It is part of the network, so acting, learning and export agree."""

import math

import torch
from torch import Tensor, nn

from qcade_core.task import Spaces


class Preprocessing(nn.Module):
    shape: tuple[int, ...]  # of one input, as the torso gets it

    def calibrate(self, observations: Tensor) -> None:
        """Fit the centring to observations from random play."""


class Pixels(Preprocessing):
    """Gives (frame − background) × scale as [B, C, H, W], stored channels-last."""

    background: Tensor
    scale: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        shape = spaces.shape if len(spaces.shape) == 3 else (*spaces.shape, 1)
        self._channels_last = shape[2] < shape[0] or shape[0] == shape[1]
        self._raw_shape = shape
        self.shape = (shape[2], shape[0], shape[1]) if self._channels_last else shape
        self.register_buffer("background", torch.zeros(*self.shape[1:], self.shape[0]))
        self.register_buffer("scale", torch.tensor(1 / 255 if spaces.dtype == "uint8" else 1.0))

    def calibrate(self, observations: Tensor) -> None:
        """What moves is small, and stands out only once the still background is gone."""
        pixels = self._by_pixel(observations).float()
        self.background.copy_(pixels.median(0).values)
        span = float(pixels.max() - pixels.min())
        self.scale.fill_(1 / 32 if observations.dtype == torch.uint8 and span > 32 else 1 / (span or 1))

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        # bfloat16 holds every difference of two bytes exactly.
        pixels = self._by_pixel(observations).to(dtype, copy=True)
        return pixels.sub_(self.background.to(dtype)).mul_(self.scale).permute(0, 3, 1, 2)

    def _by_pixel(self, observations: Tensor) -> Tensor:
        images = observations.reshape(-1, *self._raw_shape)
        return images if self._channels_last else torch.stack(images.unbind(1), -1)  # faster than a permuted copy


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
        spread, mean = torch.std_mean(observations.reshape(-1, *self.shape), 0)
        self.mean.copy_(mean)
        self.spread.copy_(torch.where(spread > 1e-6, spread, 1))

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


def make_preprocessing(spaces: Spaces) -> Preprocessing:
    return {"image": Pixels, "vector": Vectors, "discrete": OneHot}[spaces.kind](spaces)

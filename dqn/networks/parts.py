"""Dict and Tuple observations: each part gets the preprocessing of its kind, and each image a torso of its own."""

import dataclasses
import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.config import TorsoSettings
from dqn.networks.preprocessing import Preprocessing
from dqn.networks.torsos import TorsoFactory, make_torso
from qcade_core.spaces import Spaces, width


class Parts(Preprocessing):
    """Gives a list: each image, and then all the other parts end to end, if there are any."""

    def __init__(self, spaces: Spaces, make: Callable[[Spaces], Preprocessing]) -> None:
        super().__init__()
        self._spaces, self._stacked = spaces, [part.stacked(spaces.frames) for part in spaces.parts]
        self._ends = list(itertools.accumulate((width(part, spaces.dtype) for part in spaces.parts), initial=0))
        self.encoders = nn.ModuleList(map(make, self._stacked))
        shapes = [encoder.shape for encoder in self._each()]
        flat = sum(shape[0] for shape in shapes if len(shape) == 1)
        self.shapes = [shape for shape in shapes if len(shape) > 1] + ([(flat,)] if flat else [])
        self.shape = self.shapes[0]

    def split(self, observations: Tensor) -> list[Tensor]:
        """The reverse of `Spaces.encode`: [B, …] for each part, in its own dtype."""
        parts = []
        for part, (start, end) in zip(self._stacked, itertools.pairwise(self._ends), strict=True):
            numbers, dtype = observations[..., start:end], getattr(torch, part.dtype)
            if numbers.dtype == torch.uint8 and dtype != torch.uint8:  # a fresh copy is aligned for any dtype
                numbers = numbers.flatten().clone().view(dtype)
            parts.append(numbers.to(dtype).reshape(-1, *part.shape))
        return parts

    def calibrate(self, observations: Tensor) -> None:
        for encoder, part in zip(self._each(), self.split(observations), strict=True):
            encoder.calibrate(part)

    def track(self, observations: Tensor, share: float) -> None:
        for encoder, part in zip(self._each(), self.split(observations), strict=True):
            encoder.track(part, share)

    def forward(self, observations: Tensor | list[Tensor], dtype: torch.dtype = torch.float32) -> list[Tensor]:
        """Takes whole observations, or their parts."""
        parts = self.split(observations) if isinstance(observations, Tensor) else observations
        inputs = [encoder(part, dtype) for encoder, part in zip(self._each(), parts, strict=True)]
        flat = [each for each in inputs if each.ndim == 2]
        return [each for each in inputs if each.ndim > 2] + ([torch.cat(flat, 1)] if flat else [])

    def _each(self) -> list[Preprocessing]:
        return list(self.encoders)  # type: ignore[arg-type]


class Branches(nn.ModuleList):
    def forward(self, inputs: list[Tensor]) -> Tensor:
        features = [torso(each) for torso, each in zip(self, inputs, strict=True)]
        return features[0] if len(features) == 1 else torch.cat(features, 1)


def make_branches(settings: TorsoSettings, parts: Parts, custom: TorsoFactory | None) -> tuple[nn.Sequential, int]:
    """A user's torso takes the images, where there are any."""
    has_images, built_in = len(parts.shapes[0]) > 1, dataclasses.replace(settings, torso="auto", spectral_norm=False)
    torsos, features = zip(
        *(
            make_torso(built_in if has_images and len(shape) == 1 else settings, shape, custom)
            for shape in parts.shapes
        ),
        strict=True,
    )
    return nn.Sequential(Branches(torsos)), sum(features)

"""Reads Dict and Tuple observations: each part is preprocessed by its kind, and each image gets its own torso."""

import dataclasses
import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.config import TorsoSettings
from dqn.networks.preprocessing import Preprocessing
from dqn.networks.torsos import TorsoFactory, make_torso
from qcade_core.observation_space import ObservationSpace, width


class Parts(Preprocessing):
    """Preprocesses each part, and returns a list: every image, then the other parts joined into one vector."""

    def __init__(self, space: ObservationSpace, make: Callable[[ObservationSpace], Preprocessing]) -> None:
        super().__init__()
        self._stacked = [part.stacked(space.frames) for part in space.parts]
        self._ends = list(itertools.accumulate((width(part, space.dtype) for part in space.parts), initial=0))
        self.encoders = nn.ModuleList(map(make, self._stacked))
        shapes = [encoder.shape for encoder in self._each()]
        flat = sum(shape[0] for shape in shapes if len(shape) == 1)
        self.shapes = [shape for shape in shapes if len(shape) > 1] + ([(flat,)] if flat else [])
        self.shape = self.shapes[0]

    def split(self, observations: Tensor) -> list[Tensor]:
        """Splits encoded observations into one tensor [B, …] for each part, in that part's own dtype."""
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

    def track(self, observations: Tensor) -> None:
        for encoder, part in zip(self._each(), self.split(observations), strict=True):
            encoder.track(part)

    def forward(self, observations: Tensor | list[Tensor], dtype: torch.dtype = torch.float32) -> list[Tensor]:
        """Preprocesses encoded observations, or a list of parts that are already split."""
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
    """Builds a torso for each input. Where there are images, a user's own torso is used for the images alone."""
    has_images, built_in = len(parts.shapes[0]) > 1, dataclasses.replace(settings, torso="auto", spectral_norm=False)
    torsos, features = zip(
        *(
            make_torso(built_in if has_images and len(shape) == 1 else settings, shape, custom)
            for shape in parts.shapes
        ),
        strict=True,
    )
    return nn.Sequential(Branches(torsos)), sum(features)

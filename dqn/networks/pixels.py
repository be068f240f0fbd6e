"""Turns raw images into a torso's input."""

import torch
from torch import Tensor

from dqn.networks.preprocessing import Preprocessing
from qcade_core.observation_space import ObservationSpace

BACKGROUND_SHARE = 0.5  # what stands still counts for less than what moves


def signed_root(values: Tensor) -> Tensor:
    return values.sign() * values.abs().clamp(min=1e-30).sqrt()  # the clamp keeps the gradient at 0 finite


class Pixels(Preprocessing):
    """Computes (frame − background) × scale as [B, C, H, W], stored channels-last.

    With `motion`, a stack of frames becomes the differences between successive frames, followed by the newest frame.
    With `trail`, it becomes one channel of change in brightness, followed by the newest frame, and each value is
    replaced by its signed square root, so that a faint bullet is not lost beside a bright wall.
    """

    background: Tensor
    scale: Tensor

    def __init__(self, space: ObservationSpace, motion: bool = False, trail: bool = False) -> None:
        super().__init__()
        # One observation is seen as (frames, height, width, channels) or (frames, channels, height, width).
        shape, self._channels_last = space.shape, space.channels_last
        self._raw_shape = (1, *shape, 1) if len(shape) == 2 else (1, *shape) if len(shape) == 3 else shape
        frames, *rest = self._raw_shape
        channels, *sides = (rest[2], *rest[:2]) if self._channels_last else rest
        self._stack_shape = (frames * channels, *sides)
        stacked = max(frames, space.frames)
        self.motion, self.trail = motion and stacked > 1, trail and stacked > 1
        self._frame_channels = frames * channels // stacked
        self.shape = (1 + self._frame_channels, *sides) if self.trail else self._stack_shape
        self.register_buffer("background", torch.zeros(*sides, frames * channels))
        self.register_buffer("scale", torch.tensor(1 / 255 if space.dtype == "uint8" else 1.0))

    def calibrate(self, observations: Tensor) -> None:
        """Sets the background to each pixel's median, so that small moving objects stand out, and fits the scale."""
        pixels = self._by_pixel(observations).float()
        self.background.copy_(pixels.median(0).values)
        span = float(pixels.max() - pixels.min())
        if observations.dtype != torch.uint8:
            self.scale.fill_(1 / (span or 1))
        else:  # small numbers are codes, such as a grid's kinds of cell, and neighbouring codes must differ clearly
            self.scale.fill_(1 / 32 if span > 32 else min(1, 5 / (span or 1)))

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        if self.trail:
            return self._with_trail(self._by_pixel(observations).float()).to(dtype).permute(0, 3, 1, 2)
        # bfloat16 holds every difference of two bytes exactly, but would round floats before they are centred.
        exact = dtype if observations.dtype == torch.uint8 else torch.float32
        pixels, background = self._by_pixel(observations).to(exact, copy=True), self.background.to(exact)
        if self.motion:
            frame = self._frame_channels
            newest = (pixels[..., -frame:] - background[..., -frame:]) * BACKGROUND_SHARE
            pixels = torch.cat([pixels[..., frame:] - pixels[..., :-frame], newest], -1)
        else:
            pixels.sub_(background)
        return pixels.mul_(self.scale).to(dtype).permute(0, 3, 1, 2)

    def _with_trail(self, pixels: Tensor) -> Tensor:
        """Computes the trail and the newest frame [B, H, W, 1 + colours]. A frame counts half as much as the next."""
        colours = self._frame_channels
        *older, newest = (frame.sum(-1, keepdim=True) for frame in pixels.split(colours, -1))
        change = sum((newest - frame) * 2**place for place, frame in enumerate(older))
        trail = signed_root(change * (self.scale / colours / (2 ** len(older) - 1)))
        still = signed_root((pixels[..., -colours:] - self.background[..., -colours:]) * self.scale)
        return torch.cat([trail, still * BACKGROUND_SHARE], -1)

    def _by_pixel(self, observations: Tensor) -> Tensor:
        """Rearranges observations as [B, H, W, C], with the oldest frame's channels first."""
        # Stacking and concatenating are quicker than a permuted copy.
        if not self._channels_last:
            return torch.stack(observations.reshape(-1, *self._stack_shape).unbind(1), -1)
        frames = observations.reshape(-1, *self._raw_shape)
        return frames[:, 0] if frames.shape[1] == 1 else torch.cat(frames.unbind(1), -1)

"""Turns raw images into a torso's input."""

import torch
from torch import Tensor

from dqn.networks.preprocessing import Preprocessing
from qcade_core.observation_space import ObservationSpace

BACKGROUND_SHARE = 0.5  # what stands still counts for less than what moves


class Pixels(Preprocessing):
    """Computes (frame − background) × scale as [B, C, H, W], stored channels-last.

    With `motion`, a stack of frames becomes the differences between successive frames, followed by the newest frame.
    """

    background: Tensor
    scale: Tensor

    def __init__(self, space: ObservationSpace, motion: bool = False) -> None:
        super().__init__()
        # One observation is seen as (frames, height, width, channels) or (frames, channels, height, width).
        shape, self._channels_last = space.shape, space.channels_last
        self._raw_shape = (1, *shape, 1) if len(shape) == 2 else (1, *shape) if len(shape) == 3 else shape
        frames, *rest = self._raw_shape
        channels, *sides = (rest[2], *rest[:2]) if self._channels_last else rest
        self.shape = (frames * channels, *sides)
        stacked = max(frames, space.frames)
        self.motion, self._frame_channels = motion and stacked > 1, self.shape[0] // stacked
        self.register_buffer("background", torch.zeros(*self.shape[1:], self.shape[0]))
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

    def _by_pixel(self, observations: Tensor) -> Tensor:
        """Rearranges observations as [B, H, W, C], with the oldest frame's channels first."""
        # Stacking and concatenating are quicker than a permuted copy.
        if not self._channels_last:
            return torch.stack(observations.reshape(-1, *self.shape).unbind(1), -1)
        frames = observations.reshape(-1, *self._raw_shape)
        return frames[:, 0] if frames.shape[1] == 1 else torch.cat(frames.unbind(1), -1)

"""Keeps each environment's current stack of frames on the device where the network chooses actions."""

import math

import torch
from torch import Tensor

from qcade_core.task import Task


class FrameStack:
    """Holds each environment's newest frames, oldest first. A new episode's first frame fills its whole stack."""

    def __init__(self, task: Task, envs: int, device: torch.device) -> None:
        shape, dtype = task.spaces.observation.shape, getattr(torch, task.spaces.observation.dtype)
        self.observations = torch.zeros(envs, *shape, dtype=dtype, device=device)
        self._frames = self.observations.view(envs, task.frame_stack, math.prod(shape) // task.frame_stack)
        self._joined = torch.arange(envs * (task.frame_stack + 1), device=device).view(envs, -1)

    def push(self, frames: Tensor, is_transition: Tensor) -> None:
        """Adds one new frame for each environment. Where `is_transition` is false, the frame begins a new episode."""
        newest = frames.reshape(len(frames), 1, -1)
        if self._frames.shape[1] > 1:
            # Choosing among the frames' places is quicker than choosing among their pixels.
            places = torch.where(is_transition[:, None], self._joined[:, 1:], self._joined[:, -1:])
            joined = torch.cat([self._frames, newest], 1).flatten(0, 1)
            torch.index_select(joined, 0, places.flatten(), out=self._frames.flatten(0, 1))
        else:
            self._frames.copy_(newest)

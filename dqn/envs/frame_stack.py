"""Each environment's current observation, kept on the device that acts on it."""

import math

import torch
from torch import Tensor

from qcade_core.task import Task


class FrameStack:
    """Holds the newest `task.frame_stack` frames, oldest first. An episode's first frame stands in for earlier ones."""

    def __init__(self, task: Task, envs: int, device: torch.device) -> None:
        shape, dtype = task.spaces.shape, getattr(torch, task.spaces.dtype)
        self.observations = torch.zeros(envs, *shape, dtype=dtype, device=device)
        self._frames = self.observations.view(envs, task.frame_stack, math.prod(shape) // task.frame_stack)

    def push(self, frames: Tensor, is_transition: Tensor) -> None:
        """Takes a frame from each environment. Where `is_transition` is false, it begins an episode."""
        newest = frames.reshape(len(frames), 1, -1)
        if self._frames.shape[1] > 1:
            self._frames[:, :-1] = torch.where(is_transition[:, None, None], self._frames[:, 1:], newest)
        self._frames[:, -1:] = newest

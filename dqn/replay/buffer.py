"""Replay: a ring [time, env] that holds each frame once. Stacks and n-step returns are gathered on sampling.

A slot holds a frame and what came of acting on it. The newest row and each episode's final frame have not
been acted on: they are never sampled, and an n-step window that reaches one bootstraps from it.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dqn.config import DQNConfig
from dqn.envs.vector import Step
from dqn.fast.cuda_graphs import OnDevice
from dqn.replay.priorities import Sampler
from dqn.tensors import load_into, to_arrays
from qcade_core.learner import State
from qcade_core.storage.checkpoints import Pieces
from qcade_core.task import Spaces

UNACTED, ENDED, CONTINUED = 0, 1, 2  # a slot's fate
BYTES_BESIDE_FRAME = 12
PIECE_BYTES = 8 * 2**20


class Batch(NamedTuple):
    observations: Tensor  # [B, *shape]
    actions: Tensor  # [B]
    rewards: Tensor  # [B], the discounted sum over the window
    discounts: Tensor  # [B], γᵏ, or 0 after a true ending
    next_observations: Tensor
    weights: Tensor  # [B], importance weights
    masks: Tensor | None = None  # [B, A], the actions on offer
    next_masks: Tensor | None = None


def replay_bytes(config: DQNConfig, spaces: Spaces, stack: int, masked: bool) -> int:
    frame = math.prod(spaces.shape) // stack * np.dtype(spaces.dtype).itemsize
    return _rows(config, stack) * config.num_envs * (frame + BYTES_BESIDE_FRAME + masked * spaces.actions)


def _rows(config: DQNConfig, stack: int) -> int:
    return -(-config.replay_size // config.num_envs) + stack


class Replay:
    def __init__(self, config: DQNConfig, spaces: Spaces, stack: int, masked: bool, device: torch.device) -> None:
        self.device, self._shape, self._stack, self._gamma = device, spaces.shape, stack, config.gamma
        self._envs, self._rows = config.num_envs, _rows(config, stack)
        self._size = size = self._rows * self._envs
        self.rows_written = 0
        self.sampler = Sampler(size, config.batch_size, config.priority_alpha, device)
        with device:
            # Left empty, so that the system only commits memory as the ring fills.
            self._frames = torch.empty(size, math.prod(spaces.shape) // stack, dtype=getattr(torch, spaces.dtype))
            self._ages = torch.zeros(size, dtype=torch.uint8)  # earlier frames of its episode in a slot's stack
            self._actions = torch.zeros(size, dtype=torch.int16)
            self._rewards = torch.zeros(size)
            self._fates = torch.zeros(size, dtype=torch.uint8)
            self._masks = torch.ones(size, spaces.actions, dtype=torch.bool) if masked else None
            self._newest = torch.arange(self._envs)
            self._back = torch.arange(stack - 1, -1, -1)
            self._ahead = torch.arange(config.longest_window)
            self._powers = config.gamma ** torch.arange(config.longest_window + 1.0)
            self.n_step = torch.tensor(config.n_step)
        self._newest_ages = np.zeros(self._envs, np.uint8)
        self._write = OnDevice(self._write_rows, device, config.cuda_graphs, state=[])  # writing twice does no harm

    def add(self, actions: np.ndarray, step: Step) -> None:
        """Complete the newest row with what `actions` led to, and begin the next with the step's frames."""
        self._newest_ages = np.minimum(self._newest_ages + 1, self._stack - 1) * step.acted
        fates = np.where(step.ended, ENDED, CONTINUED) * step.acted
        times = self.rows_written + np.array([[-1], [self._stack - 1], [0]])
        slots = times % self._rows * self._envs + np.arange(self._envs)
        facts = np.vstack([slots, actions, fates, self._newest_ages, step.rewards], dtype=np.float64)  # one upload
        frames = torch.from_numpy(step.frames.reshape(self._envs, -1))
        self._write(torch.from_numpy(facts), frames, None if step.masks is None else torch.from_numpy(step.masks))
        self.rows_written += 1

    def newest_observations(self) -> Tensor:
        """Acting reads its stacks from here, so it cannot see other input than learning does."""
        return self._observations(self._newest)

    def sample(self) -> tuple[Tensor, Batch]:
        slots, weights = self.sampler.draw()
        window = (slots[:, None] + self._ahead * self._envs) % self._size
        fates = self._fates[window]
        stops = fates != CONTINUED
        counted = (fates != UNACTED) & (stops.cumsum(1) == stops)  # no stop earlier in the window
        counted &= self._ahead < self.n_step
        lengths = counted.sum(1)
        next_slots = (slots + lengths * self._envs) % self._size
        return slots, Batch(
            self._observations(slots),
            self._actions[slots].long(),
            (self._rewards[window] * counted * self._powers[:-1]).sum(1),
            self._powers[lengths] * ~(counted & stops).any(1),
            self._observations(next_slots),
            weights,
            *(() if self._masks is None else (self._masks[slots], self._masks[next_slots])),
        )

    def recent_outcomes(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Rewards and fates [time, env] of the newest rows, oldest first."""
        times = torch.arange(max(0, self.rows_written - min(rows, self._rows)), self.rows_written) % self._rows
        rewards, fates = (t.view(self._rows, -1)[times].cpu().numpy() for t in (self._rewards, self._fates))
        return rewards, fates

    def state(self) -> State:
        pieces = {key: lambda part=part: part.cpu().numpy() for key, part in self._frame_pieces().items()}
        return {"rows_written": self.rows_written, "frames": Pieces(pieces), **to_arrays(self._tensors())}  # type: ignore[arg-type]

    def restore(self, state: State) -> None:
        self.rows_written = state["rows_written"]
        load_into(self._tensors(), state)
        self._newest_ages = self._ages[self._newest].cpu().numpy()
        for key, part in self._frame_pieces().items():
            staging = torch.empty_like(part, device="cpu")
            state["frames"][key].read_into(staging.numpy())
            part.copy_(staging)

    def _write_rows(self, facts: Tensor, frames: Tensor, masks: Tensor | None) -> Tensor:
        whole = facts[:-1].long()
        completed, _, begun, actions, fates, ages = whole
        self._actions[completed] = actions.short()
        self._rewards[completed] = facts[-1].float()
        self._fates[completed] = fates.byte()
        self._frames.index_copy_(0, begun, frames)
        self._ages[begun] = ages.byte()
        self._fates.index_fill_(0, begun, UNACTED)
        if self._masks is not None and masks is not None:
            self._masks[begun] = masks
        # The second row of slots is the oldest left, which has just lost a frame of its stack.
        self.sampler.admit(whole[:2].flatten(), F.pad(fates != UNACTED, (0, self._envs)))
        return self._newest.copy_(begun)

    def _observations(self, slots: Tensor) -> Tensor:
        if self._stack > 1:  # an episode's first frame stands in for those before it
            back = self._back.minimum(self._ages[slots][:, None])
            slots = ((slots[:, None] - back * self._envs) % self._size).view(-1)
        return self._frames.index_select(0, slots).view(-1, *self._shape)

    def _tensors(self) -> dict[str, Tensor]:
        own = {"ages": self._ages, "actions": self._actions, "rewards": self._rewards, "fates": self._fates}
        masks = {} if self._masks is None else {"masks": self._masks}
        return own | masks | {"newest": self._newest} | self.sampler.tensors()

    def _frame_pieces(self) -> dict[str, Tensor]:
        """The written frames in parts, each named for its first row and the time of its latest write."""
        rows = max(1, PIECE_BYTES // self._frames[: self._envs].nbytes)
        filled, newest = min(self.rows_written, self._rows), self.rows_written - 1
        pieces = {}
        for first in range(0, filled, rows):
            stop = min(first + rows, filled)
            latest = newest if first <= newest % self._rows < stop else newest - (newest - stop + 1) % self._rows
            pieces[f"{first}@{latest}"] = self._frames[first * self._envs : stop * self._envs]
        return pieces

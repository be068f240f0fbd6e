"""The replay buffer: a ring [time, env] that stores each frame once, and builds stacks and n-step returns on sampling.

A slot holds a frame, the action taken in it, and the reward. The newest row and each episode's final frame have not
been acted on: they are never sampled, and an n-step window that reaches one bootstraps from it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dqn.config import ReplaySettings
from dqn.replay.priorities import Priorities
from dqn.tensors import load_into, to_arrays
from qcade_core.learner import State
from qcade_core.storage.pieces import Pieces
from qcade_core.task import Task

NO_ACTION, TERMINATED, CONTINUED = 0, 1, 2  # a slot's step type
BYTES_BESIDE_FRAME = 12
PIECE_BYTES = 8 * 2**20


SlotChooser = Callable[[], tuple[Tensor, Tensor]]
"""Chooses the slots [B] of a batch, and returns them with their importance weights [B]."""


class Sampling(NamedTuple):
    """The values that replay samples with. They are tensors, so that a schedule can change them under a CUDA graph."""

    n_step: Tensor
    gamma_powers: Tensor  # γ⁰, γ¹, … up to the longest window
    beta: Tensor  # the exponent of the importance weights

    @classmethod
    def final(cls, settings: ReplaySettings, gamma: float, device: torch.device) -> "Sampling":
        """Returns the settings' own n, γ and β, before any schedule is applied."""
        with device:
            powers = gamma ** torch.arange(settings.longest_window + 1.0)
            return cls(torch.tensor(settings.n_step), powers, torch.tensor(settings.priority_beta))


class Batch(NamedTuple):
    """B transitions sampled from replay, each spanning up to n steps."""

    observations: Tensor  # [B, *shape]
    actions: Tensor  # [B], counted from 0
    rewards: Tensor  # [B], the discounted sum over the k ≤ n steps of the window
    discounts: Tensor  # [B], γᵏ, or 0 after a true ending; negative if the other player moves next
    next_observations: Tensor
    weights: Tensor  # [B], importance weights
    action_masks: Tensor | None = None  # [B, A], the legal actions
    next_action_masks: Tensor | None = None


def replay_bytes(size: int, task: Task, envs: int) -> int:
    spaces = task.spaces
    frame = math.prod(spaces.observation.shape) // task.frame_stack * np.dtype(spaces.observation.dtype).itemsize
    mask = spaces.action.count if task.has_action_masks else 0
    return _rows(size, envs, task.frame_stack) * envs * (frame + BYTES_BESIDE_FRAME + mask)


def _rows(size: int, envs: int, stack: int) -> int:
    return math.ceil(size / envs) + stack


class Replay:
    def __init__(
        self,
        settings: ReplaySettings,
        task: Task,
        envs: int,
        device: torch.device,
        capture: Callable[[Any], Any] | None = None,
    ) -> None:
        """Allocates the ring. `capture` may wrap the function that writes a row, to run it as a graph."""
        spaces, stack = task.spaces, task.frame_stack
        self._settings, self.device, self._shape, self._stack = settings, device, spaces.observation.shape, stack
        self._envs, self._rows = envs, _rows(settings.replay_size, envs, stack)
        self._size = size = self._rows * envs
        self.rows_written = 0
        self._write = capture(self._write_row) if capture else self._write_row  # writing twice does no harm
        self.priorities = Priorities(size, settings.batch_size, settings.priority_alpha, device)
        shape, dtype = (size, math.prod(spaces.observation.shape) // stack), spaces.observation.dtype
        with device:
            # Left empty, so that the system only commits memory as the ring fills. NumPy asks Linux for huge pages.
            on_cpu = device.type == "cpu"
            self._frames = (
                torch.from_numpy(np.empty(shape, dtype)) if on_cpu else torch.empty(shape, dtype=getattr(torch, dtype))
            )
            self._stack_depths = torch.zeros(size, dtype=torch.uint8)  # earlier frames of its episode in a slot's stack
            self._actions = torch.zeros(size, dtype=torch.int16)
            self._rewards = torch.zeros(size)
            self._step_types = torch.zeros(size, dtype=torch.uint8)
            self._explored = torch.zeros(size, dtype=torch.bool) if settings.cut_returns else None
            self._signs = torch.ones(size) if task.against else None  # −1 where the turn passes to the other player
            self._masks = torch.ones(size, spaces.action.count, dtype=torch.bool) if task.has_action_masks else None
            self._newest = torch.arange(envs)
            self._back = torch.arange(stack - 1, -1, -1)
            self._ahead = torch.arange(settings.longest_window)
        self._newest_depths = np.zeros(envs, np.uint8)

    def __len__(self) -> int:
        """Returns the number of transitions that can be sampled."""
        return int(self.priorities.priorities.count_nonzero())

    def add(
        self,
        actions: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        is_transition: np.ndarray,
        next_frames: np.ndarray,
        next_action_masks: np.ndarray | None = None,
        explored: np.ndarray | None = None,
        turn_passes: np.ndarray | None = None,
    ) -> None:
        """Stores one step of each environment. Where `is_transition` is false, the frame begins a new episode."""
        self._newest_depths = np.minimum(self._newest_depths + 1, self._stack - 1) * is_transition
        step_types = np.where(is_transition, np.where(terminated, TERMINATED, CONTINUED), NO_ACTION)
        completed, begun = self.rows_written - 1, self.rows_written
        expired = begun + self._stack - 1  # the oldest row left loses a frame of its stack
        slots = np.array([[completed], [expired], [begun]]) % self._rows * self._envs + np.arange(self._envs)
        flags = [np.zeros(self._envs) if flag is None else flag for flag in (explored, turn_passes)]
        rows = [slots, actions, step_types, self._newest_depths, *flags, rewards]
        columns = np.vstack(rows, dtype=np.float64)  # one upload
        masks = None if next_action_masks is None else torch.from_numpy(next_action_masks)
        self._write(torch.from_numpy(columns), torch.from_numpy(next_frames.reshape(self._envs, -1)), masks)
        self.rows_written += 1

    def _write_row(self, columns: Tensor, frames: Tensor, masks: Tensor | None) -> None:
        """Completes the newest row with its actions and rewards, and begins the next. It runs on replay's device."""
        completed, expired, begun, actions, step_types, stack_depths, explored, turn_passes = columns[:-1].long()
        self._actions[completed] = actions.short()
        self._rewards[completed] = columns[-1].float()
        self._step_types[completed] = step_types.byte()
        self._frames.index_copy_(0, begun, frames)
        self._stack_depths[begun] = stack_depths.byte()
        self._step_types.index_fill_(0, begun, NO_ACTION)
        if self._explored is not None:
            self._explored[completed] = explored.bool()
        if self._signs is not None:
            self._signs[completed] = 1.0 - 2 * turn_passes
        if self._masks is not None and masks is not None:
            self._masks[begun] = masks
        can_be_sampled = F.pad(self._can_be_drawn(completed, step_types), (0, self._envs))
        self.priorities.add(torch.cat([completed, expired]), can_be_sampled)
        self._newest.copy_(begun)

    def _can_be_drawn(self, slots: Tensor, step_types: Tensor) -> Tensor:
        return step_types != NO_ACTION

    def sample(self, sampling: Sampling, choose: SlotChooser | None = None) -> tuple[Tensor, Batch]:
        """Draws slots [B] by priority, or by `choose`, and returns them with their n-step transitions."""
        slots, weights = choose() if choose else self.priorities.sample(sampling.beta)
        lengths, rewards, discounts = self._returns(slots, sampling)
        next_slots = self._later(slots, lengths)
        return slots, Batch(
            observations=self._observations(slots),
            actions=self.actions_at(slots),
            rewards=rewards,
            discounts=discounts,
            next_observations=self._observations(next_slots),
            weights=weights,
            action_masks=self._masks_at(slots),
            next_action_masks=self._masks_at(next_slots),
        )

    def _returns(self, slots: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the number of steps k ≤ n that each slot's transition spans, its reward Σ γⁱ rᵢ, and its discount.

        In a two-player game, what the other player gains counts as a loss, so a discount may be negative.
        """
        window = self._later(slots[:, None], self._ahead)  # [B, n]
        step_types = self._step_types[window]
        stops = step_types != CONTINUED
        no_earlier_stop = stops.cumsum(1) == stops
        counted = (step_types != NO_ACTION) & no_earlier_stop & (self._ahead < sampling.n_step)
        if self._explored is not None:
            counted[:, 1:] &= self._explored[window[:, 1:]].cumsum(1) == 0
        lengths = counted.sum(1)
        rewards = self._rewards[window] * counted * sampling.gamma_powers[:-1]
        discounts = sampling.gamma_powers[lengths] * ~(counted & stops).any(1)
        if self._signs is not None:
            signs = F.pad(self._signs[window].cumprod(1), (1, 0), value=1)  # [B, n + 1], of each step's mover
            rewards, discounts = rewards * signs[:, :-1], discounts * signs.gather(1, lengths[:, None])[:, 0]
        return lengths, rewards.sum(1), discounts

    def _later(self, slots: Tensor, steps: Tensor | int) -> Tensor:
        return (slots + steps * self._envs) % self._size

    def _masks_at(self, slots: Tensor) -> Tensor | None:
        return None if self._masks is None else self._masks[slots]

    def update_priorities(self, slots: Tensor, errors: Tensor) -> None:
        if self._settings.prioritized:
            self.priorities.update(slots, errors.to(slots.device))

    def slots_oldest_first(self) -> Tensor:
        """Returns every slot that can be sampled, in the order in which they were written."""
        slots = self.priorities.priorities.nonzero()[:, 0]
        oldest = self.rows_written % self._rows * self._envs
        return slots.roll(-int((slots < oldest).sum()))

    def actions_at(self, slots: Tensor) -> Tensor:
        return self._actions[slots].long()

    def rewards_at(self, slots: Tensor) -> Tensor:
        return self._rewards[slots]

    def newest_observations(self) -> Tensor:
        return self._observations(self._newest)

    def spread_observations(self, count: int) -> Tensor:
        """Returns up to `count` stored observations, evenly spaced in time, taking the environments in turn."""
        rows = min(self.rows_written, self._rows - self._stack + 1)  # older ones have lost part of their stacks
        count = min(count, rows * self._envs)
        places = torch.arange(count, device=self.device)
        times = (self.rows_written - rows + places * rows // count) % self._rows
        return self._observations(times * self._envs + places % self._envs)

    @property
    def has_two_players(self) -> bool:
        return self._signs is not None

    def rescale_rewards(self, factor: float) -> None:
        self._rewards.mul_(factor)

    def recent_steps(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rewards and step types [time, env] of the newest rows, oldest first."""
        times = torch.arange(max(0, self.rows_written - min(rows, self._rows)), self.rows_written) % self._rows
        rewards, step_types = (t.view(self._rows, -1)[times].cpu().numpy() for t in (self._rewards, self._step_types))
        return rewards, step_types

    def state(self) -> State:
        frames = self._frames.view(self._rows, -1)
        pieces = {key: lambda rows=rows: frames[rows].cpu().numpy() for key, rows in self._pieces().items()}
        return {"rows_written": self.rows_written, "frames": Pieces(pieces), **to_arrays(self._tensors())}  # type: ignore[arg-type]

    def restore(self, state: State) -> bool:
        """Loads a checkpoint, and returns whether all its frames were found. Transitions that lack one are dropped."""
        self.rows_written = state["rows_written"]
        # An environment's masks may be new since the checkpoint.
        load_into({n: t for n, t in self._tensors().items() if n != "masks" or n in state}, state)
        self._newest_depths = self._stack_depths[self._newest].cpu().numpy()
        frames = self._frames.view(self._rows, -1)
        for key, rows in self._pieces().items():
            staging = torch.zeros_like(frames[rows], device="cpu")
            if state["frames"][key] is None:
                self._drop(rows)
            else:
                state["frames"][key].read_into(staging.numpy())
            frames[rows] = staging
        return None not in state["frames"].values()

    def _drop(self, rows: slice) -> None:
        """Excludes from sampling every transition that would read a frame from these rows."""
        # The row before them is left without a successor, and the rows after them without their whole stacks.
        times = torch.arange(rows.start - 1, rows.stop + self._stack - 1, device=self.device) % self._rows
        slots = (times[:, None] * self._envs + torch.arange(self._envs, device=self.device)).flatten()
        self._step_types[slots] = NO_ACTION
        self.priorities.add(slots, torch.zeros_like(slots, dtype=torch.bool))

    def _observations(self, slots: Tensor) -> Tensor:
        if self._stack > 1:  # an episode's first frame stands in for those before it
            back = self._back.minimum(self._stack_depths[slots][:, None])
            slots = ((slots[:, None] - back * self._envs) % self._size).view(-1)
        return self._frames.index_select(0, slots).view(-1, *self._shape)

    def _tensors(self) -> dict[str, Tensor]:
        """Returns every tensor but the frames, under the names that checkpoints use."""
        own = {
            "ages": self._stack_depths,
            "actions": self._actions,
            "rewards": self._rewards,
            "fates": self._step_types,
        }
        optional = {"masks": self._masks, "explored": self._explored, "signs": self._signs}
        own |= {name: tensor for name, tensor in optional.items() if tensor is not None}
        return own | {"newest": self._newest} | self.priorities.tensors()

    def _pieces(self) -> dict[str, slice]:
        """Splits the written rows into slices for saving. A slice's name changes only when its rows are rewritten."""
        rows = max(1, PIECE_BYTES // self._frames[: self._envs].nbytes)
        filled, newest = min(self.rows_written, self._rows), self.rows_written - 1
        pieces = {}
        for first in range(0, filled, rows):
            stop = min(first + rows, filled)
            latest = newest if first <= newest % self._rows < stop else newest - (newest - stop + 1) % self._rows
            pieces[f"{first}@{latest}"] = slice(first, stop)
        return pieces

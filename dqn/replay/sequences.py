"""Replay for a network with memory: it samples stretches of episodes, each with the state that acting had there.

Shapes: B sequences, T steps to learn from in each, W ≥ T observations in each, and a memory state of S numbers.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.config import DQNConfig
from dqn.networks.recurrent import NO_LAST_ACTION
from dqn.replay.buffer import NO_ACTION, Replay, Sampling, SlotChooser
from qcade_core.task import Task

STATE_EVERY = 16  # rows. A sequence begins in such a row, or else with its episode, where the state is zero
EPISODES_SPANNED, LENGTH_STEP = 2.5, 4  # the longest sequence, in mean episodes; and the steps that it is rounded up to


class Sequences(NamedTuple):
    """B sequences from replay. One that outlasts its episode repeats the final step, which is then not learned from."""

    observations: Tensor  # [W, B, *shape]
    last_actions: Tensor  # [W, B]
    last_rewards: Tensor  # [W, B]
    first_states: Tensor  # [B, S]
    weights: Tensor  # [B], importance weights
    is_learned: Tensor  # [T, B], false in the burn-in and after the episode's end

    # The T × B transitions, as in a `Batch`. A place is an index into the W × B observations.
    places: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_places: Tensor
    action_masks: Tensor | None
    next_action_masks: Tensor | None


class SequenceReplay(Replay):
    """Gives a priority only to the slots where a sequence may begin.

    That choice depends on nothing after the slot, so it does not favour the outcomes that make an episode longer.
    """

    def __init__(self, config: DQNConfig, task: Task, envs: int, device: torch.device, capture: Any = None) -> None:
        super().__init__(config, task, envs, device, capture)
        self._config, self._length = config, config.burn_in + config.sequence_length
        with device:
            self._is_first = torch.zeros(self._size, dtype=torch.bool)  # of its episode
            self._states = torch.zeros(math.ceil(self._rows / STATE_EVERY), envs, 2 * config.memory_size)

    def fit_to_episodes(self, mean_length: float) -> None:
        """Takes more and shorter sequences where episodes are short, since the steps after an ending teach nothing."""
        longest = self._config.burn_in + self._config.sequence_length
        self._length = min(longest, LENGTH_STEP * math.ceil(EPISODES_SPANNED * mean_length / LENGTH_STEP) or 1)

    def add_states(self, states: Tensor, is_transition: np.ndarray) -> None:
        """Stores the states [envs, S] with which the network will see the frames that were just added."""
        row = (self.rows_written - 1) % self._rows
        self._is_first.view(self._rows, -1)[row] = torch.from_numpy(~is_transition)
        if row % STATE_EVERY == 0:
            self._states[row // STATE_EVERY] = states

    def __len__(self) -> int:
        return int((self._step_types != NO_ACTION).sum())

    def sample(self, sampling: Sampling, choose: SlotChooser | None = None) -> tuple[Tensor, Any]:
        """Draws the first slots [B] of sequences, and returns them with those `Sequences`."""
        config, length = self._config, self._length
        count = config.sequences * (config.burn_in + config.sequence_length) // length
        starts, weights = self.priorities.sample(sampling.beta, count)
        times = torch.arange(length + config.longest_window, device=self.device)[:, None]
        learned_times, burn_in = times[:length], min(config.burn_in, length // 2)
        acted = (self._step_types[self._later(starts, times)] != NO_ACTION).cumprod(0).sum(0)  # [B], steps left
        slots = self._later(starts, times.minimum(acted))
        is_first, before = self._is_first[slots], self._later(slots, -1)
        states = self._states[starts // self._envs // STATE_EVERY, starts % self._envs]

        steps = learned_times.minimum(acted - 1)
        taken = self._later(starts, steps).flatten()
        lengths, rewards, discounts = self._returns(taken, sampling)
        places = (steps * len(starts) + torch.arange(len(starts), device=self.device)).flatten()
        return starts, Sequences(
            self._observations(slots.flatten()).unflatten(0, slots.shape),
            self.actions_at(before).masked_fill(is_first, NO_LAST_ACTION),
            self._rewards[before] * ~is_first,
            states * ~is_first[0, :, None],
            weights,
            (learned_times < acted) & ((learned_times >= burn_in) | is_first[0]),  # a first state is never stale
            places,
            self.actions_at(taken),
            rewards,
            discounts,
            places + lengths * len(starts),
            self._masks_at(taken),
            self._masks_at(self._later(taken, lengths)),
        )

    def _can_be_drawn(self, slots: Tensor, step_types: Tensor) -> Tensor:
        return (step_types != NO_ACTION) & (self._is_first[slots] | (slots // self._envs % STATE_EVERY == 0))

    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors() | {"is_first": self._is_first, "memory_states": self._states}

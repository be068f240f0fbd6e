"""Presents a log as a replay buffer, so that n-step returns and priorities work on it as they do online."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.config import QConfig
from dqn.offline.committee import Member
from dqn.offline.exact_targets import ExactTargets
from dqn.replay.buffer import CONTINUED, NO_ACTION, TERMINATED, Batch, Replay, Sampling, SlotChooser
from qcade_core.data.dataset import Dataset
from qcade_core.task import Task

SLOTS_AT_A_TIME = 2**14  # each slot reads its whole block of priorities


class LoggedReplay(Replay):
    """A replay buffer that holds a whole log from the start. It stays on the CPU, and does not copy the frames."""

    def __init__(self, config: QConfig, task: Task, data: Dataset, rewards: np.ndarray) -> None:
        """Fills the buffer. `rewards` are the log's rewards after any clipping and scaling."""
        rows = len(rewards)
        settings = dataclasses.replace(config, replay_size=max(rows, config.longest_window + 2))
        super().__init__(settings, dataclasses.replace(task, has_action_masks=False), 1, torch.device("cpu"))
        self._frames = torch.from_numpy(data.frames.reshape(rows, -1))
        self._masks = None if data.action_masks is None else torch.from_numpy(data.action_masks)
        step_types = np.where(data.is_transition, np.where(data.terminated, TERMINATED, CONTINUED), NO_ACTION)
        for ring, column in (
            (self._actions, data.actions),
            (self._rewards, rewards),
            (self._step_types, step_types),
            (self._stack_depths, np.minimum(data.times, task.frame_stack - 1)),
        ):
            ring[:rows] = torch.from_numpy(column)
        for slots in torch.arange(rows).split(SLOTS_AT_A_TIME):
            self.priorities.add(slots, self._step_types[slots] != NO_ACTION)
        self.rows_written = rows


class CommitteeReplay(LoggedReplay):
    """Samples one batch for each member of a committee, and gives weight 0 to rows in that member's held-out fold."""

    def __init__(
        self,
        config: QConfig,
        task: Task,
        data: Dataset,
        rewards: np.ndarray,
        members: Sequence[Member],
        folds: np.ndarray,
        exact: ExactTargets | None = None,
    ) -> None:
        """Fills the buffer. `folds` gives each row's fold, and `exact` may replace the first members' TD targets."""
        super().__init__(config, task, data, rewards)
        longer = [member for member in members if member.n_step != config.n_step]
        self._longer = None
        if longer:
            settings = dataclasses.replace(config, n_step=longer[0].n_step, early_n_step=0)
            self._longer = (
                LoggedReplay(settings, task, data, rewards),
                Sampling.final(settings, config.gamma, self.device),
            )
        self._sources = torch.tensor([member in longer for member in members]).long()
        self._folds, self._held_out = torch.from_numpy(folds), torch.tensor([member.held_out for member in members])
        self._exact_targets = None if exact is None else torch.from_numpy(exact.values)
        if exact is not None:
            shares = torch.from_numpy(exact.shares)
            for slots in torch.arange(len(shares)).split(SLOTS_AT_A_TIME):
                self.priorities.set_shares(slots, shares[slots])

    def sample(self, sampling: Sampling, choose: SlotChooser | None = None) -> tuple[Tensor, Batch]:
        drawn = [super().sample(sampling, choose)]
        if self._longer:
            replay, longer_sampling = self._longer
            drawn.append(replay.sample(longer_sampling))

        def for_members(parts: Sequence[Any]) -> Any:
            return None if parts[0] is None else torch.stack(list(parts))[self._sources].flatten(0, 1)

        batch = Batch(*map(for_members, zip(*(batch for _, batch in drawn), strict=True)))
        if self._exact_targets is not None:
            targets = self._exact_targets[:, drawn[0][0]].flatten()
            exact = slice(len(targets))
            batch.rewards[exact], batch.discounts[exact], batch.weights[exact] = targets, 0, 1
        folds = self._folds[for_members([slots for slots, _ in drawn])].view(len(self._held_out), -1)
        return drawn[0][0], batch._replace(weights=batch.weights * (folds != self._held_out[:, None]).flatten())

    def update_priorities(self, slots: Tensor, errors: Tensor) -> None:
        super().update_priorities(slots, errors[: len(slots)])

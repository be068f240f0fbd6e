"""A log as the DQN's replay, so that n-step returns and priorities work on it as they do online."""

import dataclasses

import numpy as np
import torch

from dqn.config import DQNConfig
from dqn.replay.buffer import CONTINUED, NO_ACTION, TERMINATED, Replay
from qcade_core.task import Task


class LoggedReplay(Replay):
    """One environment's ring, which is full from the start. It stays on the host, and shares the log's frames."""

    def __init__(self, config: DQNConfig, task: Task, rewards: np.ndarray) -> None:
        """`rewards` are the log's, as the learner sees them."""
        data, rows = task.dataset, len(rewards)
        settings = dataclasses.replace(config, replay_size=max(rows, config.longest_window + 2))
        super().__init__(
            settings, dataclasses.replace(task, has_action_masks=False), 1, config.gamma, torch.device("cpu")
        )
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
        for slots in torch.arange(rows).split(2**14):  # each slot reads its whole block of priorities
            self.priorities.add(slots, self._step_types[slots] != NO_ACTION)
        self.rows_written = rows

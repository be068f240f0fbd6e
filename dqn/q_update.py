"""One Q-learning update: sample a batch from replay, take a gradient step, and update the priorities."""

import functools
from collections.abc import Callable
from typing import cast

from torch import Tensor

from dqn.config import QConfig
from dqn.fast.target_stream import with_target_stream
from dqn.losses import LossFunction, QFunction, target_rule, td_loss
from dqn.recurrent import sequence_loss
from dqn.replay.buffer import Batch, Replay
from dqn.replay.sequences import SequenceReplay
from dqn.schedules import ScheduledTensors
from dqn.trainer import BatchLoss, Trainer
from dqn.user_code import checked_loss, checked_sampler, checked_target
from qcade_core.learner import UserCode


class QUpdate:
    """Connects a trainer to a replay buffer. Each call makes one update."""

    def __init__(
        self,
        config: QConfig,
        trainer: Trainer,
        replay: Replay,
        code: UserCode,
        add_terms: Callable[[LossFunction], LossFunction] = lambda loss_fn: loss_fn,
    ) -> None:
        """Chooses the loss and the sampler. `add_terms` may wrap the TD loss, as offline Q-learning does."""
        self._trainer, self._replay = trainer, replay
        self.schedules = ScheduledTensors()
        self.sampling = self.schedules.sampling(config, config.gamma, replay.device)
        self._choose = None
        if config.sample_fn:
            self._choose = checked_sampler(code, replay, config.batch_size, trainer.device)
        self.loss_fn = add_terms(self._td_loss(config, code))
        if isinstance(replay, SequenceReplay):
            self.loss_fn = cast(LossFunction, functools.partial(sequence_loss, self.loss_fn))
        elif trainer.fast.target_stream and config.has_target:
            self.loss_fn = with_target_stream(self.loss_fn)
        # Where replay is on the device, one graph holds the sampling too. Otherwise each batch is uploaded.
        changes = [*trainer.changing_tensors(), *replay.priorities.tensors().values()]
        self._update_on_device = trainer.capture(self.step_on_device, changes)
        self._update_from = trainer.updater(self.objective)

    def set_step(self, step: int) -> None:
        """Sets the learning rate and every other scheduled value to what it is at this step."""
        self._trainer.set_step(step)
        self.schedules.set_step(step)

    def __call__(self) -> None:
        if self._replay.device == self._trainer.device:
            self._update_on_device()
            self._trainer.finish_update()
        else:
            self._learn_from_replay(self._update_from)

    def step_on_device(self) -> None:
        """Samples, learns and updates priorities, all on the device. This is the function that a graph captures."""
        self._learn_from_replay(functools.partial(self._trainer.gradient_step, self.objective))

    def sample(self) -> tuple[Tensor, Batch]:
        """Returns the slots [B] that were drawn from replay, and their transitions."""
        return self._replay.sample(self.sampling, self._choose)

    def objective(self, batch: Batch, online: QFunction, target: QFunction) -> BatchLoss:
        """Returns the mean of the samples' losses, each multiplied by its importance weight."""
        result = self.loss_fn(batch, online, target)
        return BatchLoss((result.losses * batch.weights).mean(), result.metrics, result.priorities.detach())

    def _learn_from_replay(self, learn: Callable[[Batch], Tensor | None]) -> None:
        slots, batch = self.sample()
        priorities = learn(batch)
        assert priorities is not None
        self._replay.update_priorities(slots, priorities)

    def _td_loss(self, config: QConfig, code: UserCode) -> LossFunction:
        if config.loss_fn:
            return checked_loss(code)
        if config.target_fn:
            return functools.partial(td_loss, rule=checked_target(code))
        alpha_and_tau = self.schedules.munchausen(config, self._trainer.device)
        return functools.partial(td_loss, rule=target_rule(config, alpha_and_tau))

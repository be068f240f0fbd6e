"""Wraps the functions that a user passes to `qcade.train`, so that a result of the wrong shape is an error."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.losses import Loss, LossFunction, QFunction, TargetRule
from dqn.networks.heads import Distribution
from dqn.replay.buffer import Batch, Replay, SlotChooser
from dqn.replay.view import ReplayView
from qcade_core.errors import UserError
from qcade_core.learner import UserCode, missing_code


def checked_loss(code: UserCode) -> LossFunction:
    """Returns the user's `loss_fn`, which may give a `Loss` or just the losses [B]."""
    loss_fn = _given(code, "loss_fn")

    def loss(batch: Batch, online: QFunction, target: QFunction) -> Loss:
        result = loss_fn(batch, online, target)
        if not isinstance(result, Loss):
            _require_length("loss_fn", result, len(batch.actions))
            return Loss(result, result.detach().abs(), {})
        _require_length("loss_fn", result.losses, len(batch.actions))
        _require_length("loss_fn", result.priorities, len(batch.actions))
        metrics = {name: torch.as_tensor(value, device=result.losses.device) for name, value in result.metrics.items()}
        return result._replace(metrics=metrics)

    return loss


def checked_target(code: UserCode) -> TargetRule:
    """Returns the user's `target_fn`, which may give a `Distribution` or one number for each sample."""
    target_fn = _given(code, "target_fn")

    def rule(batch: Batch, online: QFunction, target: QFunction, q: Tensor) -> Distribution:
        result = target_fn(batch, online, target, q)
        if isinstance(result, Distribution):
            return result
        _require_length("target_fn", result, len(batch.actions))
        return Distribution(result[:, None], torch.ones_like(result)[:, None])

    return rule


def checked_sampler(code: UserCode, replay: Replay, batch_size: int, device: torch.device) -> SlotChooser:
    """Returns the user's `sample_fn`, which gives indices [B] into a `ReplayView`, and may add importance weights."""
    sample_fn = _given(code, "sample_fn")

    def choose() -> tuple[Tensor, Tensor]:
        view = ReplayView(replay, device)
        result = sample_fn(view, batch_size)
        indices, weights = result if isinstance(result, tuple) else (result, torch.ones(batch_size))
        _require_length("sample_fn", indices, batch_size)
        _require_length("sample_fn", weights, batch_size)
        if indices.dtype not in (torch.int32, torch.int64) or indices.min() < 0 or indices.max() >= len(view):
            raise UserError(f"sample_fn must return whole numbers from 0 to len(replay) − 1, which is {len(view) - 1}.")
        if not weights.isfinite().all():
            raise UserError("sample_fn returned an importance weight that is NaN or infinite.")
        return view.slots[indices.to(replay.device)], weights.detach().to(replay.device, torch.float32)

    return choose


def checked_bonus(code: UserCode, check: Callable[[Tensor], None]) -> Callable[[Tensor, Tensor, Tensor], np.ndarray]:
    """Returns the user's `bonus_fn`, which gives an extra reward for each transition that was just played."""
    bonus_fn = _given(code, "bonus_fn")

    def bonus(observations: Tensor, actions: Tensor, next_observations: Tensor) -> np.ndarray:
        result = bonus_fn(observations, actions, next_observations)
        _require_length("bonus_fn", result, len(actions))
        check(result)
        if not result.isfinite().all():
            raise UserError("bonus_fn returned NaN or infinity. Every bonus must be a finite number.")
        return result.detach().float().cpu().numpy()

    return bonus


def _given(code: UserCode, name: str) -> Callable[..., Any]:
    if name not in code:
        raise missing_code(name)
    if isinstance(code[name], type):
        raise UserError(f"{name} is a class. Pass an instance of it: {name}={code[name].__name__}()")
    return code[name]


def _require_length(name: str, result: Any, length: int) -> None:
    """Raises UserError unless `result` is a tensor [length]. Another shape would broadcast, and train on nonsense."""
    found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
    if found != [length]:
        raise UserError(f"{name} must return a tensor with one number for each sample, [{length}], not {found}.")

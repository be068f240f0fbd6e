"""The loss that a run trains on: ours, or a user's `target_fn` or `loss_fn` with its results checked."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dqn.config import TargetSettings
from dqn.losses import Loss, LossFunction, MunchausenSchedule, Network, target_rule, td_loss
from dqn.networks.heads import Distribution
from dqn.replay.buffer import Batch
from qcade_core.errors import UserError
from qcade_core.learner import UserCode, missing_code


def choose_loss(settings: TargetSettings, code: UserCode, schedule: MunchausenSchedule | None = None) -> LossFunction:
    for name in ("loss_fn", "target_fn"):
        if getattr(settings, name) and name not in code:
            raise missing_code(name)
    if settings.loss_fn:
        return functools.partial(_checked_loss, code["loss_fn"])
    if settings.target_fn:
        return functools.partial(td_loss, rule=functools.partial(_checked_target, code["target_fn"]))
    return functools.partial(td_loss, rule=target_rule(settings, schedule))


def _checked_loss(loss_fn: Callable[..., Any], batch: Batch, online: Network, target: Network) -> Loss:
    result = loss_fn(batch, online, target)
    if isinstance(result, Loss):
        _require_one_a_sample("loss_fn", result.losses, batch)
        _require_one_a_sample("loss_fn", result.priorities, batch)
        device = result.losses.device
        return result._replace(
            metrics={name: torch.as_tensor(value, device=device) for name, value in result.metrics.items()}
        )
    _require_one_a_sample("loss_fn", result, batch)
    return Loss(result, result.detach().abs(), {})


def _checked_target(
    rule: Callable[..., Any], batch: Batch, online: Network, target: Network, q: Tensor
) -> Distribution:
    result = rule(batch, online, target, q)
    if isinstance(result, Distribution):
        return result
    _require_one_a_sample("target_fn", result, batch)
    return Distribution(result[:, None], torch.ones_like(result)[:, None])


def _require_one_a_sample(name: str, result: Any, batch: Batch) -> None:
    """Any other shape would broadcast, and train on nonsense in silence."""
    found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
    if found != [len(batch.actions)]:
        raise UserError(
            f"{name} must return a tensor with one number for each sample, [{len(batch.actions)}], not {found}."
        )

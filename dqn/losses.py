"""The DQN's update as pure functions: a batch and two networks in, a loss for each sample out.

`td_loss` fits Q_online(s, a) to a target y. The variants are rules for y, and the head supplies the distance.
Shapes: B samples, A actions, M points in a target.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dqn.config import TargetSettings
from dqn.networks.heads import Distribution, Prediction, take_actions
from dqn.replay.buffer import Batch
from qcade_core.schedules import linear

ILLEGAL = -1e30  # finite, since −inf times a probability of 0 is NaN


class Loss(NamedTuple):
    losses: Tensor  # [B], before importance weights
    priorities: Tensor  # [B], how wrong each sample was
    metrics: dict[str, Tensor]  # scalars, logged as train/NAME
    prediction: Prediction | None = None  # of the online network, for a loss that adds a term to this one


Scalar = float | Tensor
Network = Callable[[Tensor], Prediction]
TargetRule = Callable[[Batch, Network, Network, Tensor], Distribution]
"""(batch, online, target, q) → y [B, M], where `q` [B, A] is Q_online(s)."""
LossFunction = Callable[[Batch, Network, Network], Loss]


def greedy_target(batch: Batch, online: Network, target: Network, q: Tensor) -> Distribution:
    """y = r + γ max_a Q_target(s′, a) (Mnih et al. 2015, algorithm 1)."""
    target_out = target(batch.next_observations)
    next_actions = legal(target_out.q, batch.next_action_masks).argmax(1)
    return bootstrap(batch.rewards, batch.discounts, returns_of(target_out, next_actions))


def double_target(batch: Batch, online: Network, target: Network, q: Tensor) -> Distribution:
    """y = r + γ Q_target(s′, argmax_a Q_online(s′, a)) (van Hasselt et al. 2016, §4)."""
    target_out = target(batch.next_observations)
    next_actions = legal(online(batch.next_observations).q, batch.next_action_masks).argmax(1)
    return bootstrap(batch.rewards, batch.discounts, returns_of(target_out, next_actions))


def munchausen_target(
    batch: Batch, online: Network, target: Network, q: Tensor, *, alpha: Scalar, tau: Scalar, floor: float
) -> Distribution:
    """y = r + α τ log π(a | s) + γ Σ_a′ π(a′ | s′) (Q_target(s′, a′) − τ log π(a′ | s′)), with π = softmax(Q / τ).

    Vieillard et al. 2020, equation 2. π(a | s) is the online network's, which saves a pass and keeps the fixed point.
    """
    target_out = target(batch.next_observations)
    log_policy = (legal(q, batch.action_masks) / tau).log_softmax(1).gather(1, batch.actions[:, None])[:, 0]
    rewards = batch.rewards + alpha * (tau * log_policy).clamp(floor, 0)
    next_log_policy = (legal(target_out.q, batch.next_action_masks) / tau).log_softmax(1).clamp(min=-200)
    next_returns = target_out.head.mixture(target_out.outputs, next_log_policy.exp(), -tau * next_log_policy)
    return bootstrap(rewards, batch.discounts, next_returns)


def td_loss(batch: Batch, online: Network, target: Network, rule: TargetRule = greedy_target) -> Loss:
    """L = distance(Q_online(s, a), y), with no gradient through y (Mnih et al. 2013, equations 2 and 3)."""
    prediction = online(batch.observations)
    q = prediction.q.detach()
    with torch.no_grad():
        y = rule(batch, online, target, q)
    losses, errors = prediction.head.loss(prediction, batch.actions, y)
    return Loss(losses, errors, {"mean_q": q.gather(1, batch.actions[:, None]).mean()}, prediction)


class MunchausenSchedule:
    """α rises from 0, and τ with it, so that (1 − α) τ, the entropy's weight, stays as it is."""

    def __init__(self, settings: TargetSettings, device: torch.device) -> None:
        self._settings = settings
        self.alpha_and_tau = torch.tensor([settings.munchausen_alpha, settings.munchausen_tau], device=device)

    def set_step(self, step: int) -> None:
        settings, final = self._settings, self._settings.munchausen_alpha
        if settings.munchausen_steps:
            alpha = linear(0, final, settings.munchausen_steps, step)
            tau = settings.munchausen_tau * (max(1 - final, 1e-3) / max(1 - alpha, 1e-3))  # α may be 1
            self.alpha_and_tau.copy_(torch.tensor([alpha, tau]), non_blocking=True)


def target_rule(settings: TargetSettings, schedule: MunchausenSchedule | None = None) -> TargetRule:
    if not settings.munchausen:
        return double_target if settings.double else greedy_target
    alpha, tau = schedule.alpha_and_tau if schedule else (settings.munchausen_alpha, settings.munchausen_tau)
    return functools.partial(munchausen_target, alpha=alpha, tau=tau, floor=settings.munchausen_floor)


def bootstrap(rewards: Tensor, discounts: Tensor, next_returns: Distribution) -> Distribution:
    """r + γᵏ Z: rewards and discounts [B], and returns [B, M]."""
    return Distribution(rewards[:, None] + discounts[:, None] * next_returns.points, next_returns.probabilities)


def returns_of(prediction: Prediction, actions: Tensor) -> Distribution:
    """The predicted returns [B, K] of these actions [B]."""
    return Distribution(*(take_actions(part, actions) for part in prediction.distribution()))


def legal(q: Tensor, action_masks: Tensor | None) -> Tensor:
    """Q [B, A], with illegal actions so low that no maximum or softmax takes them."""
    return q if action_masks is None else q.masked_fill(~action_masks, ILLEGAL)

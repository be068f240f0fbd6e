"""The DQN's losses, as pure functions that take a batch and two networks and return a loss for each sample.

`td_loss` fits Q_online(s, a) to a target y. A target rule computes y, and the head measures the distance to it.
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

ILLEGAL = -1e30  # finite, since −inf times a probability of 0 is NaN


class Loss(NamedTuple):
    """What a loss function returns for a batch."""

    losses: Tensor  # [B], before importance weights
    priorities: Tensor  # [B], how wrong each sample was
    metrics: dict[str, Tensor]  # scalars, logged as train/NAME
    prediction: Prediction | None = None  # of the online network, for a loss that adds a term to this one


Scalar = float | Tensor
QFunction = Callable[[Tensor], Prediction]
TargetRule = Callable[[Batch, QFunction, QFunction, Tensor], Distribution]
"""Computes the targets y [B, M] from (batch, online, target, q), where `q` [B, A] is Q_online(s)."""
LossFunction = Callable[[Batch, QFunction, QFunction], Loss]


def greedy_target(batch: Batch, online: QFunction, target: QFunction, q: Tensor) -> Distribution:
    """Computes y = r + γ max_a Q_target(s′, a) (Mnih et al. 2015, algorithm 1)."""
    target_out = target(batch.next_observations)
    next_actions = legal(target_out.q, batch.next_action_masks).argmax(1)
    return bootstrap(batch.rewards, batch.discounts, returns_of(target_out, next_actions))


def double_target(batch: Batch, online: QFunction, target: QFunction, q: Tensor) -> Distribution:
    """Computes y = r + γ Q_target(s′, argmax_a Q_online(s′, a)) (van Hasselt et al. 2016, §4)."""
    target_out = target(batch.next_observations)
    next_actions = legal(online(batch.next_observations).q, batch.next_action_masks).argmax(1)
    return bootstrap(batch.rewards, batch.discounts, returns_of(target_out, next_actions))


def munchausen_target(
    batch: Batch, online: QFunction, target: QFunction, q: Tensor, *, alpha: Scalar, tau: Scalar, floor: float
) -> Distribution:
    """Computes Munchausen's soft target (Vieillard et al. 2020, equation 2), with π = softmax(Q / τ).

    y = r + α τ log π(a | s) + γ Σ_a′ π(a′ | s′) (Q_target(s′, a′) − τ log π(a′ | s′)).
    π(a | s) is taken from the online network, which saves a pass and keeps the fixed point.
    """
    target_out = target(batch.next_observations)
    log_policy = (legal(q, batch.action_masks) / tau).log_softmax(1).gather(1, batch.actions[:, None])[:, 0]
    rewards = batch.rewards + alpha * (tau * log_policy).clamp(floor, 0)
    next_log_policy = (legal(target_out.q, batch.next_action_masks) / tau).log_softmax(1).clamp(min=-200)
    next_returns = target_out.head.mixture(target_out.outputs, next_log_policy.exp(), -tau * next_log_policy)
    return bootstrap(rewards, batch.discounts, next_returns)


def td_loss(batch: Batch, online: QFunction, target: QFunction, rule: TargetRule = greedy_target) -> Loss:
    """Measures how far Q_online(s, a) is from a target y, with no gradient through y (Mnih et al. 2013, equation 2).

    Args:
        batch: The sampled transitions.
        online: The network that is being trained.
        target: The target network.
        rule: Computes y. It is `greedy_target`, `double_target` or a function with the same arguments.

    Returns:
        The loss and the priority of each sample, the mean Q as a metric, and the online network's prediction.
    """
    prediction = online(batch.observations)
    q = prediction.q.detach()
    with torch.no_grad():
        y = rule(batch, online, target, q)
    losses, errors = prediction.head.loss(prediction, batch.actions, y)
    return Loss(losses, errors, {"mean_q": q.gather(1, batch.actions[:, None]).mean()}, prediction)


def target_rule(settings: TargetSettings, alpha_and_tau: tuple[Tensor, Tensor] | None = None) -> TargetRule:
    """Returns the rule that the settings ask for. `alpha_and_tau` replaces Munchausen's fixed α and τ."""
    if settings.munchausen:
        alpha, tau = alpha_and_tau or (settings.munchausen_alpha, settings.munchausen_tau)
        return functools.partial(munchausen_target, alpha=alpha, tau=tau, floor=settings.munchausen_floor)
    return double_target if settings.double else greedy_target


def bootstrap(rewards: Tensor, discounts: Tensor, next_returns: Distribution) -> Distribution:
    """Computes r + γᵏ Z from rewards and discounts [B] and the next state's returns Z [B, M]."""
    return Distribution(rewards[:, None] + discounts[:, None] * next_returns.points, next_returns.probabilities)


def returns_of(prediction: Prediction, actions: Tensor) -> Distribution:
    """Picks the predicted distribution of returns [B, K] for each sample's action [B]."""
    return Distribution(*(take_actions(part, actions) for part in prediction.distribution()))


def legal(q: Tensor, action_masks: Tensor | None) -> Tensor:
    """Sets the Q-values [B, A] of illegal actions so low that no maximum or softmax picks them."""
    return q if action_masks is None else q.masked_fill(~action_masks, ILLEGAL)

"""Computes advantages and the policy gradient's loss. Shapes: T times, E environments, B samples, A actions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.losses import legal
from dqn.networks.policy_heads import ActorOutput
from dqn.trainer import BatchLoss


class Samples(NamedTuple):
    observations: Tensor  # [B, *shape]
    action_masks: Tensor  # [B, A]
    actions: Tensor  # [B]
    log_probabilities: Tensor  # [B], of those actions when they were taken
    advantages: Tensor  # [B]
    returns: Tensor  # [B], the baseline's targets


def generalised_advantages(
    rewards: np.ndarray, discounts: np.ndarray, values: np.ndarray, is_transition: np.ndarray, gae_lambda: float
) -> np.ndarray:
    """Computes GAE [T, E]: A_t = δ_t + γλ A_t+1, with δ_t = r_t + γ V(s_t+1) − V(s_t) (Schulman et al. 2016, eq. 16).

    `values` is [T + 1, E]. `discounts` is γ, or 0 after a true ending. The step after a time limit is no transition:
    it holds the final observation, whose value stands in for the rest.
    """
    errors = rewards + discounts * values[1:] - values[:-1]
    advantages = np.zeros(values.shape)
    for t in reversed(range(len(rewards))):
        advantages[t] = is_transition[t] * (errors[t] + discounts[t] * gae_lambda * advantages[t + 1])
    return advantages[:-1]


def surrogate(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Computes PPO's objective, min(ρ A, clip(ρ, 1 − ε, 1 + ε) A) (Schulman et al. 2017, equation 7).

    At ρ = π / π_old = 1, its gradient is REINFORCE's, A ∇ log π (Williams 1992).
    """
    ratios = log_ratios.exp()
    if not clip:
        return ratios * advantages
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def policy_gradient_loss(
    samples: Samples, output: ActorOutput, clip: float, value_weight: float, entropy_weight: float
) -> BatchLoss:
    """Computes the loss to minimise (Schulman et al. 2017, equation 9), with its parts as metrics."""
    assert output.values is not None
    log_policy = legal(output.logits, samples.action_masks).log_softmax(1)
    log_ratios = log_policy.gather(1, samples.actions[:, None])[:, 0] - samples.log_probabilities
    objective = surrogate(log_ratios, samples.advantages, clip).mean()
    value_loss = (output.values - samples.returns).square().mean()
    entropy = -(log_policy.exp() * log_policy).sum(1).mean()
    metrics = {"value_loss": value_loss, "entropy": entropy, "approx_kl": log_ratios.detach().square().mean() / 2}
    return BatchLoss(-objective + value_weight * value_loss - entropy_weight * entropy, metrics)

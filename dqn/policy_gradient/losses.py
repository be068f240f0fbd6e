"""The policy gradient's mathematics, as pure functions. Shapes: T times, E environments, B samples, A actions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.losses import legal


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
    """A_t = δ_t + γλ A_t+1, with δ_t = r_t + γ V(s_t+1) − V(s_t) (Schulman et al. 2016, equation 16). Returns [T, E].

    `values` is [T + 1, E]. `discounts` is γ, or 0 after a true ending. The step after a time limit is no transition:
    it holds the final observation, whose value stands in for the rest.
    """
    errors = rewards + discounts * values[1:] - values[:-1]
    advantages = np.zeros(values.shape)
    for t in reversed(range(len(rewards))):
        advantages[t] = is_transition[t] * (errors[t] + discounts[t] * gae_lambda * advantages[t + 1])
    return advantages[:-1]


def actor_and_critic(outputs: Tensor, action_masks: Tensor) -> tuple[Tensor, Tensor]:
    """log π(· | s) [B, A] and V(s) [B], from a dueling head's outputs [B, A]."""
    return legal(outputs, action_masks).log_softmax(1), outputs.mean(1)


def surrogate(log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """min(ρ A, clip(ρ, 1 − ε, 1 + ε) A), to be maximised (Schulman et al. 2017, equation 7).

    At ρ = π / π_old = 1, its gradient is REINFORCE's, A ∇ log π (Williams 1992).
    """
    ratios = log_ratios.exp()
    if not clip:
        return ratios * advantages
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def policy_gradient_loss(
    samples: Samples, outputs: Tensor, clip: float, value_weight: float, entropy_weight: float
) -> dict[str, Tensor]:
    """The "loss" to minimise (Schulman et al. 2017, equation 9), and its parts."""
    log_policy, values = actor_and_critic(outputs, samples.action_masks)
    log_ratios = log_policy.gather(1, samples.actions[:, None])[:, 0] - samples.log_probabilities
    objective = surrogate(log_ratios, samples.advantages, clip).mean()
    value_loss = (values - samples.returns).square().mean()
    entropy = -(log_policy.exp() * log_policy).sum(1).mean()
    return {
        "loss": -objective + value_weight * value_loss - entropy_weight * entropy,
        "value_loss": value_loss,
        "entropy": entropy,
        "approx_kl": log_ratios.detach().square().mean() / 2,
    }

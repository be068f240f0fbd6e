"""What a transition says its return is. The variants differ in the policy that they follow from the next state."""

from collections.abc import Callable

import torch
from torch import Tensor

from dqn.config import DQNConfig
from dqn.networks.heads import Distribution, Returns, of_actions
from dqn.replay.buffer import Batch

Network = Callable[[Tensor], Returns]
NOT_OFFERED = -1e30  # finite, since −inf times a probability of 0 is NaN


@torch.no_grad()
def bellman_target(config: DQNConfig, batch: Batch, q: Tensor, following: Returns, online: Network) -> Distribution:
    """`q` is the online network's word on the observations, and `following` the target network's on the next ones."""
    if config.munchausen:
        return _munchausen(config, batch, q, following)
    chooser = online(batch.next_observations) if config.double else following  # van Hasselt et al. 2016, §4
    actions = _offered(chooser.q, batch.next_masks).argmax(1)
    points, probabilities = (of_actions(part, actions) for part in following.distribution())
    return Distribution(batch.rewards[:, None] + batch.discounts[:, None] * points, probabilities)


def _munchausen(config: DQNConfig, batch: Batch, q: Tensor, following: Returns) -> Distribution:
    """Vieillard et al. 2020, equation 2. A distributional target is the mixture over next actions.

    The bonus comes from the online network, not the target: the fixed point is the same, for one pass fewer.
    """
    tau = config.munchausen_tau
    taken = (_offered(q, batch.masks) / tau).log_softmax(1).gather(1, batch.actions[:, None])[:, 0]
    rewards = batch.rewards + config.munchausen_alpha * (tau * taken).clamp(config.munchausen_floor, 0)
    log_policy = (_offered(following.q, batch.next_masks) / tau).log_softmax(1).clamp(min=-200)
    points, probabilities = following.mixture(log_policy.exp(), -tau * log_policy)
    return Distribution(rewards[:, None] + batch.discounts[:, None] * points, probabilities)


def _offered(q: Tensor, masks: Tensor | None) -> Tensor:
    return q if masks is None else q.masked_fill(~masks, NOT_OFFERED)

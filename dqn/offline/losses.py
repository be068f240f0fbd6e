"""The terms that offline Q-learning adds to the TD loss. Each function wraps another loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dqn.losses import Loss, LossFunction, QFunction, legal
from dqn.replay.buffer import Batch

SMALL_WEIGHTS = 40  # a sum of squares; below it the prior pulls no harder, so that a weak signal is not lost


def conservative_loss(batch: Batch, online: QFunction, target: QFunction, td_loss: LossFunction, alpha: Tensor) -> Loss:
    """Adds α (log Σ_a exp Q(s, a) − Q(s, a_log)), over the legal actions, to the TD loss (Kumar et al. 2020, eq. 4).

    It lowers the values of the actions that the log rarely took, so that an overestimate of one is not chosen.
    `alpha` is one number, or one for each sample.
    """
    result = td_loss(batch, online, target)
    q = (result.prediction or online(batch.observations)).q
    gaps = legal(q, batch.action_masks).logsumexp(1) - q.gather(1, batch.actions[:, None])[:, 0]
    return result._replace(losses=result.losses + alpha * gaps, metrics=result.metrics | {"cql_gap": gaps.mean()})


def with_weight_prior(
    batch: Batch,
    online: QFunction,
    target: QFunction,
    loss_fn: LossFunction,
    weights: Sequence[Tensor],
    strength: Tensor,
) -> Loss:
    """Adds `strength` × the noise's variance × ½ log Σ w²: a Gaussian prior on the weights, of a scale that is fitted.

    A small or noisy log then gets a smooth Q, and one with a strong signal is fitted closely. `strength` is [members].
    """
    result = loss_fn(batch, online, target)
    noise = (result.priorities.square() * batch.weights).view(len(strength), -1).mean(1)
    squares = torch.cat([weight.reshape(len(strength), -1) for weight in weights], 1).square().sum(1)
    penalties = strength * noise * (SMALL_WEIGHTS + squares).log() / 2
    return result._replace(losses=(result.losses.view(len(strength), -1) + penalties[:, None]).flatten())

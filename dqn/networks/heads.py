"""What a network says about each action's return, and how wrong that is, for each sample in a batch.

Shapes: B samples, A actions, K points in a prediction, M points in a target.
"""

import dataclasses
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor


class Distribution(NamedTuple):
    """Weighted points along the last axis."""

    points: Tensor
    probabilities: Tensor

    def spread(self) -> Tensor:
        """The standard deviation."""
        mean = (self.points * self.probabilities).sum(-1, keepdim=True)
        return ((self.points - mean).square() * self.probabilities).sum(-1).sqrt()


class Returns(Protocol):
    @property
    def q(self) -> Tensor:
        """[B, A], the mean returns."""

    def distribution(self) -> Distribution:
        """[B, A, K]."""

    def mixture(self, policy: Tensor, bonus: Tensor) -> Distribution:
        """[B, M]: the return of an action drawn from `policy`, plus that action's `bonus`; both are [B, A]."""

    def loss(self, actions: Tensor, target: Distribution) -> tuple[Tensor, Tensor]:
        """Against a target [B, M]: the loss [B], and the error [B] that sets priorities."""


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    """[B, A, K] → [B, K]."""
    return values.take_along_dim(actions[:, None, None], 1)[:, 0]


def whole_mixture(returns: Returns, policy: Tensor, bonus: Tensor) -> Distribution:
    points, probabilities = returns.distribution()
    return Distribution((points + bonus[..., None]).flatten(1), (probabilities * policy[..., None]).flatten(1))


def huber(errors: Tensor, kappa: float) -> Tensor:
    return F.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=kappa)


@dataclasses.dataclass(frozen=True)
class Scalar:
    """Mnih et al. 2013, equation 2, halved; with `kappa`, Huber's loss as in Mnih et al. 2015."""

    q: Tensor
    kappa: float | None

    mixture = whole_mixture

    def distribution(self) -> Distribution:
        return Distribution(self.q[..., None], torch.ones_like(self.q)[..., None])

    def loss(self, actions: Tensor, target: Distribution) -> tuple[Tensor, Tensor]:
        errors = self.q.gather(1, actions[:, None])[:, 0] - (target.points * target.probabilities).sum(1)
        return errors.square() / 2 if self.kappa is None else huber(errors, self.kappa), errors.detach().abs()


@dataclasses.dataclass(frozen=True)
class Categorical:
    """C51: Bellemare et al. 2017, algorithm 1."""

    logits: Tensor  # [B, A, K]
    support: Tensor  # [K], evenly spaced

    mixture = whole_mixture

    @property
    def q(self) -> Tensor:
        return (self.logits.softmax(2) * self.support).sum(2)

    def distribution(self) -> Distribution:
        return Distribution(self.support.expand_as(self.logits), self.logits.softmax(2))

    def project(self, target: Distribution) -> Tensor:
        """[B, K]: each point's mass, shared between the two atoms around it."""
        last = len(self.support) - 1
        places = ((target.points - self.support[0]) / (self.support[-1] - self.support[0]) * last).clamp(0, last)
        below = places.nan_to_num().floor().clamp(max=last - 1).long()  # NaN must reach the loss, not an index
        upper = target.probabilities * (places - below)
        masses = upper.new_zeros(len(places), last + 1)
        return masses.scatter_add_(1, below, target.probabilities - upper).scatter_add_(1, below + 1, upper)

    def loss(self, actions: Tensor, target: Distribution) -> tuple[Tensor, Tensor]:
        cross_entropy = -(self.project(target) * of_actions(self.logits, actions).log_softmax(1)).sum(1)
        return cross_entropy, cross_entropy.detach()


@dataclasses.dataclass(frozen=True)
class Quantiles:
    """QR-DQN and IQN: Dabney, Ostrovski et al. 2018, equation 3. `kappa` 0 is the plain quantile loss."""

    values: Tensor  # [B, A, K]
    fractions: Tensor  # [B, K] or [1, K]
    kappa: float

    @property
    def q(self) -> Tensor:
        return self.values.mean(2)

    def distribution(self) -> Distribution:
        return Distribution(self.values, torch.full_like(self.values, 1 / self.values.shape[2]))

    def mixture(self, policy: Tensor, bonus: Tensor) -> Distribution:
        """The loss pays for each pair of points, so each quantile comes from one sampled action."""
        points, probabilities = self.distribution()
        ends = policy.cumsum(1)  # `torch.multinomial` would raise on NaN, which must reach the loss
        lots = torch.rand(len(policy), points.shape[2], device=policy.device) * ends[:, -1:]
        actions = torch.searchsorted(ends, lots, right=True).clamp(max=policy.shape[1] - 1)
        return Distribution((points + bonus[..., None]).gather(1, actions[:, None])[:, 0], probabilities[:, 0])

    def loss(self, actions: Tensor, target: Distribution) -> tuple[Tensor, Tensor]:
        errors = target.points[:, None, :] - of_actions(self.values, actions)[:, :, None]  # [B, K, M]
        sizes = huber(errors, self.kappa) / self.kappa if self.kappa else errors.abs()
        tilts = (self.fractions[:, :, None] - (errors < 0).float()).abs()
        loss = (tilts * sizes * target.probabilities[:, None, :]).sum((1, 2))
        return loss, loss.detach() / errors.shape[1]

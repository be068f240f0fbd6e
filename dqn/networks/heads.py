"""Heads: from the torso's features to each action's return, with the loss that fits it. `HEADS` names them.

Shapes: B samples, F features, A actions, K points in a prediction, M points in a target.
"""

import abc
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dqn.config import HeadSettings
from dqn.networks.layers import Dense

COSINES = 64
EMPTY_ATOM = 1e-4  # the mass of a new atom with no old one near it, since its logit must be finite
IQN_POLICY_FRACTIONS = 32  # evenly spaced, so that evaluation is repeatable


class Distribution(NamedTuple):
    """Returns as weighted points along the last axis. One point of weight 1 is a plain number."""

    points: Tensor
    probabilities: Tensor

    def mean(self) -> Tensor:
        return (self.points * self.probabilities).sum(-1)

    def std(self) -> Tensor:
        return ((self.points - self.mean()[..., None]).square() * self.probabilities).sum(-1).sqrt()


class Prediction(NamedTuple):
    """What a network returns."""

    q: Tensor  # [B, A], the mean returns
    outputs: Tensor  # [B, A, K]: values, logits or quantiles
    fractions: Tensor | None  # [B, K] or [1, K], the τ of each quantile
    features: Tensor  # [B, F], from the torso
    head: "Head"

    def distribution(self) -> Distribution:
        """[B, A, K]."""
        return self.head.distribution(self.outputs)


def take_actions(values: Tensor, actions: Tensor) -> Tensor:
    """values[b, actions[b]]: [B, A, K] → [B, K]."""
    return values.take_along_dim(actions[:, None, None], 1)[:, 0]


def dueling(values: Tensor, advantages: Tensor) -> Tensor:
    """[B, 1, K] and [B, A, K] → [B, A, K] (Wang et al. 2016, equation 9)."""
    return values + advantages - advantages.mean(1, keepdim=True)


def huber(errors: Tensor, kappa: float) -> Tensor:
    return F.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=kappa)


class Head(nn.Module, abc.ABC):
    """One hidden layer, then `points` outputs for each action. A subclass says what they mean, and their loss."""

    def __init__(self, settings: HeadSettings, features: int, actions: int, layer_norm: bool, points: int) -> None:
        super().__init__()
        sigma = settings.noisy_sigma if settings.noisy else None
        units = 2 * settings.hidden if settings.dueling else settings.hidden
        self.points = points
        self.hidden = Dense(features, units, sigma)
        self.norm = nn.LayerNorm(units) if layer_norm else nn.Identity()
        self.actions = Dense(settings.hidden, actions * points, sigma)
        self.value = Dense(settings.hidden, points, sigma) if settings.dueling else None

    def forward(self, features: Tensor, stochastic: bool = False) -> Prediction:
        """`stochastic` draws the noisy layers' noise, and IQN's fractions."""
        return self.predict(features, *self.embed(features, stochastic), stochastic)

    def embed(self, features: Tensor, stochastic: bool) -> tuple[Tensor, Tensor | None]:
        """The hidden layer [B, H] before its activation, and the fractions, if this head has any."""
        return self.hidden(features, stochastic), None

    def predict(self, features: Tensor, hidden: Tensor, fractions: Tensor | None, stochastic: bool) -> Prediction:
        hidden = self.norm(hidden).relu()
        if self.value is None:
            outputs = self.by_action(self.actions(hidden, stochastic))
        else:
            for_value, for_actions = hidden.chunk(2, -1)
            values = self.by_action(self.value(for_value, stochastic))
            outputs = dueling(values, self.by_action(self.actions(for_actions, stochastic)))
        return Prediction(self.mean(outputs), outputs, fractions, features, self)

    def by_action(self, outputs: Tensor) -> Tensor:
        """An output layer's result as [B, A, K]."""
        return outputs.unflatten(1, (-1, self.points))

    def mean(self, outputs: Tensor) -> Tensor:
        """Q [B, A]. Unless a subclass says otherwise, the outputs are equally likely returns."""
        return outputs.mean(2)

    def distribution(self, outputs: Tensor) -> Distribution:
        return Distribution(outputs, torch.full_like(outputs, 1 / outputs.shape[2]))

    def mixture(self, outputs: Tensor, policy: Tensor, bonus: Tensor) -> Distribution:
        """[B, M]: the return of an action drawn from `policy` [B, A], plus that action's `bonus` [B, A]."""
        points, probabilities = self.distribution(outputs)
        return Distribution((points + bonus[..., None]).flatten(1), (probabilities * policy[..., None]).flatten(1))

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        """Multiplies every predicted return by `factor`, as in PopArt (van Hasselt et al. 2016)."""
        for layer in filter(None, (self.actions, self.value)):
            for weight in layer.parameters():
                weight.mul_(factor)

    @abc.abstractmethod
    def loss(self, prediction: Prediction, actions: Tensor, target: Distribution) -> tuple[Tensor, Tensor]:
        """For the actions taken [B] and a target [B, M]: the losses [B], and the errors [B] that set priorities."""


class ScalarHead(Head):
    """The mean return. The squared loss is Mnih et al. 2013, equation 2, halved; Huber's is as in Mnih et al. 2015."""

    def __init__(self, settings: HeadSettings, features: int, actions: int, layer_norm: bool) -> None:
        super().__init__(settings, features, actions, layer_norm, points=1)
        self.kappa = settings.kappa if settings.loss == "huber" else None

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def loss(self, prediction: Prediction, actions: Tensor, target: Distribution) -> tuple[Tensor, Tensor]:
        errors = prediction.q.gather(1, actions[:, None])[:, 0] - target.mean()
        return errors.square() / 2 if self.kappa is None else huber(errors, self.kappa), errors.detach().abs()


class CategoricalHead(Head):
    """C51: logits over an evenly spaced support (Bellemare et al. 2017, algorithm 1)."""

    support: Tensor  # [K]

    def __init__(self, settings: HeadSettings, features: int, actions: int, layer_norm: bool) -> None:
        super().__init__(settings, features, actions, layer_norm, points=settings.atoms)
        low = -1 if settings.v_min is None else settings.v_min  # until it is fitted
        high = 1 if settings.v_max is None else settings.v_max
        self.register_buffer("support", torch.linspace(low, high, settings.atoms))

    def mean(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(2) * self.support).sum(2)

    def distribution(self, outputs: Tensor) -> Distribution:
        return Distribution(self.support.expand_as(outputs), outputs.softmax(2))

    def rescale(self, factor: float) -> None:
        self.support.mul_(factor)

    @torch.no_grad()
    def move_support(self, low: float, high: float) -> None:
        """Spaces the atoms from `low` to `high`, and keeps the predicted returns where they were, to about an atom.

        Each old atom shares its mass among the new ones near it. A linear layer cannot add masses, so a new logit is
        the mean of those old logits, plus the log of how many atoms' mass it takes over.
        """
        old, new = self.support, torch.linspace(low, high, self.points, device=self.support.device)
        reach = torch.maximum(old[1] - old[0], new[1] - new[0])
        nearness = (1 - (new[:, None] - old.clamp(low, high)).abs() / reach).relu()  # [new, old]
        shares = nearness / nearness.sum(0) + EMPTY_ATOM / self.points
        masses = shares.sum(1)
        mixture = shares / masses[:, None]
        for layer in filter(None, (self.actions, self.value)):
            for weight in layer.parameters():
                weight.copy_((mixture @ weight.view(len(weight) // self.points, self.points, -1)).view_as(weight))
        (self.value or self.actions).bias.view(-1, self.points).add_(masses.log())
        self.support.copy_(new)

    def project(self, target: Distribution) -> Tensor:
        """[B, K]: each point's mass, shared between the two atoms around it."""
        last = len(self.support) - 1
        places = ((target.points - self.support[0]) / (self.support[-1] - self.support[0]) * last).clamp(0, last)
        below = places.nan_to_num().floor().clamp(max=last - 1).long()  # NaN must reach the loss, not an index
        upper = target.probabilities * (places - below)
        masses = upper.new_zeros(len(places), last + 1)
        return masses.scatter_add_(1, below, target.probabilities - upper).scatter_add_(1, below + 1, upper)

    def loss(self, prediction: Prediction, actions: Tensor, target: Distribution) -> tuple[Tensor, Tensor]:
        cross_entropy = -(self.project(target) * take_actions(prediction.outputs, actions).log_softmax(1)).sum(1)
        return cross_entropy, cross_entropy.detach()


class QuantileHead(Head):
    """QR-DQN: evenly spaced quantiles, with the loss of Dabney, Ostrovski et al. 2018, equation 3.

    κ = 0 is the plain quantile loss.
    """

    def __init__(self, settings: HeadSettings, features: int, actions: int, layer_norm: bool, points: int = 0) -> None:
        super().__init__(settings, features, actions, layer_norm, points or settings.quantiles)
        self.kappa = settings.kappa

    def embed(self, features: Tensor, stochastic: bool) -> tuple[Tensor, Tensor | None]:
        return self.hidden(features, stochastic), _midpoints(self.points, features.device)

    def mixture(self, outputs: Tensor, policy: Tensor, bonus: Tensor) -> Distribution:
        """The loss pays for each pair of points, so each quantile comes from one sampled action."""
        points, probabilities = self.distribution(outputs)
        cumulative = policy.cumsum(1)  # `torch.multinomial` would raise on NaN, which must reach the loss
        draws = torch.rand(len(policy), points.shape[2], device=policy.device) * cumulative[:, -1:]
        actions = torch.searchsorted(cumulative, draws, right=True).clamp(max=policy.shape[1] - 1)
        return Distribution((points + bonus[..., None]).gather(1, actions[:, None])[:, 0], probabilities[:, 0])

    def loss(self, prediction: Prediction, actions: Tensor, target: Distribution) -> tuple[Tensor, Tensor]:
        assert prediction.fractions is not None
        errors = target.points[:, None, :] - take_actions(prediction.outputs, actions)[:, :, None]  # [B, K, M]
        sizes = huber(errors, self.kappa) / self.kappa if self.kappa else errors.abs()
        asymmetry = (prediction.fractions[:, :, None] - (errors < 0).float()).abs()
        loss = (asymmetry * sizes * target.probabilities[:, None, :]).sum((1, 2))
        return loss, loss.detach() / errors.shape[1]


class ImplicitQuantileHead(QuantileHead):
    """IQN: the quantile at any fraction τ, which enters through cosines (Dabney, Ostrovski et al. 2018, equation 4)."""

    def __init__(self, settings: HeadSettings, features: int, actions: int, layer_norm: bool) -> None:
        cosines = nn.Linear(COSINES, features)
        super().__init__(settings, features, actions, layer_norm, points=1)
        self.cosines, self.samples = cosines, settings.quantiles

    def embed(self, features: Tensor, stochastic: bool) -> tuple[Tensor, Tensor | None]:
        """The hidden layer is [B, K, H]."""
        device = features.device
        if stochastic:
            fractions = torch.rand(len(features), self.samples, device=device)
        else:
            fractions = _midpoints(IQN_POLICY_FRACTIONS, device)
        angles = math.pi * torch.arange(COSINES, device=device) * fractions[..., None]
        return self.hidden(features[:, None] * self.cosines(angles.cos()).relu(), stochastic), fractions

    def by_action(self, outputs: Tensor) -> Tensor:
        return outputs.transpose(1, 2)


def _midpoints(count: int, device: torch.device) -> Tensor:
    return (torch.arange(count, device=device)[None] + 0.5) / count


HEADS: dict[str, Callable[[HeadSettings, int, int, bool], Head]] = {
    "scalar": ScalarHead,
    "c51": CategoricalHead,
    "qr": QuantileHead,
    "iqn": ImplicitQuantileHead,
}

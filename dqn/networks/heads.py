"""Heads map the torso's features to each action's predicted return, and define the loss for that prediction.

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
    """A distribution of returns: points and their probabilities, along the last axis."""

    points: Tensor
    probabilities: Tensor

    def mean(self) -> Tensor:
        return (self.points * self.probabilities).sum(-1)

    def std(self) -> Tensor:
        return ((self.points - self.mean()[..., None]).square() * self.probabilities).sum(-1).sqrt()


class Prediction(NamedTuple):
    """What a Q-network returns for a batch of observations."""

    q: Tensor  # [B, A], the mean returns
    outputs: Tensor  # [B, A, K]: values, logits or quantiles
    fractions: Tensor | None  # [B, K] or [1, K], the τ of each quantile
    features: Tensor  # [B, F], from the torso
    head: "Head"

    def distribution(self) -> Distribution:
        """Returns the predicted distribution of each action's return, as points and probabilities [B, A, K]."""
        return self.head.distribution(self.outputs)


def take_actions(values: Tensor, actions: Tensor) -> Tensor:
    """Picks each sample's own action from `values` [B, A, K], and returns [B, K]."""
    return values.take_along_dim(actions[:, None, None], 1)[:, 0]


def dueling(values: Tensor, advantages: Tensor) -> Tensor:
    """Adds state values [B, 1, K] to centred advantages [B, A, K] (Wang et al. 2016, equation 9)."""
    return values + advantages - advantages.mean(1, keepdim=True)


def huber(errors: Tensor, kappa: float) -> Tensor:
    return F.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=kappa)


class DenseHead(nn.Module):
    """One hidden layer, and an output layer with `points` numbers for each action.

    With `has_value`, the hidden layer has a second half that predicts the state's value, as in a dueling network.
    """

    def __init__(
        self,
        features: int,
        hidden: int,
        actions: int,
        layer_norm: bool,
        *,
        has_value: bool,
        points: int = 1,
        noise: float | None = None,
    ) -> None:
        super().__init__()
        units = 2 * hidden if has_value else hidden
        self.points = points
        self.hidden = Dense(features, units, noise)
        self.norm = nn.LayerNorm(units) if layer_norm else nn.Identity()
        self.actions = Dense(hidden, actions * points, noise)
        self.value = Dense(hidden, points, noise) if has_value else None

    def output_layers(self, hidden: Tensor) -> Tensor:
        """Maps the hidden layer's pre-activations to outputs [B, A, K], always in float32."""
        if hidden.dtype != torch.float32:  # bfloat16 is too coarse for the small differences between actions
            with torch.autocast(hidden.device.type, enabled=False):
                return self.output_layers(hidden.float())
        hidden = self.norm(hidden).relu()
        if self.value is None:
            return self.by_action(self.actions(hidden))
        for_value, for_actions = hidden.chunk(2, -1)
        return dueling(self.by_action(self.value(for_value)), self.by_action(self.actions(for_actions)))

    def by_action(self, outputs: Tensor) -> Tensor:
        """Reshapes an output layer's result to [B, A, K]."""
        return outputs.unflatten(1, (-1, self.points))


class Head(DenseHead, abc.ABC):
    """Predicts each action's return. A subclass says what its outputs mean, and defines their loss."""

    def __init__(self, settings: HeadSettings, features: int, actions: int, layer_norm: bool, points: int) -> None:
        noise = settings.noisy_sigma if settings.noisy else None
        super().__init__(
            features, settings.hidden, actions, layer_norm, has_value=settings.dueling, points=points, noise=noise
        )

    def forward(self, features: Tensor) -> Prediction:
        hidden, fractions = self.embed(features)
        outputs = self.output_layers(hidden)
        return Prediction(self.mean(outputs), outputs, fractions, features.float(), self)

    def embed(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns the hidden layer's pre-activations [B, H], and the quantiles' fractions if this head has any."""
        return self.hidden(features), None

    def mean(self, outputs: Tensor) -> Tensor:
        """Returns Q [B, A]. Unless a subclass overrides this, each output is an equally likely return."""
        return outputs.mean(2)

    def distribution(self, outputs: Tensor) -> Distribution:
        return Distribution(outputs, torch.full_like(outputs, 1 / outputs.shape[2]))

    def mixture(self, outputs: Tensor, policy: Tensor, bonus: Tensor) -> Distribution:
        """Returns the distribution [B, M] of return plus `bonus` [B, A], for an action drawn from `policy` [B, A]."""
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
        """Compares the actions taken with a target [B, M]. Returns losses [B], and errors [B] to set priorities."""


class ScalarHead(Head):
    """Predicts the mean return, by half the squared error (Mnih et al. 2013) or Huber's loss (Mnih et al. 2015)."""

    def __init__(self, settings: HeadSettings, features: int, actions: int, layer_norm: bool) -> None:
        super().__init__(settings, features, actions, layer_norm, points=1)
        self.kappa = settings.kappa if settings.loss == "huber" else None

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def loss(self, prediction: Prediction, actions: Tensor, target: Distribution) -> tuple[Tensor, Tensor]:
        errors = prediction.q.gather(1, actions[:, None])[:, 0] - target.mean()
        return errors.square() / 2 if self.kappa is None else huber(errors, self.kappa), errors.detach().abs()


class CategoricalHead(Head):
    """Predicts probabilities of evenly spaced returns, as C51 does (Bellemare et al. 2017, algorithm 1)."""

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
        """Projects a target onto the support [B, K]: each point's mass is shared between the two atoms around it."""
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
    """Predicts evenly spaced quantiles of the return, as QR-DQN does (Dabney, Ostrovski et al. 2018, equation 3).

    With κ = 0, its loss is the plain quantile loss.
    """

    def __init__(self, settings: HeadSettings, features: int, actions: int, layer_norm: bool, points: int = 0) -> None:
        super().__init__(settings, features, actions, layer_norm, points or settings.quantiles)
        self.kappa = settings.kappa

    def embed(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.hidden(features), _midpoints(self.points, features.device)

    def mixture(self, outputs: Tensor, policy: Tensor, bonus: Tensor) -> Distribution:
        """Draws one action from `policy` for each quantile. Keeping every action would multiply the loss's cost."""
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
    """Predicts the return's quantile at any fraction τ, as IQN does (Dabney, Ostrovski et al. 2018, equation 4)."""

    def __init__(self, settings: HeadSettings, features: int, actions: int, layer_norm: bool) -> None:
        cosines = nn.Linear(COSINES, features)
        super().__init__(settings, features, actions, layer_norm, points=1)
        self.cosines, self.samples = cosines, settings.quantiles

    def embed(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Chooses K fractions, and returns the hidden layer's pre-activations [B, K, H] with those fractions."""
        device = features.device
        if self.training:
            fractions = torch.rand(len(features), self.samples, device=device)
        else:
            fractions = _midpoints(IQN_POLICY_FRACTIONS, device)
        angles = math.pi * torch.arange(COSINES, device=device) * fractions[..., None]
        return self.hidden(features[:, None] * self.cosines(angles.cos()).relu()), fractions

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

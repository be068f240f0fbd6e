"""Adam and RMSProp, with all their state in device tensors that exist from the start."""

import math

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from dqn.config import OptimizerSettings
from dqn.tensors import stored_name
from qcade_core.schedules import linear


def learning_rate(settings: OptimizerSettings, step: int) -> float:
    left = 1.0 if settings.lr_schedule == "constant" else linear(1, 0, settings.lr_steps, step)
    if settings.lr_schedule == "cosine":
        left = (1 - math.cos(math.pi * left)) / 2
    return settings.lr * (settings.lr_final_share + (1 - settings.lr_final_share) * left)


class Optimizer:
    """torch.optim's classes add 1.8 s to start-up, so this calls its Adam kernel. Its RMSprop is not the papers'."""

    def __init__(self, settings: OptimizerSettings, network: nn.Module, device: torch.device) -> None:
        self._settings = settings
        self._weights = {stored_name(name): w for name, w in network.named_parameters() if w.requires_grad}
        self._means = {name: torch.zeros_like(w) for name, w in self._weights.items()}
        self._squares = {name: torch.zeros_like(w) for name, w in self._weights.items()}
        self._counts = {name: torch.zeros((), device=device) for name in self._weights}
        self.lr = torch.tensor(settings.lr, device=device)

    def zero_grad(self) -> None:
        for weight in self._weights.values():
            weight.grad = None

    def step(self) -> None:
        gradients = {name: w.grad for name, w in self._weights.items() if w.grad is not None}
        weights, means, squares, counts = (
            [part[name] for name in gradients] for part in (self._weights, self._means, self._squares, self._counts)
        )
        with torch.no_grad():
            if self._settings.max_grad_norm:
                nn.utils.clip_grad_norm_(weights, self._settings.max_grad_norm)
            if self._settings.optimizer == "adam":
                self._adam(weights, list(gradients.values()), means, squares, counts)
            else:
                self._rmsprop(weights, list(gradients.values()), means, squares)

    def tensors(self) -> dict[str, Tensor]:
        parts = {"mean": self._means, "square": self._squares, "count": self._counts}
        return {f"{kind}.{name}": tensor for kind, part in parts.items() for name, tensor in part.items()}

    def _adam(
        self,
        weights: list[Tensor],
        gradients: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
        counts: list[Tensor],
    ) -> None:
        adam(
            weights, gradients, means, squares, [], counts, fused=True, capturable=self.lr.is_cuda, lr=self.lr,
            beta1=0.9, beta2=0.999, eps=self._settings.optimizer_eps, amsgrad=False, maximize=False,
            weight_decay=self._settings.weight_decay, decoupled_weight_decay=True,
        )  # fmt: skip

    def _rmsprop(
        self, weights: list[Tensor], gradients: list[Tensor], means: list[Tensor], squares: list[Tensor]
    ) -> None:
        share = 1 - self._settings.rmsprop_decay
        for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
            if self._settings.weight_decay:
                weight.mul_(1 - self.lr * self._settings.weight_decay)
            variance = square.lerp_(gradient.square(), share)
            if self._settings.optimizer == "centred-rmsprop":  # rounding can take the difference below zero
                variance = square.addcmul(mean.lerp_(gradient, share), mean, value=-1).clamp_(min=0)
            weight.addcmul_((variance + self._settings.optimizer_eps).rsqrt_().mul_(self.lr), gradient, value=-1)

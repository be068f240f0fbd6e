"""Adam, SOAP and RMSProp, with all their state in device tensors that exist from the start."""

import math

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from dqn.config import OptimizerSettings
from dqn.soap import SQUARE_DECAY, Eigenbasis
from dqn.tensors import stored_name
from qcade_core.schedules import linear


def learning_rate(settings: OptimizerSettings, step: int) -> float:
    if settings.lr_schedule == "constant":
        return settings.lr
    left = linear(1, 0, settings.lr_steps, step)
    if settings.lr_schedule == "cosine":
        left = (1 - math.cos(math.pi * left)) / 2
    rate = settings.lr * (settings.lr_final_share + (1 - settings.lr_final_share) * left)
    tail_from = max(settings.lr_tail_from, settings.lr_steps)
    return rate * tail_from / step if settings.lr_tail_from and step > tail_from else rate


class Optimizer:
    """torch.optim's classes add 1.8 s to start-up, so this calls its Adam kernel. Its RMSprop is not the papers'."""

    def __init__(self, settings: OptimizerSettings, network: nn.Module, device: torch.device) -> None:
        self._settings = settings
        self._weights = {stored_name(name): w for name, w in network.named_parameters() if w.requires_grad}
        soap = settings.optimizer == "soap"
        self._bases = {name: Eigenbasis(w) for name, w in self._weights.items() if soap and w.ndim > 1}
        self._stepped = self._weights | {name: basis.step for name, basis in self._bases.items()}
        self._means = {name: torch.zeros_like(w) for name, w in self._stepped.items()}
        self._squares = {name: torch.zeros_like(w) for name, w in self._stepped.items()}
        self._counts = {name: torch.zeros((), device=device) for name in self._weights}
        self.lr = torch.tensor(settings.lr, device=device)

    def set_step(self, step: int) -> None:
        self.lr.fill_(learning_rate(self._settings, step))

    def zero_grad(self) -> None:
        for weight in self._weights.values():
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        gradients = {name: w.grad for name, w in self._weights.items() if w.grad is not None}
        if self._settings.max_grad_norm:
            nn.utils.clip_grad_norm_(self._weights.values(), self._settings.max_grad_norm)
        if self._settings.weight_decay:
            torch._foreach_mul_([self._weights[name] for name in gradients], 1 - self.lr * self._settings.weight_decay)
        bases = {name: basis for name, basis in self._bases.items() if name in gradients}
        for name, basis in bases.items():
            basis.rotate(gradients[name])
            gradients[name] = basis.gradient
        stepped, means, squares, counts = (
            [part[name] for name in gradients] for part in (self._stepped, self._means, self._squares, self._counts)
        )
        if self._settings.optimizer in ("adam", "soap"):
            self._adam(stepped, list(gradients.values()), means, squares, counts)
        else:
            self._rmsprop(stepped, list(gradients.values()), means, squares)
        for name, basis in bases.items():
            basis.add_step_to(self._weights[name])

    def finish_update(self, updates: int) -> None:
        """The part of a step that differs from one to the next, which a captured graph cannot hold."""
        for name, basis in self._bases.items():
            basis.follow(updates, self._means[name], self._squares[name])

    def tensors(self) -> dict[str, Tensor]:
        parts = {"mean": self._means, "square": self._squares, "count": self._counts}
        parts["basis"] = {name: basis.vectors for name, basis in self._bases.items()}
        parts["covariance"] = {name: basis.covariance for name, basis in self._bases.items()}
        return {f"{kind}.{name}": tensor for kind, part in parts.items() for name, tensor in part.items()}

    def _adam(
        self,
        weights: list[Tensor],
        gradients: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
        counts: list[Tensor],
    ) -> None:
        beta2 = SQUARE_DECAY if self._settings.optimizer == "soap" else 0.999
        adam(
            weights, gradients, means, squares, [], counts, fused=True, capturable=self.lr.is_cuda, lr=self.lr,
            beta1=0.9, beta2=beta2, eps=self._settings.optimizer_eps, weight_decay=0, amsgrad=False, maximize=False,
        )  # fmt: skip

    def _rmsprop(
        self, weights: list[Tensor], gradients: list[Tensor], means: list[Tensor], squares: list[Tensor]
    ) -> None:
        share, eps = 1 - self._settings.rmsprop_decay, self._settings.optimizer_eps
        for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
            scratch = gradient * gradient  # the only temporary, so that a large layer stays in the cache
            variance = square.lerp_(scratch, share)
            if self._settings.optimizer == "centred-rmsprop":  # rounding can take the difference below zero
                variance = torch.addcmul(square, mean.lerp_(gradient, share), mean, value=-1, out=scratch).relu_()
            weight.addcmul_(torch.add(variance, eps, out=scratch).rsqrt_().mul_(self.lr), gradient, value=-1)

"""Implements Adam, SOAP and RMSProp, with all their state on the device, so that a CUDA graph can capture them."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim.adam import adam

from dqn.config import OptimizerSettings
from dqn.soap import SQUARE_DECAY, Eigenbasis
from dqn.tensors import stored_name
from qcade_core.errors import UserError


class Optimizer:
    """Updates a network's weights from their gradients. A callback may call `reset()` and set `lr`.

    It calls torch's Adam kernel directly, because the classes in torch.optim add 1.8 s to start-up, and their RMSprop
    differs from the DQN papers'.
    """

    # Without slots, setting an option that this class does not have would silently do nothing.
    __slots__ = ("_bases", "_counts", "_lr", "_means", "_settings", "_squares", "_stepped", "_weights", "chosen_lr")

    def __init__(self, settings: OptimizerSettings, network: nn.Module, device: torch.device) -> None:
        self._settings = settings
        self._lr = torch.tensor(settings.lr, device=device)
        self.chosen_lr: float | None = None  # by a callback, in place of the schedule
        self._weights: dict[str, nn.Parameter] = {}
        self._bases: dict[str, Eigenbasis] = {}
        self._stepped: dict[str, Tensor] = {}  # each weight, or under SOAP its rotated step
        self._means: dict[str, Tensor] = {}
        self._squares: dict[str, Tensor] = {}
        self._counts: dict[str, Tensor] = {}
        self.add_network(network)

    def __getattr__(self, name: str) -> object:
        raise AttributeError(f"qcade's optimiser has no {name}. Use optimizer.lr and optimizer.reset().")

    @property
    def lr(self) -> float:
        """The current learning rate. Setting it replaces the run's schedule from then on."""
        return float(self._lr)

    @lr.setter
    def lr(self, rate: float) -> None:
        if not 0 <= rate < float("inf"):
            raise UserError(f"optimizer.lr must be a finite number of at least 0, not {rate}.")
        self.chosen_lr = float(rate)
        self._lr.fill_(rate)

    def reset(self, module: nn.Module | None = None) -> None:
        """Forgets the moving averages of the gradients, as if training had just begun. The weights stay as they are.

        Args:
            module: A part of the online network, or of the loss, to do this for. By default, it is done for all.
        """
        if not isinstance(module, nn.Module | None):
            raise UserError(f"optimizer.reset takes one nn.Module, such as a layer, not a {type(module).__name__}.")
        chosen = self.parameters() if module is None else self.parameters() & set(module.parameters())
        if not chosen:
            raise UserError("The optimiser trains no parameter of that module. Pass a part of agent.online_network.")
        for name in (name for name, weight in self._weights.items() if weight in chosen):
            for part in (self._means, self._squares, self._counts):
                part[name].zero_()
            if name in self._bases:
                self._bases[name].reset()

    def parameters(self) -> set[Tensor]:
        return set(self._weights.values())

    def add_network(self, network: nn.Module) -> None:
        self.add((stored_name(name), weight) for name, weight in network.named_parameters())

    def add(self, weights: Iterable[tuple[str, nn.Parameter]]) -> None:
        """Starts to train these named weights, except those that are frozen, still lazy, or trained already."""
        known = self.parameters()
        for name, weight in weights:
            if weight in known or is_lazy(weight) or not weight.requires_grad:
                continue
            self._weights[name] = self._stepped[name] = weight
            if self._settings.optimizer == "soap" and weight.ndim > 1:
                self._bases[name] = Eigenbasis(weight)
                self._stepped[name] = self._bases[name].step
            self._means[name] = torch.zeros_like(self._stepped[name])
            self._squares[name] = torch.zeros_like(self._stepped[name])
            self._counts[name] = torch.zeros((), device=self._lr.device)

    def set_scheduled_lr(self, rate: float) -> None:
        """Sets the learning rate to the schedule's value, unless a callback has chosen one."""
        self._lr.fill_(rate if self.chosen_lr is None else self.chosen_lr)

    def zero_grad(self) -> None:
        for weight in self._weights.values():
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        gradients = {name: w.grad for name, w in self._weights.items() if w.grad is not None}
        if self._settings.max_grad_norm:
            nn.utils.clip_grad_norm_(self._weights.values(), self._settings.max_grad_norm)
        if self._settings.weight_decay:
            torch._foreach_mul_([self._weights[name] for name in gradients], 1 - self._lr * self._settings.weight_decay)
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
        """Updates SOAP's bases. That happens only at some updates, so it must stay outside a captured graph."""
        for name, basis in self._bases.items():
            basis.follow(updates, self._means[name], self._squares[name])

    def tensors(self, module: nn.Module | None = None) -> dict[str, Tensor]:
        """Returns the optimiser's state by name: all of it, or that of one module's parameters."""
        chosen = self.parameters() if module is None else set(module.parameters())
        parts = {"mean": self._means, "square": self._squares, "count": self._counts}
        parts["basis"] = {name: basis.vectors for name, basis in self._bases.items()}
        parts["covariance"] = {name: basis.covariance for name, basis in self._bases.items()}
        return {
            f"{kind}.{name}": tensor
            for kind, part in parts.items()
            for name, tensor in part.items()
            if self._weights[name] in chosen
        }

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
            weights, gradients, means, squares, [], counts, fused=True, capturable=self._lr.is_cuda, lr=self._lr,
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
            weight.addcmul_(torch.add(variance, eps, out=scratch).rsqrt_().mul_(self._lr), gradient, value=-1)

"""Trains, saves and restores the `nn.Module`s that a user passes to `qcade.train`, such as a `loss_fn`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from dqn.fast.graphs import restoring
from dqn.optimizer import Optimizer
from dqn.tensors import load_into, to_arrays
from qcade_core.errors import UserError
from qcade_core.learner import State, UserCode

CHECK_EVERY = 10  # calls between searches for parameters that nothing trains
FREEZE = "If they are meant to stay fixed, call requires_grad_(False) on them."


class UserModules:
    """Moves the user's modules to the device, and adds the parameters of the loss to the optimiser."""

    def __init__(self, code: UserCode, optimizer: Optimizer, device: torch.device) -> None:
        self._optimizer, self._device = optimizer, device
        self._modules = {name: value.to(device) for name, value in code.items() if isinstance(value, nn.Module)}
        self._loss = self._modules.get("loss_fn", nn.Module())
        self._waiting: dict[str, np.ndarray] = {}  # stored tensors of parts that the loss makes in its first call
        self._waiting_moments: dict[str, np.ndarray] = {}
        self.add_loss_parameters()
        trained = set(self._loss.parameters())
        for name, module in self._modules.items():
            if any(weight.requires_grad and weight not in trained for weight in module.parameters()):
                raise UserError(
                    f"{name} has parameters that would never be trained, since only those of loss_fn are. "
                    f"Make it a submodule of your loss_fn too. {FREEZE}"
                )

    def add_loss_parameters(self) -> None:
        """Gives the optimiser any parameters of the loss that it lacks. Lazy layers make theirs in a first call."""
        self._optimizer.add(self._loss.named_parameters(prefix="loss_fn"))

    def state(self) -> State:
        state = {name: to_arrays(_sized_tensors(module)) for name, module in self._modules.items()}
        if self._waiting:
            state["loss_fn"] |= self._waiting
        return state | {"optimizer": to_arrays(self._optimizer.tensors(self._loss)) | self._waiting_moments}

    def restore(self, state: State) -> None:
        """Loads the stored tensors that each module has. Those that the loss lacks wait for `finish_restoring`."""
        for name in state.keys() - {"optimizer"}:
            left_over = _load(name, self._modules.get(name, nn.Module()), state[name])
            if left_over and not (name == "loss_fn" and name in self._modules):
                raise _other_module(name, left_over)
            self._waiting |= left_over
        self._restore_moments(state.get("optimizer", {}))

    def finish_restoring(self, call_loss: Callable[[], object], changing: Callable[[], list[Tensor]]) -> None:
        """Lets a resumed loss build its missing parts in a trial call, and then loads their stored tensors.

        The trial leaves the random generators and the tensors of `changing()` as they were.
        """
        if not self._waiting:
            return
        stored = {key: array.copy() for key, array in self.state()["loss_fn"].items()}
        with restoring(changing(), self._device):
            call_loss()
        self._waiting = _load("loss_fn", self._loss, stored)
        if self._waiting:
            raise _other_module("loss_fn", self._waiting)
        self._restore_moments(self._waiting_moments)

    def _restore_moments(self, stored: dict[str, np.ndarray]) -> None:
        self.add_loss_parameters()
        moments = self._optimizer.tensors(self._loss)
        load_into({name: moments[name] for name in moments.keys() & stored.keys()}, stored)
        self._waiting_moments = {name: stored[name] for name in stored.keys() - moments.keys()}


class UntrainedCheck:
    """Raises UserError if the results of a user's function depend on parameters that never change."""

    def __init__(self, name: str, modules: UserModules, optimizer: Optimizer) -> None:
        self._name, self._modules, self._optimizer, self._calls = name, modules, optimizer, 0
        self._unknown: list[tuple[Tensor, Tensor]] = []  # tensors that the optimiser lacks, with their last values

    def __call__(self, result: Tensor) -> None:
        self._modules.add_loss_parameters()
        self._calls += 1
        if self._calls % CHECK_EVERY != 1:
            return
        unknown = set(_leaves(result)) - self._optimizer.parameters()
        for tensor, before in self._unknown:
            # An input that asks for its gradient is new at each call. A tensor that changes has its own optimiser.
            if (isinstance(tensor, nn.Parameter) or tensor in unknown) and torch.equal(tensor, before):
                raise UserError(
                    f"{self._name} uses parameters that nothing trains, such as one of shape {list(tensor.shape)}. "
                    f"Create them in an nn.Module, and pass that as loss_fn. {FREEZE}"
                )
        self._unknown = [(tensor, tensor.detach().clone()) for tensor in unknown]


def _sized_tensors(module: nn.Module) -> dict[str, Tensor]:
    return {key: tensor for key, tensor in module.state_dict().items() if not is_lazy(tensor)}


def _load(name: str, module: nn.Module, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Loads the arrays for which the module has a tensor, and returns the others."""
    stored = {key: torch.tensor(array) for key, array in arrays.items()}
    for key, buffer in module.named_buffers():
        if key in stored and not is_lazy(buffer) and buffer.shape != stored[key].shape:  # such as a growing memory
            buffer.data = buffer.new_empty(stored[key].shape)
    try:
        return {key: arrays[key] for key in module.load_state_dict(stored, strict=False).unexpected_keys}
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"Pass a module like the one that this run trained with as {name}=. {reason}") from None


def _other_module(name: str, missing: Iterable[str]) -> UserError:
    return UserError(
        f"This run's {name} had {min(missing)}, and this one has not. Pass a module like the one that it trained "
        "with, and create its layers and buffers in __init__."
    )


def _leaves(result: Tensor) -> Iterator[Tensor]:
    """Yields each tensor in which `result.backward()` would accumulate a gradient."""
    waiting: list[Any] = [result.grad_fn]
    seen = {None}
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable

"""Trains, saves and restores the `nn.Module`s that a user passes to `qcade.train`, such as a `loss_fn`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from dqn.optimizer import Optimizer
from dqn.tensors import to_arrays
from qcade_core.errors import UserError
from qcade_core.learner import State, UserCode

CHECK_EVERY = 10  # updates between searches for parameters that nothing trains
FREEZE = "If they are meant to stay fixed, call requires_grad_(False) on them."


class UserModules:
    """Moves the user's modules to the device, and adds the parameters of the loss to the optimiser."""

    def __init__(self, code: UserCode, optimizer: Optimizer, device: torch.device) -> None:
        self._optimizer, self._has_own_loss = optimizer, "loss_fn" in code
        self._modules = {name: value.to(device) for name, value in code.items() if isinstance(value, nn.Module)}
        self._unknown: list[tuple[Tensor, Tensor]] = []  # tensors that the optimiser lacks, with their last values
        trained = set(self._modules.get("loss_fn", nn.Module()).parameters())
        for name, module in self._modules.items():
            if any(weight.requires_grad and weight not in trained for weight in module.parameters()):
                raise UserError(
                    f"{name} has parameters that would never be trained, since only those of loss_fn are. "
                    f"Make it a submodule of your loss_fn too. {FREEZE}"
                )

    def check_parameters(self, loss: Tensor, updates: int) -> None:
        """Gives the optimiser the loss module's parameters, and raises UserError if `loss` uses any that never change.

        It is called after the loss, because a lazy layer makes its parameters in its first call.
        """
        if not self._has_own_loss:
            return
        self._add_loss_parameters()
        if updates % CHECK_EVERY:
            return
        unknown = set(_leaves(loss)) - self._optimizer.parameters()
        for tensor, before in self._unknown:
            # An input that asks for its gradient is new at each update. A tensor that changes has its own optimiser.
            if (isinstance(tensor, nn.Parameter) or tensor in unknown) and torch.equal(tensor, before):
                raise UserError(
                    f"loss_fn uses parameters that nothing trains, such as one of shape {list(tensor.shape)}. "
                    f"Pass an nn.Module as loss_fn, and create them in its __init__. {FREEZE}"
                )
        self._unknown = [(tensor, tensor.detach().clone()) for tensor in unknown]

    def state(self) -> State:
        return {
            name: to_arrays({key: tensor for key, tensor in module.state_dict().items() if not is_lazy(tensor)})
            for name, module in self._modules.items()
        }

    def restore(self, state: State) -> None:
        """Loads each module's stored tensors. Call it before the optimiser's state is loaded."""
        for name, arrays in state.items():
            module = self._modules.get(name, nn.Module())
            lazy = {key: tensor for key, tensor in module.state_dict().items() if is_lazy(tensor)}
            try:
                module.load_state_dict(lazy | {key: torch.tensor(array) for key, array in arrays.items()})
            except RuntimeError as error:
                reason = " ".join(str(error).split())[:300]
                raise UserError(f"Pass the same module as {name}= that this run trained with. {reason}") from None
        if "loss_fn" in state:
            self._add_loss_parameters()

    def _add_loss_parameters(self) -> None:
        if "loss_fn" in self._modules:
            self._optimizer.add(self._modules["loss_fn"].named_parameters(prefix="loss_fn"))


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    """Yields each tensor in which `loss.backward()` would accumulate a gradient."""
    waiting: list[Any] = [loss.grad_fn]
    seen = {None}
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable

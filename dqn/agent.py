"""Gives a callback the networks and the optimiser that are in training, and checks what it does to them."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from dqn.networks.network import Network
from dqn.optimizer import Optimizer
from qcade_core.errors import UserError

IN_PLACE = "Change the existing layers in place, as with layer.reset_parameters() or network.load_state_dict(other)."


class Agent:
    """Holds the parts that are in training. A callback gets it as `event.agent`, and may change them in place.

    Attributes:
        online_network: The `nn.Module` that acts and that the optimiser updates.
        target_network: The copy that gives the TD targets. In a run without one, it is the online network.
        optimizer: The optimiser, with `reset()` and `lr`.
        updates: The number of gradient steps so far.
    """

    online_network: Network
    target_network: Network
    optimizer: Optimizer
    updates: int

    def __init__(self, online_network: Network, target_network: Network, optimizer: Optimizer, updates: int) -> None:
        vars(self).update(
            online_network=online_network, target_network=target_network, optimizer=optimizer, updates=updates
        )

    def __setattr__(self, name: str, value: Any) -> None:
        cure = "Use optimizer.reset(), or set optimizer.lr." if "network" not in name else IN_PLACE
        raise UserError(f"Setting event.agent.{name} would have no effect on training. {cure}")


@contextlib.contextmanager
def checking_changes(network: Network) -> Iterator[None]:
    """Lets the code inside change the network's values, and raises UserError if it adds, removes or replaces a part.

    The optimiser, the network's copies and the checkpoints all depend on the structure that the run began with.
    """
    parts = _parts(network)
    storage = {name: tensor.data for name, tensor in _tensors(network).items()}
    try:
        yield
    finally:
        network.train()  # a callback may call eval() to probe the network
    now = _parts(network)
    for name in parts | now:
        if parts.get(name) is not now.get(name):
            raise UserError(
                f"A callback added, removed or replaced {name}, which training would not follow. {IN_PLACE}"
            )
    for name, tensor in _tensors(network).items():
        _move_back(name, tensor, storage.get(name))


def _parts(network: nn.Module) -> dict[str, Any]:
    return dict(itertools.chain(network.named_modules(), network.named_parameters()))


def _tensors(network: nn.Module) -> dict[str, torch.Tensor]:
    return dict(itertools.chain(network.named_parameters(), network.named_buffers()))


def _move_back(name: str, tensor: torch.Tensor, storage: torch.Tensor | None) -> None:
    """Undoes a callback's `tensor.data = new`, but keeps the new values, by copying them into the original memory.

    The optimiser's state has the original memory layout, and a target network may share that memory.
    """
    if storage is None or (tensor.shape, tensor.dtype, tensor.device) != (storage.shape, storage.dtype, storage.device):
        raise UserError(f"A callback added {name}, or changed its shape, dtype or device. {IN_PLACE}")
    if tensor.data_ptr() != storage.data_ptr():
        tensor.data = storage.copy_(tensor.data)

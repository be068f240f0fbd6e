"""Stacks several copies of a small network into one module, a committee, so that they train in the same pass.

A batch of M × B rows holds B rows for each of the M members in turn.
"""

import copy
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dqn.networks.network import Network

NO_FOLD = -1


class Member(NamedTuple):
    """The settings in which one network of a committee differs from the others."""

    alpha: float  # the weight of the conservative term
    n_step: int
    held_out: int  # the fold that it does not learn from, or NO_FOLD


class _Stacked(nn.Module):
    def __init__(self, layer: nn.Linear | nn.LayerNorm, members: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([layer.weight.detach()] * members))
        self.bias = nn.Parameter(torch.stack([layer.bias.detach()] * members))

    def by_member(self, x: Tensor) -> Tensor:
        return x.reshape(len(self.weight), -1, x.shape[-1])


class StackedLinear(_Stacked):
    def reset_parameters(self) -> None:
        bound = self.weight.shape[-1] ** -0.5  # as nn.Linear draws them
        for weight in self.parameters():
            nn.init.uniform_(weight, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias[:, None], self.by_member(x), self.weight.mT).view(*x.shape[:-1], -1)


class StackedLayerNorm(_Stacked):
    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        normalised = self.by_member(F.layer_norm(x, x.shape[-1:]))
        return torch.addcmul(self.bias[:, None], normalised, self.weight[:, None]).view(x.shape)


def committee_of(network: Network, members: int) -> Network:
    """Returns `members` copies of the network as one module. Its only weights must be linear layers and layer norms."""
    if members == 1:
        return network
    committee = copy.deepcopy(network)
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Linear):
            committee.set_submodule(name, StackedLinear(layer, members))
        elif isinstance(layer, nn.LayerNorm):
            committee.set_submodule(name, StackedLayerNorm(layer, members))
    return committee


def copy_member(committee: Network, member: int, network: Network) -> None:
    """Copies the weights of one member of the committee into an ordinary network."""
    stacked = committee.state_dict()
    for name, tensor in network.state_dict().items():
        tensor.copy_(stacked[name][member] if stacked[name].ndim > tensor.ndim else stacked[name])

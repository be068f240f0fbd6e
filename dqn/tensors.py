"""Copies values between NumPy arrays and tensors. Tensors are filled in place, as a CUDA graph requires."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from qcade_core.errors import UserError


def stored_name(name: str) -> str:
    """Returns a tensor's name in a checkpoint, which leaves out the prefix "head."."""
    return name.removeprefix("head.")


def tensors_of(network: nn.Module) -> dict[str, Tensor]:
    return {stored_name(name): tensor for name, tensor in network.state_dict().items()}


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def require_fit(tensors: Mapping[str, Tensor], arrays: Mapping[str, np.ndarray]) -> None:
    for name, tensor in tensors.items():
        if name not in arrays or arrays[name].shape != tensor.shape:
            raise UserError(
                f"The checkpoint has no {name} of shape {tuple(tensor.shape)}, which its settings call for. "
                "Use the environment and the network (torso, sizes and --memory) that the run was trained with."
            )


@torch.no_grad()
def load_into(tensors: Mapping[str, Tensor], arrays: Mapping[str, np.ndarray]) -> None:
    require_fit(tensors, arrays)
    for name, tensor in tensors.items():
        tensor.copy_(torch.tensor(arrays[name]))

"""The first convolution on CUDA, with each 4×4 cell of pixels turned into channels (space-to-depth).

An 8×8 kernel with stride 4 is a 2×2 kernel over cells. cuDNN has no quick kernel for 4 channels, but does for 64.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dqn.config import TorsoSettings
from dqn.networks.preprocessing import Preprocessing
from dqn.networks.torsos import CONVOLUTIONS, torso_name

CELL = 4


def fits(settings: TorsoSettings, shape: tuple[int, ...]) -> bool:
    """Whether this torso starts with that convolution, on frames of whole cells."""
    layers = CONVOLUTIONS.get(torso_name(settings, shape))
    stack, side, _ = shape
    return layers is not None and layers[0][1:] == (2 * CELL, CELL) and side % CELL == 0 and stack < side


def first_convolution(layer: nn.Module, inputs: Preprocessing, observations: Tensor) -> Tensor:
    """`layer(inputs(observations))` in bfloat16, for bytes [B, C, H, W]."""
    pixels = _by_cell(observations)
    background = _to_bfloat16(_by_cell(inputs.get_buffer("background").permute(2, 0, 1)[None]))
    # One pass reorders, converts and centres. Scaling the weights saves another.
    centred = torch.sub(pixels, background, out=pixels.new_empty(pixels.shape, dtype=torch.bfloat16))
    weight = _to_bfloat16(_by_cell(layer.get_parameter("weight") * inputs.get_buffer("scale")))
    return F.conv2d(_as_image(centred), _as_image(weight), _to_bfloat16(layer.get_parameter("bias")))


def _by_cell(images: Tensor) -> Tensor:
    """[N, C, H, W] seen as [N, H / 4, W / 4, C, 4, 4]."""
    return images.unflatten(3, (-1, CELL)).unflatten(2, (-1, CELL)).permute(0, 2, 4, 1, 3, 5)


def _as_image(cells: Tensor) -> Tensor:
    return cells.flatten(3).permute(0, 3, 1, 2)


def _to_bfloat16(tensor: Tensor) -> Tensor:
    return tensor.to(torch.bfloat16, memory_format=torch.contiguous_format)

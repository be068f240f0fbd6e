"""Runs the first convolution on CUDA with each 4×4 cell of pixels turned into channels (space-to-depth).

An 8×8 kernel with stride 4 is a 2×2 kernel over cells. cuDNN has no quick kernel for 4 channels, but does for 64.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from dqn.fast.first_layer import CELL, FirstConv2d, RawPixels


class CellConv2d(FirstConv2d):
    """Centres raw frames and convolves them in bfloat16, over cells of pixels."""

    def forward(self, input: RawPixels) -> Tensor:  # type: ignore[override]
        assert self.bias is not None
        pixels, preprocessing = _by_cell(input.frames), input.preprocessing
        background = _to_bfloat16(_by_cell(preprocessing.background.permute(2, 0, 1)[None]))
        # One pass reorders, converts and centres. Scaling the weights saves another.
        centred = torch.sub(pixels, background, out=pixels.new_empty(pixels.shape, dtype=torch.bfloat16))
        weight = _to_bfloat16(_by_cell(self.weight * preprocessing.scale))
        return F.conv2d(_as_image(centred), _as_image(weight), _to_bfloat16(self.bias))


def _by_cell(images: Tensor) -> Tensor:
    """Returns a view of images [N, C, H, W] as [N, H / 4, W / 4, C, 4, 4]."""
    return images.unflatten(3, (-1, CELL)).unflatten(2, (-1, CELL)).permute(0, 2, 4, 1, 3, 5)


def _as_image(cells: Tensor) -> Tensor:
    return cells.flatten(3).permute(0, 3, 1, 2)


def _to_bfloat16(tensor: Tensor) -> Tensor:
    return tensor.to(torch.bfloat16, memory_format=torch.contiguous_format)

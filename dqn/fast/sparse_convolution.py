"""Computes the first convolution on a CPU only where pixels differ from a reference frame.

A convolution is linear, so conv(frame) = conv(reference) + conv(frame − reference), and in most games the
difference is zero nearly everywhere. The kernel is 8×8 with stride 4, so the image falls into 4×4 cells, each
of which feeds 2×2 outputs. A changed pixel therefore adds one row of a weight table to its cell's 4 × O sums.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.fast.first_layer import CELL, FirstConv2d, RawPixels
from dqn.networks.network import SMALL_BATCH
from qcade_core.jit import jit

BREAK_EVEN = 0.25  # with this share of its pixels changed, a batch is as quick by one thread of torch's convolution
Changes = tuple[np.ndarray, np.ndarray, np.ndarray]  # each cell's first change; each change's table row and size


class SparseConv2d(FirstConv2d):
    """Centres raw frames [B, C, H, W] and convolves them, doing work only where they differ from one another."""

    def forward(self, input: RawPixels) -> Tensor:  # type: ignore[override]
        frames = input.frames.numpy()
        reference = _reference_frame(frames)
        if reference is None:
            return super().forward(input.centred())
        with torch.autocast("cpu", enabled=False):
            base = super().forward(RawPixels(torch.from_numpy(reference), input.preprocessing).centred())
        weight = self.weight * input.preprocessing.scale
        by_cell = weight.view(*weight.shape[:2], 2, CELL, 2, CELL).permute(1, 3, 5, 2, 4, 0)
        table = by_cell.reshape(-1, 4 * len(weight))
        return _AddChanges.apply(base, table, _find_changes(frames, reference), len(frames))


def _reference_frame(frames: np.ndarray) -> np.ndarray | None:
    """Returns the median of three of the frames, or None where torch's own convolution would be quicker."""
    if len(frames) < SMALL_BATCH:
        return None
    a, b, c = frames[0], frames[len(frames) // 2], frames[-1]
    reference = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    is_busy = np.count_nonzero(frames != reference) * torch.get_num_threads() > BREAK_EVEN * frames.size
    return None if is_busy else reference


class _AddChanges(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, base: Tensor, table: Tensor, changes: Changes, count: int) -> Tensor:
        context.changes, context.shape = changes, table.shape
        outputs = base.expand(count, -1, -1, -1).clone(memory_format=torch.channels_last)
        _spread(*changes, table.detach().numpy(), outputs.permute(0, 2, 3, 1).numpy())
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        table, by_pixel = torch.zeros(context.shape), gradient.permute(0, 2, 3, 1).contiguous()
        changes: Changes = context.changes
        _collect(*changes, by_pixel.numpy(), table.numpy())
        return by_pixel.sum(0, keepdim=True).permute(0, 3, 1, 2), table, None, None


@jit()
def _find_changes(frames: np.ndarray, reference: np.ndarray) -> Changes:
    count, channels, height, width = frames.shape
    words, reference_words = frames.view(np.uint32), reference.view(np.uint32)  # a cell's row in one comparison
    starts = np.zeros(frames.size // (channels * CELL * CELL) + 1, np.uint32)
    rows, sizes = np.empty(frames.size + 1, np.uint16), np.empty(frames.size + 1, np.int16)
    cell = found = 0
    for frame in range(count):
        for top in range(0, height, CELL):
            for column in range(width // CELL):
                for channel in range(channels):
                    for y in range(CELL):
                        word = np.int64(words[frame, channel, top + y, column])
                        usual = np.int64(reference_words[channel, top + y, column])
                        if word != usual:
                            for x in range(CELL):
                                size = (word >> 8 * x & 255) - (usual >> 8 * x & 255)
                                rows[found], sizes[found] = (channel * CELL + y) * CELL + x, size
                                found += size != 0  # cheaper than a branch that cannot be predicted
                cell += 1
                starts[cell] = found
    return starts, rows, sizes


@jit(fastmath={"contract"})
def _spread(starts: np.ndarray, rows: np.ndarray, sizes: np.ndarray, table: np.ndarray, outputs: np.ndarray) -> None:
    count, height, width, depth = outputs.shape
    sums = np.empty(4 * depth, np.float32)
    for cell, (frame, y, x) in enumerate(np.ndindex(count, height + 1, width + 1)):
        if starts[cell] == starts[cell + 1]:
            continue
        sums[:] = 0
        for change in range(starts[cell], starts[cell + 1]):
            row, size = rows[change], np.float32(sizes[change])
            for i in range(len(sums)):
                sums[i] += size * table[row, i]
        for up, left in np.ndindex(2, 2):
            if 0 <= y - up < height and 0 <= x - left < width:
                part, output = sums[(2 * up + left) * depth :], outputs[frame, y - up, x - left]
                for i in range(depth):
                    output[i] += part[i]


@jit(fastmath={"contract"})
def _collect(starts: np.ndarray, rows: np.ndarray, sizes: np.ndarray, outputs: np.ndarray, table: np.ndarray) -> None:
    """Adds up the gradient of the weight table from the gradient of the outputs. It is the transpose of `_spread`."""
    count, height, width, depth = outputs.shape
    sums = np.empty(4 * depth, np.float32)
    for cell, (frame, y, x) in enumerate(np.ndindex(count, height + 1, width + 1)):
        if starts[cell] == starts[cell + 1]:
            continue
        sums[:] = 0
        for up, left in np.ndindex(2, 2):
            if 0 <= y - up < height and 0 <= x - left < width:
                part, output = sums[(2 * up + left) * depth :], outputs[frame, y - up, x - left]
                for i in range(depth):
                    part[i] = output[i]
        for change in range(starts[cell], starts[cell + 1]):
            row, size = rows[change], np.float32(sizes[change])
            for i in range(len(sums)):
                table[row, i] += size * sums[i]

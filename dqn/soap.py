"""Keeps the rotated bases in which the SOAP optimiser runs Adam (Vyas et al. 2025, one-sided, as in their §7.1).

Adam gives each weight its own step size, which does not help where a layer's inputs rise and fall together, as ReLU
features do. Along the eigenvectors of the gradient's covariance they are uncorrelated, so that a faint direction is
learned as quickly as a strong one. Shapes: O outputs, and N blocks of S inputs.
"""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import Tensor

SMALLEST_BLOCK, LARGEST_BLOCK = 64, 192  # inputs that are rotated together; the work grows with them
OBSERVE_EVERY, OBSERVED_SHARE = 8, 0.05  # updates; and how far the covariance then moves
TURN_EVERY = 256  # updates; sooner at first
SQUARE_DECAY = 0.99  # Adam's β₂; lower than usual, since a turn carries its squares over only roughly
NEGLIGIBLE = 1e-20  # a dead unit's averages would decay into subnormal numbers, which are slow on many CPUs


def block_shape(inputs: int) -> tuple[int, int]:
    """Returns the number of blocks and their size. If no good size divides `inputs`, zeros fill the last block."""
    size = max(size for size in range(1, LARGEST_BLOCK + 1) if inputs % size == 0)
    if size >= SMALLEST_BLOCK:
        return inputs // size, size
    blocks = math.ceil(inputs / LARGEST_BLOCK)
    return blocks, math.ceil(inputs / blocks)


class Eigenbasis:
    """Holds SOAP's basis for one weight [O, inputs, …]. Adam reads `gradient` and writes `step`, both [N, O, S]."""

    def __init__(self, weight: Tensor) -> None:
        self._inputs = weight[0].numel()
        blocks, size = block_shape(self._inputs)
        self._padding = blocks * size - self._inputs
        self.vectors = torch.eye(size, device=weight.device).repeat(blocks, 1, 1)  # [N, S, S], as columns
        self.covariance = torch.zeros_like(self.vectors)  # in this basis
        self.gradient = weight.new_zeros(blocks, len(weight), size)
        self.step = torch.zeros_like(self.gradient)
        self._pending: tuple[int, Callable[[], tuple[Tensor, Tensor] | None]] | None = None  # when, and which turn

    def reset(self) -> None:
        """Forgets the covariance, and goes back to the unrotated basis."""
        self.vectors.copy_(torch.eye(self.vectors.shape[1]))
        self.covariance.zero_()
        self._pending = None

    def rotate(self, gradient: Tensor) -> None:
        """Rotates the weight's gradient into the basis, stores it as `self.gradient`, and clears `self.step`."""
        rows = gradient.movedim(1, -1).flatten(1)  # channels last, so that a block holds those of a few pixels
        if self._padding:
            rows = F.pad(rows, (0, self._padding))
        torch.bmm(rows.unflatten(1, (len(self.vectors), -1)).transpose(0, 1), self.vectors, out=self.gradient)
        self.step.zero_()

    def add_step_to(self, weight: Tensor) -> None:
        rows = torch.bmm(self.step, self.vectors.mT).transpose(0, 1).flatten(1)
        channels_last = weight.movedim(1, -1)
        channels_last += rows[:, : self._inputs].view(channels_last.shape)

    def follow(self, updates: int, mean: Tensor, square: Tensor) -> None:
        """Updates the gradients' covariance and, when due, rotates the basis and Adam's averages to its eigenvectors.

        The eigenvectors are found on the CPU. A GPU would idle meanwhile, so it trains on in the old basis, and turns
        a fixed number of updates later. A resume in between skips that turn, which is harmless: any basis is sound.
        """
        if updates % OBSERVE_EVERY:
            return
        self.covariance.baddbmm_(self.gradient.mT, self.gradient, beta=1 - OBSERVED_SHARE, alpha=OBSERVED_SHARE)
        if updates % TURN_EVERY == 0 or updates.bit_count() == 1:
            covariance = self.covariance.nan_to_num().cpu()  # the loss reports NaN
            if self.covariance.is_cpu:
                self._turn(_eigenvectors(covariance), mean, square)
            else:
                due = updates + min(updates, TURN_EVERY) // 2 // OBSERVE_EVERY * OBSERVE_EVERY
                self._pending = due, _background().submit(_eigenvectors, covariance).result
        if self._pending and self._pending[0] == updates:
            self._turn(self._pending[1](), mean, square)
            self._pending = None

    def _turn(self, found: tuple[Tensor, Tensor] | None, mean: Tensor, square: Tensor) -> None:
        if found is None:
            return
        variances, turn = (part.to(mean.device) for part in found)
        # After a wait, the covariance has seen more gradients, so it is no longer diagonal in the new basis.
        covariance = turn.mT @ self.covariance.nan_to_num() @ turn if self._pending else variances.diag_embed()
        turned = covariance, self.vectors @ turn, mean @ turn, square @ turn.square()
        for tensor, new in zip((self.covariance, self.vectors, mean, square), turned, strict=True):
            tensor.copy_(F.hardshrink(new, NEGLIGIBLE))


def _eigenvectors(covariance: Tensor) -> tuple[Tensor, Tensor] | None:
    """Returns the eigenvalues [N, S] and eigenvectors [N, S, S], or None if the solver does not converge."""
    try:  # in float32 it fails to converge where many units are dead
        variances, vectors = torch.linalg.eigh(covariance.double())
    except torch.linalg.LinAlgError:
        return None
    return variances.float(), vectors.float()


@functools.cache
def _background() -> ThreadPoolExecutor:
    # Asking for torch's thread limit applies it to the new thread, which would otherwise take the emulator's cores.
    return ThreadPoolExecutor(1, initializer=torch.get_num_threads)

"""The bases in which SOAP runs Adam (Vyas et al. 2025, one-sided, as in their §7.1).

Adam gives each weight its own step size, which does not help where a layer's inputs rise and fall together, as ReLU
features do. Along the eigenvectors of the gradient's covariance they are uncorrelated, so that a faint direction is
learned as quickly as a strong one. Shapes: O outputs, and N blocks of S inputs.
"""

import contextlib

import torch
import torch.nn.functional as F
from torch import Tensor

LARGEST_BLOCK = 192  # inputs that are rotated together; the work grows with it
OBSERVE_EVERY, OBSERVED_SHARE = 8, 0.05  # updates; and how far the covariance then moves
TURN_EVERY = 256  # updates; sooner at first
SQUARE_DECAY = 0.99  # Adam's β₂; lower than usual, since a turn carries its squares over only roughly
NEGLIGIBLE = 1e-20  # a dead unit's averages would decay into subnormal numbers, which are slow on many CPUs


class Eigenbasis:
    """Of one weight [O, inputs, …]. Adam reads `gradient` and writes `step`, both [N, O, S]."""

    def __init__(self, weight: Tensor) -> None:
        inputs = weight[0].numel()
        size = max(size for size in range(1, LARGEST_BLOCK + 1) if inputs % size == 0)
        self.vectors = torch.eye(size, device=weight.device).repeat(inputs // size, 1, 1)  # [N, S, S], as columns
        self.covariance = torch.zeros_like(self.vectors)  # in this basis
        self.gradient = weight.new_zeros(inputs // size, len(weight), size)
        self.step = torch.zeros_like(self.gradient)

    def rotate(self, gradient: Tensor) -> None:
        """Fills `gradient`, and clears `step`. Channels go last, so that a block holds those of a few pixels."""
        blocks = gradient.movedim(1, -1).reshape(len(gradient), len(self.vectors), -1).transpose(0, 1)
        torch.bmm(blocks, self.vectors, out=self.gradient)
        self.step.zero_()

    def add_step_to(self, weight: Tensor) -> None:
        channels_last = weight.movedim(1, -1)
        channels_last += torch.bmm(self.step, self.vectors.mT).transpose(0, 1).reshape(channels_last.shape)

    def follow(self, updates: int, mean: Tensor, square: Tensor) -> None:
        """Where it is due, turns to the newest gradients, and takes Adam's two averages along."""
        if updates % OBSERVE_EVERY:
            return
        self.covariance.baddbmm_(self.gradient.mT, self.gradient, beta=1 - OBSERVED_SHARE, alpha=OBSERVED_SHARE)
        if updates % TURN_EVERY == 0 or updates.bit_count() == 1:
            with contextlib.suppress(torch.linalg.LinAlgError):  # any basis is sound, so the old one may stay
                self._turn(mean, square)

    def _turn(self, mean: Tensor, square: Tensor) -> None:
        # MPS has no eigh, and in float32 it fails to converge where many units are dead. The loss reports NaN.
        covariance = self.covariance.nan_to_num().cpu().double()
        variances, turn = (part.float().to(mean.device) for part in torch.linalg.eigh(covariance))
        turned = variances.diag_embed(), self.vectors @ turn, mean @ turn, square @ turn.square()
        for tensor, new in zip((self.covariance, self.vectors, mean, square), turned, strict=True):
            tensor.copy_(F.hardshrink(new, NEGLIGIBLE))

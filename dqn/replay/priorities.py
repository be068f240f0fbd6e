"""Samples slots in proportion to their priorities (Schaul et al. 2016). Equal priorities give uniform replay."""

import math

import torch
from torch import Tensor

UNIT = 2**16  # stands for priority 1. Priorities are kept as integers pᵅ × UNIT, so sums cannot drift
LARGEST = 2**30
PRIORITY_FLOOR = 1e-3  # a transition that was once predicted perfectly must still come up again


class Priorities:
    """Holds a priority for each slot. A draw picks a block of slots and then a slot in it, with fixed shapes."""

    def __init__(self, slots: int, batch_size: int, alpha: float, device: torch.device) -> None:
        self._batch_size, self._alpha = batch_size, alpha
        self._width = max(1, math.isqrt(slots // batch_size))  # balances the work of the two levels
        self._blocks = torch.zeros(-(-slots // self._width), self._width, dtype=torch.int32, device=device)
        self.priorities = self._blocks.view(-1)
        self._sums = torch.zeros(len(self._blocks), dtype=torch.int64, device=device)
        self._largest = torch.tensor(UNIT, dtype=torch.int32, device=device)

    def add(self, slots: Tensor, which: Tensor) -> None:
        """Gives these slots the largest priority so far where `which` is true, and priority 0 where it is false."""
        self._set(slots, which * self._largest)

    def set_shares(self, slots: Tensor, shares: Tensor) -> None:
        """Sets these slots' priorities to `shares`, which are at most 1."""
        self._set(slots, (shares * UNIT).ceil().int())

    def sample(self, beta: Tensor, count: int = 0) -> tuple[Tensor, Tensor]:
        """Draws a batch of slots, or `count` of them. Returns them with importance weights, whose largest is 1."""
        ends = self._sums.cumsum(0)
        points = torch.randint(2**62, (count or self._batch_size,), device=ends.device) % ends[-1]
        blocks = torch.searchsorted(ends, points, right=True)
        within = points - (ends - self._sums)[blocks]
        slots = blocks * self._width + (self._blocks.index_select(0, blocks).cumsum(1) <= within[:, None]).sum(1)
        priorities = self.priorities[slots]
        return slots, (priorities.min() / priorities) ** beta

    def update(self, slots: Tensor, errors: Tensor) -> None:
        errors = errors.nan_to_num().clamp(min=PRIORITY_FLOOR)  # NaN is reported from the loss
        priorities = (errors**self._alpha * UNIT).clamp(1, LARGEST).round().int()
        self._set(slots, priorities)
        self._largest.copy_(self._largest.maximum(priorities.max()))

    def at(self, slots: Tensor) -> Tensor:
        return self.priorities[slots] / UNIT

    def tensors(self) -> dict[str, Tensor]:
        return {"masses": self.priorities, "sums": self._sums, "largest": self._largest}

    def _set(self, slots: Tensor, priorities: Tensor) -> None:
        self.priorities[slots] = priorities
        blocks = slots // self._width
        self._sums[blocks] = self._blocks.index_select(0, blocks).sum(1)

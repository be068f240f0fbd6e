"""Values that change with the step count. They hold no state, so a resumed run carries on with them exactly."""

import dataclasses
import math


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A number that moves from `start` to `end` over `steps` steps, beginning at step `begin`. Call it with a step."""

    start: float
    end: float
    steps: int = 0
    begin: int = 0
    cosine: bool = False  # it follows half a cosine wave, in place of a straight line
    decay_from: float = math.inf  # after this step, it falls further as 1 / step

    @classmethod
    def constant(cls, value: float) -> "Schedule":
        return cls(value, value)

    def __call__(self, step: int) -> float:
        if step < self.begin:
            return self.start
        if step > self.decay_from:
            return self.end * self.decay_from / step
        if self.cosine:
            angle = linear(0, math.pi, self.steps, step - self.begin)
            return self.end + (self.start - self.end) * (1 + math.cos(angle)) / 2
        return linear(self.start, self.end, self.steps, step - self.begin)


def linear(start: float, end: float, duration: int, step: int) -> float:
    """Returns `start` at step 0 and `end` from step `duration` on, with a straight line between them."""
    return end if step >= duration else start + (end - start) * step / duration


def next_multiple(step: int, period: int) -> int:
    """Returns the first multiple of `period` after `step`."""
    return (step // period + 1) * period

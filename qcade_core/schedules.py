"""Values that follow the one clock, agent steps. They hold no state, so a resume cannot restart them."""


def linear(start: float, end: float, duration: int, step: int) -> float:
    """`start` at step 0, `end` from step `duration` on."""
    return end if step >= duration else start + (end - start) * step / duration


def next_multiple(step: int, period: int) -> int:
    """The first multiple of `period` after `step`."""
    return (step // period + 1) * period

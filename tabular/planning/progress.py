"""Tells how a long solve is going."""

import math
import sys
import time
from collections.abc import Callable

from tabular.planning.goal import Result

QUIET_SECONDS, SECONDS_BETWEEN_LINES = 2.0, 3.0


def to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def reporter(log: Callable[[str], None] | None) -> Callable[[Result], None]:
    """A callback that logs a line every few seconds, and nothing for a quick solve."""
    started = time.monotonic()
    due = started + QUIET_SECONDS

    def report(result: Result) -> None:
        nonlocal due
        if log and (now := time.monotonic()) >= due:
            due = now + SECONDS_BETWEEN_LINES
            bound = f", error at most {result.error_bound:.1e}" if math.isfinite(result.error_bound) else ""
            log(f"Solving: {now - started:.0f} s, {result.method}, iteration {result.iterations:,}{bound}")

    return report

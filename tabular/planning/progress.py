"""Prints the progress of a long solve."""

import math
import sys
import time
from collections.abc import Callable

from tabular.planning.stopping import Result

QUIET_SECONDS, SECONDS_BETWEEN_LINES = 2.0, 3.0


def to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def reporter(log: Callable[[str], None] | None) -> Callable[[Result], None]:
    """Returns a callback that passes a line of progress to `log` every few seconds. A quick solve logs nothing."""
    started = time.monotonic()
    due = started + QUIET_SECONDS

    def report(result: Result) -> None:
        nonlocal due
        now = time.monotonic()
        if log and now >= due:
            due = now + SECONDS_BETWEEN_LINES
            bound = f", error at most {result.error_bound:.1e}" if math.isfinite(result.error_bound) else ""
            log(f"Solving: {now - started:.0f} s, {result.method}, iteration {result.iterations:,}{bound}")

    return report

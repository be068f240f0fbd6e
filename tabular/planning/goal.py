"""What a planning method is asked for, and what it returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tabular.planning.bellman import Estimate

DEFAULT_TOL = 1e-6
MAX_ITERATIONS = 100_000


class Result(NamedTuple):
    """A method's answer, or how far it has come after an iteration."""

    values: np.ndarray  # [S]
    error_bound: float
    rounding: float
    policy: np.ndarray  # [S]
    iterations: int
    method: str
    values_next: np.ndarray | None = None  # [S]: what Q is a backup of, if not of `values`


class Goal(NamedTuple):
    tol: float | None
    max_iterations: int
    callback: Callable[[Result], None] = lambda _: None  # called after each iteration that is not the last

    def tolerance(self, estimate: Estimate | Result) -> float:
        """The default widens where values are so large that float64 cannot resolve it."""
        if self.tol is not None:
            return self.tol
        return max(DEFAULT_TOL, min(100 * estimate.rounding, DEFAULT_TOL * float(abs(estimate.values).max())))

    def is_reached(self, estimate: Estimate | Result) -> bool:
        """Whether the bound is within the tolerance, or as small as rounding lets it be."""
        return estimate.error_bound <= max(self.tolerance(estimate), 1.5 * estimate.rounding)

    def should_stop(self, result: Result) -> bool:
        """A method calls this once an iteration."""
        if self.is_reached(result) or result.iterations >= self.max_iterations:
            return True
        self.callback(result)
        return False

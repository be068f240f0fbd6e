"""Defines the result of a planning method, and the rule that tells a method when to stop."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tabular.planning.bellman import BoundedValues

DEFAULT_TOL = 1e-6
MAX_ITERATIONS = 100_000


class Result(NamedTuple):
    """Holds a planning method's values, error bound and policy, after one iteration or at the end."""

    values: np.ndarray  # [S]
    error_bound: float
    rounding: float
    policy: np.ndarray  # [S]
    iterations: int
    method: str
    values_next: np.ndarray | None = None  # [S]: what Q is a backup of, if not of `values`


class StoppingRule(NamedTuple):
    """Stops a planning method when its error bound is within `tol`, or after `max_iterations`."""

    tol: float | None
    max_iterations: int
    callback: Callable[[Result], None] = lambda _: None  # called after each iteration that is not the last

    def tolerance(self, estimate: BoundedValues | Result) -> float:
        """Returns `tol` if the user gave one, and otherwise 1e-6, or more if float64 cannot resolve that."""
        if self.tol is not None:
            return self.tol
        return max(DEFAULT_TOL, min(100 * estimate.rounding, DEFAULT_TOL * float(abs(estimate.values).max())))

    def is_reached(self, estimate: BoundedValues | Result) -> bool:
        """Returns whether the error bound is within the tolerance, or as small as rounding allows."""
        return estimate.error_bound <= max(self.tolerance(estimate), 1.5 * estimate.rounding)

    def should_stop(self, result: Result) -> bool:
        """Returns whether the method should stop after this iteration. If not, passes `result` to the callback."""
        if self.is_reached(result) or result.iterations >= self.max_iterations:
            return True
        self.callback(result)
        return False

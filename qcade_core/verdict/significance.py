"""Tests whether one set of episodes leads another by more than luck would."""

import math
from collections.abc import Sequence

import numpy as np

CONFIDENCE = 0.99


def clearly_exceeds(values: Sequence[float], others: Sequence[float]) -> bool:
    """Compares two lists whose episodes have the same seeds, in order. Each needs at least two episodes.

    Episodes are compared in pairs, which removes the luck of the seed. A few pairs can show little, so if there are
    more `others` than `values`, a two-sample test on all of them counts too.
    """
    rounding = 1e-9 * abs(float(np.mean(values)))
    leads = [value - other for value, other in zip(values, others, strict=False)]
    if _t_test(float(np.mean(leads)) - rounding, float(np.var(leads, ddof=1)) / len(leads), len(leads) - 1):
        return True
    if len(others) <= len(values):
        return False
    freedom = len(values) + len(others) - 2
    pooled = float(len(values) * np.var(values) + len(others) * np.var(others)) / freedom
    lead = float(np.mean(values) - np.mean(others)) - rounding
    return _t_test(lead, pooled * (1 / len(values) + 1 / len(others)), freedom)


def _t_test(lead: float, variance: float, degrees_of_freedom: int) -> bool:
    from scipy.special import stdtrit  # SciPy takes a while to import

    return bool(lead > stdtrit(degrees_of_freedom, CONFIDENCE) * math.sqrt(variance))

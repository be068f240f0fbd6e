"""Summaries that hold up with few runs, after Agarwal et al. 2021."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 10_000
BAND_POINTS = 200


def iqm(*strata: Sequence[float] | np.ndarray, axis: int = -1) -> np.ndarray:
    """The interquartile mean: of all the scores together, without the lowest and the highest quarter."""
    return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)


def iqm_interval(*strata: Sequence[float]) -> tuple[float, float] | None:
    """The 95% percentile bootstrap interval, with runs redrawn within each stratum (game).

    None if a stratum has one run: its spread is unknown, and the bootstrap would call it zero.
    """
    if min(map(len, strata)) < 2:
        return None
    ordered = [np.sort(scores) for scores in strata]  # so that the order of folders cannot matter
    result = stats.bootstrap(
        ordered, iqm, n_resamples=RESAMPLES, batch=1000, method="percentile", rng=np.random.default_rng(0)
    )
    return float(result.confidence_interval.low), float(result.confidence_interval.high)


class Band(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def band(curves: list[tuple[np.ndarray, np.ndarray]]) -> Band | None:
    """The mean and range of (x, y) curves where all have data, so that no point rests on fewer seeds."""
    curves = [(x, y) for x, y in curves if len(x)]
    if not curves:
        return None
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    if first > last:
        return None
    grid = np.linspace(first, last, BAND_POINTS if last > first else 1)
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    return Band(grid, values.mean(0), values.min(0), values.max(0))

"""Summaries that hold up with few runs, after Agarwal et al. 2021."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 10_000
LEAST_SPARE_RUNS = 4  # beyond one for each game. With fewer, all too often every run has succeeded, or none
MOST_PERMUTED = 12  # runs
BAND_POINTS = 200


def iqm(*strata: Sequence[float] | np.ndarray, axis: int = -1) -> np.ndarray:
    """The interquartile mean: of all the scores together, without the lowest and the highest quarter."""
    return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)


def iqm_interval(*strata: Sequence[float]) -> tuple[float, float] | None:
    """A 95% interval for the IQM, with runs redrawn within each stratum (game). None if there are too few to tell.

    The percentile bootstrap alone covers about 85% at three runs a game, since it takes the spread seen for the
    true one. So its percentiles are moved out as Student's t would have them, and the interval is at least
    Student's on the bootstrap's standard error.
    """
    runs = np.array([len(scores) for scores in strata])
    if runs.min() < 2 or (runs - 1).sum() < LEAST_SPARE_RUNS or not any(map(np.ptp, strata)):
        return None
    ordered = [np.sort(scores) for scores in strata]  # so that the order of folders cannot matter
    result = stats.bootstrap(
        ordered, iqm, n_resamples=RESAMPLES, batch=1000, method="percentile", rng=np.random.default_rng(0)
    )
    # Welch's degrees of freedom. A game counts by its spread between the quartiles, where the IQM is made.
    quartiles = np.quantile(np.concatenate(ordered), [0.25, 0.75])
    spreads = runs * [np.var(np.clip(scores, *quartiles), ddof=1) for scores in ordered]
    shares = spreads / spreads.sum() if spreads.any() else runs / runs.sum()
    freedom = 1 / (shares**2 / (runs - 1)).sum()
    errors = stats.t.ppf(0.975, freedom) * np.sqrt(shares @ (runs / (runs - 1)))  # with Bessel's correction
    centre, margin = iqm(*ordered), errors * result.standard_error
    low, high = np.quantile(result.bootstrap_distribution, stats.norm.cdf([-errors, errors]))
    return float(min(low, centre - margin)), float(max(high, centre + margin))


def probability_of_improvement(scores: Sequence[float], others: Sequence[float]) -> float:
    """That one of `scores` exceeds one of `others`. A tie counts half."""
    return float(np.mean(np.sign(np.subtract.outer(scores, others))) + 1) / 2


def rank_test(scores: Sequence[float], others: Sequence[float]) -> float | None:
    """Mann and Whitney's two-sided p-value: how often seeds alone would set two equal methods so far apart."""
    if min(len(scores), len(others)) < 2:
        return None
    if np.ptp([*scores, *others]) == 0:
        return 1.0
    method = stats.PermutationMethod() if len(scores) + len(others) <= MOST_PERMUTED else "auto"  # exact with ties
    return float(stats.mannwhitneyu(scores, others, method=method).pvalue)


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

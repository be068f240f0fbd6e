"""Computes statistics over seeds that stay reliable with few runs, after Agarwal et al. 2021."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 10_000
# Where a quarter of all seeds fail, five runs in a row succeed one time in four, and no interval can know of it.
FEWEST_RUNS, FEWEST_RUNS_OF_A_GAME = 10, 3
MOST_PERMUTED = 12  # runs
MOST_BAND_POINTS = 1000
BANDS = {
    "range": "lowest to highest seed",
    "std": "± 1 standard deviation",
    "sem": "± 1 standard error",
    "none": "not drawn",
}


def iqm(*strata: Sequence[float] | np.ndarray, axis: int = -1) -> np.ndarray:
    """Returns the interquartile mean: the mean of all the scores without the lowest and the highest quarter."""
    return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)


def iqm_interval(*strata: Sequence[float]) -> tuple[float, float] | None:
    """Returns a 95% interval for the IQM, given one list of scores for each game. Returns None with too few runs."""
    runs = list(map(len, strata))
    if sum(runs) < FEWEST_RUNS or min(runs) < FEWEST_RUNS_OF_A_GAME or not any(map(np.ptp, strata)):
        return None
    return _interval_from_ranks(*strata) if len(strata) == 1 else _interval_by_bootstrap(*strata)


def _interval_from_ranks(scores: Sequence[float]) -> tuple[float, float]:
    """Returns an interval for one environment's IQM, by averaging the 95% bounds of each quantile in the middle half.

    The number of runs below a quantile is binomial, so the bounds hold for scores of any distribution.
    """
    below = stats.binom.ppf(0.025, len(scores), np.linspace(0.25, 0.75, 101)).astype(int)
    ordered, ranks = np.sort(scores), np.maximum(below - 1, 0)
    return float(ordered[ranks].mean()), float(ordered[::-1][ranks].mean())


def _interval_by_bootstrap(*strata: Sequence[float]) -> tuple[float, float]:
    """Returns an interval for the IQM across games, by resampling the runs within each game.

    A plain percentile bootstrap covers only about 85% at three runs a game. So the percentiles are widened by
    Student's t, and the interval is at least as wide as Student's interval on the bootstrap's standard error.
    """
    runs = np.array([len(scores) for scores in strata])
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
    """Returns the share of pairs in which one of `scores` exceeds one of `others`. A tie counts half."""
    return float(np.mean(np.sign(np.subtract.outer(scores, others))) + 1) / 2


def rank_test(scores: Sequence[float], others: Sequence[float]) -> float | None:
    """Returns the two-sided p-value of the Mann–Whitney test, or None if either side has only one run."""
    if min(len(scores), len(others)) < 2:
        return None
    if np.ptp([*scores, *others]) == 0:
        return 1.0
    method = stats.PermutationMethod() if len(scores) + len(others) <= MOST_PERMUTED else "auto"  # exact with ties
    return float(stats.mannwhitneyu(scores, others, method=method).pvalue)


class Band(NamedTuple):
    """The mean of several curves, and the edges of the band around it."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def common_span(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float] | None:
    """Returns the first and the last x that all the (x, y) curves cover, or None if they do not overlap."""
    if not curves:
        return None
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    return (float(first), float(last)) if first <= last else None


def band(curves: Sequence[tuple[np.ndarray, np.ndarray]], spread: str = "range") -> Band | None:
    """Returns the mean and spread of (x, y) curves where all have data, so that no point rests on fewer seeds."""
    span = common_span(curves)
    if span is None:
        return None
    grid = np.unique(np.concatenate([x for x, _ in curves]).clip(*span))
    if len(grid) > MOST_BAND_POINTS:
        grid = np.linspace(*span, MOST_BAND_POINTS)
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    mean = values.mean(0)
    if spread == "none":
        return Band(grid, mean, mean, mean)
    if spread == "range" or len(curves) == 1:
        return Band(grid, mean, values.min(0), values.max(0))
    margin = values.std(0, ddof=1) if spread == "std" else stats.sem(values)
    return Band(grid, mean, mean - margin, mean + margin)

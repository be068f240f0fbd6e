"""The report's statistics, against worked values, SciPy and exhaustive enumeration."""

import itertools

import numpy as np
import pytest
from scipy import stats

from qcade.report import published
from qcade.report.statistics import band, iqm, iqm_interval
from qcade.runs.environments import find_game


def middle_half(scores):
    ordered, quarter = sorted(scores), len(scores) // 4
    return np.mean(ordered[quarter : len(scores) - quarter])


def test_iqm_drops_the_outer_quarters():
    assert iqm([1000, 1, 2, 3, 4, -1000, 50, 0]) == 2.5
    assert iqm([1, 2, 6]) == 3


def test_iqm_pools_games_as_rliable_does():
    runs_by_games = np.random.default_rng(0).lognormal(size=(5, 7))
    assert iqm(*runs_by_games.T) == pytest.approx(stats.trim_mean(runs_by_games, 0.25, axis=None))


def test_interval_matches_the_exact_stratified_bootstrap():
    games = [[0.1, 0.35, 0.9], [0.2, 0.5, 1.3, 2.9]]
    redraws = itertools.product(*(itertools.product(game, repeat=len(game)) for game in games))
    exact = [middle_half(first + second) for first, second in redraws]
    low, high = iqm_interval(*games)
    assert np.percentile(exact, 2) <= low + 1e-12 and low - 1e-12 <= np.percentile(exact, 3)
    assert np.percentile(exact, 97) <= high + 1e-12 and high - 1e-12 <= np.percentile(exact, 98)


def test_differences_between_games_are_not_uncertainty():
    assert iqm_interval([0, 0, 0], [10, 10, 10]) == (5, 5)


def test_one_run_has_no_interval():
    assert iqm_interval([3.0]) is None
    assert iqm_interval([1, 2, 3], [4]) is None


def test_interval_ignores_the_order_of_runs():
    scores = np.random.default_rng(1).normal(size=12)
    assert iqm_interval(scores) == iqm_interval(scores[::-1])


def test_band_spans_only_what_every_curve_covers():
    pooled = band([(np.array([0, 10]), np.array([0, 10])), (np.array([2, 20]), np.array([4, 4]))])
    assert (pooled.x[0], pooled.x[-1]) == (2, 10)
    assert (pooled.low[0], pooled.mean[0], pooled.high[0]) == (2, 3, 4)
    assert (pooled.low[-1], pooled.mean[-1], pooled.high[-1]) == (4, 7, 10)
    assert band([(np.array([1]), np.array([0])), (np.array([2]), np.array([0]))]) is None


def test_human_scale():
    assert published.human_normalised("Pong", -20.7) == 0
    assert published.human_normalised("Pong", 14.6) == 1
    assert published.human_normalised("Adventure", 1) is None


def test_atari5_estimate():
    games = published.suites()["atari5"]
    assert published.atari5_estimate(dict.fromkeys(games, 0.99)) == pytest.approx((100**0.9653 - 1) / 100)
    assert published.atari5_estimate(dict.fromkeys(games, -0.5)) == 0
    assert published.atari5_estimate(dict.fromkeys(games[1:], 1)) is None


def test_suites_spell_games_as_runs_do():
    suites = published.suites()
    assert {name: len({*games}) for name, games in suites.items()} == {
        "atari5": 5,
        "atari7": 7,
        "atari57": 57,
    }
    assert all(find_game(game).title == game for games in suites.values() for game in games)

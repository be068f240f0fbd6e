"""The report's statistics, against worked values, SciPy and simulation."""

import numpy as np
import pytest
from scipy import stats

from qcade.reports import published, statistics
from qcade.reports.statistics import band, iqm, iqm_interval, probability_of_improvement, rank_test
from qcade.runs.environments import find_game


def test_iqm_drops_the_outer_quarters():
    assert iqm([1000, 1, 2, 3, 4, -1000, 50, 0]) == 2.5
    assert iqm([1, 2, 6]) == 3


def test_iqm_pools_games_as_rliable_does():
    runs_by_games = np.random.default_rng(0).lognormal(size=(5, 7))
    assert iqm(*runs_by_games.T) == pytest.approx(stats.trim_mean(runs_by_games, 0.25, axis=None))


POPULATIONS = {
    "normal": lambda random, size: random.normal(size=size),
    "skewed": lambda random, size: random.lognormal(size=size),
    "half solve it": lambda random, size: (random.random(size) < 0.5) + random.normal(0, 0.05, size),
    "70% solve it": lambda random, size: (random.random(size) < 0.7) + random.normal(0, 0.05, size),
}


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize(("games", "runs", "trials", "least"), [(1, 10, 500, 0.93), (5, 3, 100, 0.9)])
def test_the_interval_covers_the_truth_about_95_times_in_100(monkeypatch, population, games, runs, trials, least):
    monkeypatch.setattr(statistics, "RESAMPLES", 200)
    random, levels = np.random.default_rng(0), np.arange(games)[:, None]
    truth = iqm(*POPULATIONS[population](random, (games, 50_000)) + levels)
    intervals = [iqm_interval(*POPULATIONS[population](random, (games, runs)) + levels) for _ in range(trials)]
    assert np.mean([low <= truth <= high for low, high in intervals]) >= least
    assert np.mean([high - low for low, high in intervals]) < 4


def test_differences_between_games_are_not_uncertainty():
    spread = np.linspace(0, 0.02, 5)
    assert iqm_interval(spread, 10 + spread) == pytest.approx((5.01, 5.01), abs=0.05)


def test_too_few_runs_have_no_interval():
    for strata in ([[3.0]], [range(5)], [range(9)], [range(9), [4, 5]], [range(3), range(3)], [[500] * 10]):
        assert iqm_interval(*strata) is None


def test_probability_of_improvement_is_mann_and_whitneys():
    one, other = np.random.default_rng(0).integers(4, size=(2, 7))
    assert probability_of_improvement(one, other) == pytest.approx(stats.mannwhitneyu(one, other).statistic / 49)
    assert rank_test([1, 1, 1], [0, 0, 0]) == pytest.approx(2 / 20)
    assert (rank_test([1] * 9, [1] * 9), rank_test([1], [0, 0])) == (1, None)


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
        "atari49": 49,
        "atari57": 57,
    }
    assert all(find_game(game).title == game for games in suites.values() for game in games)

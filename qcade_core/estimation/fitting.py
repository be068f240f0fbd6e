"""Chooses the features for fitted Q evaluation on one log, and runs the fits."""

import functools
import math

import numpy as np
from scipy.special import stdtrit

from qcade_core.data.dataset import Dataset
from qcade_core.estimation.basis import MOST_INPUTS, SmoothBasis, one_hot
from qcade_core.estimation.fitted_evaluation import Fit, Steps, fit_values

FEWEST_EPISODES = 20  # with fewer, the log is cut into STRETCHES equal parts, which are treated as episodes
STRETCHES = 50
CLEAR_DIFFERENCE = 3  # standard errors
SMALLEST_SMOOTH_ERROR = 1e-3  # as a share of the score; it allows for the bias of the ridge penalty


class Fitter:
    """Fits the values of policies on a log. With `uses_time`, a step's number in its episode is a feature too.

    Scores cover `horizon` steps, and expected rewards are worked out for at least `reward_steps`. `states_repeat`
    says that each state occurs often enough to have a feature of its own.
    """

    def __init__(self, log: Dataset, horizon: int, reward_steps: int, states_repeat: bool, uses_time: bool) -> None:
        self.log, self.states_repeat, self.uses_time = log, states_repeat, uses_time
        self._horizon, self._reward_steps = horizon, reward_steps

    def fit_table(self, actions: np.ndarray, agrees: np.ndarray) -> Fit:
        """Fits a policy that takes `actions` [R], with a feature for each state, on the rows that `agrees` marks."""
        features = one_hot(self.log.state_numbers, actions, self.log.times * self.uses_time)
        return fit_values(features, self._steps(agrees), self.log.first_rows, self._horizon, self._reward_steps)

    def fit_smooth(
        self, actions: np.ndarray, agrees: np.ndarray, values: np.ndarray | None = None, coarse: bool = False
    ) -> Fit:
        """Fits a policy as `fit_table` does, but on the features of `SmoothBasis`, which generalise across states."""
        steps = self._steps(agrees)
        features = self._basis.features(actions, values, len(steps.rows), coarse)
        return fit_values(features, steps, self.log.first_rows, self._horizon, self._reward_steps)

    @functools.cached_property
    def baseline(self) -> Fit:
        """The fit of the log's own score, from the mean reward at each step if the log has enough episodes."""
        log = self.log
        if len(log.first_rows) < FEWEST_EPISODES:
            return self._fit_logged_policy()
        return fit_values(one_hot(log.times), self._steps(), log.first_rows, self._horizon)

    def reproduces_the_log(self) -> bool:
        """Evaluates the policy that made the log, and returns whether that predicts the log's mean reward at each step.

        If it does not, rewards or endings depend on the step's number, and the fit needs `uses_time`.
        """
        log, horizon, episodes = self.log, self._horizon, len(self.log.first_rows)
        if horizon == 1:
            return True
        fitted, earned = self._fit_logged_policy(), self.baseline
        by_chance = CLEAR_DIFFERENCE * self.standard_error(fitted.influence - earned.influence)
        harmless = max(self.standard_error(earned.influence) / 2, SMALLEST_SMOOTH_ERROR * abs(earned.score))
        # The sums may agree while the steps do not, as when a result is paid at the end.
        mean, square = (np.bincount(log.times, each, horizon) / episodes for each in (log.rewards, log.rewards**2))
        errors = np.sqrt(np.maximum(square - mean**2, 0) / episodes)[:horizon]
        gaps = abs(fitted.rewards[:horizon] - earned.rewards) - CLEAR_DIFFERENCE * errors
        return abs(fitted.score - earned.score) <= max(by_chance, harmless) and gaps.clip(0).sum() <= 2 * harmless

    def standard_error(self, influence: np.ndarray) -> float:
        """Returns the standard error of a score, given each row's `influence` [R] on that score."""
        return math.sqrt(self._squares(influence).sum())

    def t_quantile(self, influence: np.ndarray) -> float:
        """Returns how many standard errors a 95% interval spans on each side: more if a few episodes dominate."""
        squares = self._squares(influence)
        freedom = np.clip(2 * squares.sum() ** 2 / max(squares @ squares, 1e-300), 2, max(len(squares) - 1, 2))
        return float(stdtrit(freedom, 0.975))

    def _squares(self, influence: np.ndarray) -> np.ndarray:
        """Returns the square of each episode's total influence. Episodes are independent, and rows are not."""
        groups = self.log.episodes
        if len(self.log.first_rows) < FEWEST_EPISODES:
            groups = np.arange(len(groups)) * STRETCHES // len(groups)
        return np.square(np.bincount(groups, influence).clip(-1e50, 1e50))

    def _steps(self, agrees: np.ndarray | bool = True) -> Steps:
        log, rows = self.log, np.flatnonzero(self.log.is_transition & agrees)
        is_out_of_time = self.uses_time & (log.times[rows] + 1 >= log.lengths.max())  # no step shows a later time
        return Steps(rows, log.rewards[rows], ~log.terminated[rows] & ~is_out_of_time)

    def _fit_logged_policy(self) -> Fit:
        fit = self.fit_table if self.states_repeat else self.fit_smooth
        return fit(np.zeros_like(self.log.actions), np.ones(len(self.log.actions), bool))

    @functools.cached_property
    def _basis(self) -> SmoothBasis:
        log, spaces = self.log, self.log.spaces
        numbers = log.observations(np.arange(len(log.actions))).reshape(len(log.actions), -1)
        if spaces.observation.images or numbers.shape[1] > 10 * MOST_INPUTS:
            numbers = np.stack([patch.mean(1) for patch in np.array_split(numbers, MOST_INPUTS // 3, axis=1)], 1)
        is_category = [bool(column.categories) for column in spaces.observation.columns] * spaces.observation.frames
        if spaces.observation.kind != "vector" or len(is_category) != numbers.shape[1]:
            is_category = [False] * numbers.shape[1]
        if self.uses_time:
            numbers, is_category = np.column_stack([log.times, numbers]), [False, *is_category]
        return SmoothBasis(numbers.astype(np.float32), np.array(is_category))

"""Judges policies on a log: each one's score with a 95% interval, beside what the log itself earned."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from qcade_core.data.dataset import Dataset
from qcade_core.data.outcomes import shows_the_clock, with_fixed_length_as_limit, with_outcomes
from qcade_core.estimation.basis import MOST_INPUTS, SmoothBasis, one_hot
from qcade_core.estimation.estimate import Estimate, Verdict
from qcade_core.estimation.fitted_evaluation import Fit, Steps, evaluate

MOST_ROWS, MOST_IMAGE_ROWS = 100_000, 20_000
LONGEST_HORIZON = 2_000
NEGLIGIBLE_DISCOUNT = 0.001
ROWS_AT_A_TIME, IMAGES_AT_A_TIME = 32_768, 512
FEWEST_EPISODES = 20  # with fewer, stretches of steps stand in for episodes
STRETCHES = 50
VISITS_FOR_A_TABLE = 20  # where states repeat so often on average, each gets a value of its own
UNFAMILIAR_IN_A_TABLE = 0.002  # with more, like states must fill the gaps
TRUSTED_UNFAMILIAR, TRUSTED_ERROR, TRUSTED_STEPS = 0.05, 0.1, 20
CLEAR_DIFFERENCE = 3  # standard errors
TRUSTED_EXTRAPOLATION = 0.3
SMALLEST_ERROR, SMALLEST_SMOOTH_ERROR = 1e-9, 1e-3  # of the score: for rounding, and for the ridge
GAPS = "Its steps are not in whole episodes. Put them in order, or name the episode and time columns."
HIDDEN_CLOCK = (
    "Rewards or endings seem to depend on the step's number, which the policy cannot see. If a column counts the "
    "steps, list it with the other inputs in --features."
)
TOO_FEW_STEPS = "Too few of its steps are ones that the policy would take. Log more of them."


class Choices(NamedTuple):
    """What a policy does in some rows of a log."""

    actions: np.ndarray  # [B], counted from 0
    values: np.ndarray | None = None  # [B], its own values of those states, if it has any


Chooser = Callable[[Dataset, np.ndarray], Choices]
"""(log, rows) → the choices there. A policy that was learned from the log must not have seen those rows' episodes."""


class Judged(NamedTuple):
    fit: Fit
    agreement: float
    is_table: bool  # each state has a value of its own
    misfit: float  # how far the score depends on the features, beyond chance, or lies beyond what is possible


class Evaluator:
    def __init__(self, log: Dataset, gamma: float, limit: int | None, rows: np.ndarray | None = None) -> None:
        """`limit` is --max-episode-steps. `rows` [R] marks the part of the log to judge on; by default, all of it."""
        longest, was_cut = int(log.lengths.max()), log.terminated.sum() < len(log.first_rows) - 1
        self.horizon = min(limit or longest, longest if was_cut else LONGEST_HORIZON, LONGEST_HORIZON)
        self._gamma, self._whole = gamma, log
        sample = _sample(log if rows is None else log.select(rows))
        self._has_clock, self._log = False, with_outcomes(with_fixed_length_as_limit(sample))
        if len(sample.first_rows) >= FEWEST_EPISODES and not log.has_gaps and not self._reproduces_the_log():
            self._has_clock, self._log = True, with_outcomes(sample)
            for name in ("_basis", "_groups", "_baseline"):
                vars(self).pop(name, None)

    @property
    def advice(self) -> list[str]:
        """For whoever learned from this log."""
        return [HIDDEN_CLOCK] if self._has_clock and not shows_the_clock(self._whole) else []

    def judge(self, choose: Chooser) -> Judged:
        log = self._log
        rows = np.arange(len(log.actions))
        at_a_time = IMAGES_AT_A_TIME if log.spaces.images else ROWS_AT_A_TIME
        parts = [choose(log, some) for some in np.array_split(rows, math.ceil(len(rows) / at_a_time))]
        actions = np.concatenate([part.actions for part in parts])
        values = None if parts[0].values is None else np.concatenate([part.values for part in parts])
        agrees = actions == log.actions
        agreement = float(agrees[log.has_action].mean())
        if self._states_repeat:
            fit = self._fit_table(actions, agrees)
            if fit.unfamiliar <= UNFAMILIAR_IN_A_TABLE or self._states_are_names:
                return Judged(fit, agreement, True, 0)
        fit = self._fit_smooth(Choices(actions, values), agrees)
        return Judged(fit, agreement, False, self._misfit(fit, actions, agrees))

    def is_clearly_better(self, one: Judged, other: Judged) -> bool:
        """By more than chance, once each one's unfamiliar choices are counted at their worst, and also under γ."""
        gain = one.fit.score + one.fit.unknown[0] - other.fit.score - other.fit.unknown[0]
        is_clear = gain > 2 * self._spread(one.fit.influence - other.fit.influence)[0]
        return is_clear and self._discounted(one.fit) > self._discounted(other.fit)

    def can_judge(self, judged: Judged) -> bool:
        """Whether the log shows what this policy leads to. Repeated states show that even in shuffled steps."""
        if self._states_repeat:
            return judged.fit.unfamiliar <= TRUSTED_UNFAMILIAR
        return not self._doubts(judged) and not self._whole.has_gaps

    def estimate(self, judged: Judged, doubts: tuple[str, ...] = ()) -> Estimate:
        """`doubts` are any that the caller has already."""
        fit, typical, (least, most) = judged.fit, self._typical(judged.fit), self._possible_scores
        error, quantile = self._spread(fit.influence)
        error = max(error, typical * (SMALLEST_ERROR if judged.is_table else SMALLEST_SMOOTH_ERROR))
        margin = quantile * error + judged.misfit
        low, high = fit.score - margin + fit.unknown[0], fit.score + margin + fit.unknown[1]
        if self._whole.has_gaps or judged.misfit > TRUSTED_ERROR * typical:
            low, high = least, most
        elif fit.unfamiliar > TRUSTED_UNFAMILIAR:
            chance = fit.unfamiliar_chance
            low, high = low + chance * min(least - low, 0), high + chance * max(most - high, 0)
        logged = _score_of(self._whole, self.horizon)
        verdict = self._verdict(fit, low > logged, high < logged)
        doubts += (GAPS,) if self._whole.has_gaps else self._doubts(judged)
        if not doubts and verdict == "no difference shown" and (high - low) / 4 > TRUSTED_ERROR * typical:
            doubts = (TOO_FEW_STEPS,)
        score, low, high = (float(np.clip(number, least, most)) for number in (fit.score, low, high))
        return Estimate(
            score,
            low,
            high,
            min(error, most - least),
            self._discounted(fit),
            self.horizon,
            logged,
            "cannot tell" if doubts else verdict,
            judged.agreement,
            fit.unfamiliar,
            doubts,
        )

    def _typical(self, fit: Fit) -> float:
        """The size of a score, beside which an error is large or small."""
        return max(abs(float(np.clip(fit.score, *self._possible_scores))), abs(self._whole.scores(self.horizon)).mean())

    @property
    def _possible_scores(self) -> tuple[float, float]:
        rewards = self._whole.rewards
        return self.horizon * float(rewards.min(initial=0)), self.horizon * float(rewards.max(initial=0))

    def _misfit(self, fit: Fit, actions: np.ndarray, agrees: np.ndarray) -> float:
        least, most = self._possible_scores
        if fit.extrapolation > TRUSTED_EXTRAPOLATION:
            return most - least
        coarse = self._fit_smooth(Choices(actions), agrees, coarse=True)
        by_chance = self._spread(fit.influence - coarse.influence)[0]
        return max(abs(fit.score - coarse.score) - by_chance, 2 * (least - fit.score), 2 * (fit.score - most), 0)

    def _verdict(self, fit: Fit, is_above: bool, is_below: bool) -> Verdict:
        """Luck in the log's episodes moves both scores alike, so it is their difference that must be clear."""
        gain = fit.score - self._baseline.score
        margin = CLEAR_DIFFERENCE * self._spread(fit.influence - self._baseline.influence)[0]
        if is_above and gain + fit.unknown[0] > margin:
            return "better"
        return "worse" if is_below and gain + fit.unknown[1] < -margin else "no difference shown"

    def _doubts(self, judged: Judged) -> tuple[str, ...]:
        fit = judged.fit
        if fit.unfamiliar > TRUSTED_UNFAMILIAR:
            return (f"It has hardly tried {fit.unfamiliar:.0%} of the policy's choices. Log more varied actions.",)
        if judged.misfit > TRUSTED_ERROR * self._typical(fit):
            return ("The score depends on how it is fitted. Log some episodes of this policy, or of one like it.",)
        return (TOO_FEW_STEPS,) if fit.effective_steps < TRUSTED_STEPS else ()

    def _discounted(self, fit: Fit) -> float:
        rewards = fit.rewards[: self._steps_to_discount]
        return float(rewards @ self._gamma ** np.arange(len(rewards)))

    @property
    def _steps_to_discount(self) -> int:
        if self._gamma == 1 or self._whole.terminated.sum() == len(self._whole.first_rows):
            return self.horizon
        return min(math.ceil(math.log(NEGLIGIBLE_DISCOUNT, max(self._gamma, 1e-9))), LONGEST_HORIZON)

    def _fit_table(self, actions: np.ndarray, agrees: np.ndarray) -> Fit:
        features = one_hot(self._log.keys, actions, self._log.times * self._has_clock)
        return evaluate(features, self._steps(agrees), self._log.first_rows, self.horizon, self._steps_to_discount)

    def _fit_smooth(self, choices: Choices, agrees: np.ndarray, coarse: bool = False) -> Fit:
        steps = self._steps(agrees)
        features = self._basis.features(choices.actions, choices.values, len(steps.rows), coarse)
        return evaluate(features, steps, self._log.first_rows, self.horizon, self._steps_to_discount)

    def _steps(self, agrees: np.ndarray | bool = True) -> Steps:
        log, rows = self._log, np.flatnonzero(self._log.is_transition & agrees)
        is_out_of_time = self._has_clock & (log.times[rows] + 1 >= log.lengths.max())  # no step shows a later time
        return Steps(rows, log.rewards[rows], ~log.terminated[rows] & ~is_out_of_time)

    def _fit_the_log(self) -> Fit:
        """Judges the log's own decisions as a policy's would be judged."""
        same, agrees = np.zeros_like(self._log.actions), np.ones(len(self._log.actions), bool)
        return self._fit_table(same, agrees) if self._states_repeat else self._fit_smooth(Choices(same), agrees)

    @functools.cached_property
    def _baseline(self) -> Fit:
        """The log's own score, from the mean reward at each step of its episodes, where it has enough of them."""
        log = self._log
        if len(log.first_rows) < FEWEST_EPISODES:
            return self._fit_the_log()
        return evaluate(one_hot(log.times), self._steps(), log.first_rows, self.horizon)

    def _reproduces_the_log(self) -> bool:
        """Where it does not, rewards or endings depend on the time, which the fit must then be told."""
        if self.horizon == 1:
            return True
        fitted, earned = self._fit_the_log(), self._baseline
        by_chance = CLEAR_DIFFERENCE * self._spread(fitted.influence - earned.influence)[0]
        harmless = max(self._spread(earned.influence)[0] / 2, SMALLEST_SMOOTH_ERROR * abs(earned.score))
        # The sums may agree while the steps do not, as when a result is paid at the end.
        log, episodes = self._log, len(self._log.first_rows)
        mean, square = (np.bincount(log.times, each, self.horizon) / episodes for each in (log.rewards, log.rewards**2))
        errors = np.sqrt(np.maximum(square - mean**2, 0) / episodes)[: self.horizon]
        gaps = abs(fitted.rewards[: self.horizon] - earned.rewards) - CLEAR_DIFFERENCE * errors
        return abs(fitted.score - earned.score) <= max(by_chance, harmless) and gaps.clip(0).sum() <= 2 * harmless

    @property
    def _states_are_names(self) -> bool:
        """Then no state says anything of another."""
        return self._log.spaces.kind == "discrete" and len(self._log.spaces.sizes) == 1

    @functools.cached_property
    def _states_repeat(self) -> bool:
        return self._states_are_names or observations_repeat(self._log)

    @functools.cached_property
    def _basis(self) -> SmoothBasis:
        log, spaces = self._log, self._log.spaces
        numbers = log.observations(np.arange(len(log.actions))).reshape(len(log.actions), -1)
        if spaces.images or numbers.shape[1] > 10 * MOST_INPUTS:
            numbers = np.stack([patch.mean(1) for patch in np.array_split(numbers, MOST_INPUTS // 3, axis=1)], 1)
        is_category = [bool(column.categories) for column in spaces.columns] * spaces.frames
        if spaces.kind != "vector" or len(is_category) != numbers.shape[1]:
            is_category = [False] * numbers.shape[1]
        if self._has_clock:
            numbers, is_category = np.column_stack([log.times, numbers]), [False, *is_category]
        return SmoothBasis(numbers.astype(np.float32), np.array(is_category))

    @functools.cached_property
    def _groups(self) -> np.ndarray:
        """[R]: the parts of the log that are independent of each other."""
        log = self._log
        if len(log.first_rows) >= FEWEST_EPISODES:
            return log.episodes
        return np.arange(len(log.actions)) * STRETCHES // len(log.actions)

    def _spread(self, influence: np.ndarray) -> tuple[float, float]:
        """The standard error, and how many of them make a 95% interval: more, where a few episodes carry it."""
        squares = np.square(np.bincount(self._groups, influence).clip(-1e50, 1e50))
        freedom = np.clip(2 * squares.sum() ** 2 / max(squares @ squares, 1e-300), 2, max(len(squares) - 1, 2))
        return math.sqrt(squares.sum()), float(stdtrit(freedom, 0.975))


def observations_repeat(log: Dataset) -> bool:
    """Often enough for each to have a value of its own."""
    return len(np.unique(log.keys)) * VISITS_FOR_A_TABLE <= len(log.keys)


def _sample(log: Dataset) -> Dataset:
    """Whole episodes, drawn at random, where the log is larger than a fit needs."""
    most = MOST_IMAGE_ROWS if log.spaces.images else MOST_ROWS
    if len(log.actions) <= most:
        return log
    order = np.random.default_rng(0).permutation(len(log.first_rows))
    sizes, before = np.bincount(log.episodes)[order], np.empty(len(order), int)
    before[order] = np.cumsum(sizes) - sizes
    return log.select((before[log.episodes] < most) & (log.times < most))


def _score_of(log: Dataset, horizon: int) -> float:
    """The log's mean score. An episode that was cut off early is taken to go on as the others did (Kaplan–Meier)."""
    rows = log.has_action & (log.times < horizon)
    going, paid, ended = (
        np.bincount(log.times[rows], each) for each in (None, log.rewards[rows], log.terminated[rows])
    )
    surviving = np.cumprod(np.append(1, 1 - ended / going))[:-1]
    return float(surviving @ (paid / going))

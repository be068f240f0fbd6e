"""Estimates a policy's score from a log, with a 95% interval, and compares it with what the log itself earned."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qcade_core.data.dataset import Dataset
from qcade_core.data.outcomes import observes_time, with_fixed_length_as_limit, with_outcomes
from qcade_core.estimation.estimate import Estimate, Verdict
from qcade_core.estimation.fitted_evaluation import Fit
from qcade_core.estimation.fitting import CLEAR_DIFFERENCE, FEWEST_EPISODES, SMALLEST_SMOOTH_ERROR, Fitter

MOST_ROWS, MOST_IMAGE_ROWS = 100_000, 20_000
LONGEST_HORIZON = 2_000
NEGLIGIBLE_DISCOUNT = 0.001
ROWS_AT_A_TIME, IMAGES_AT_A_TIME = 32_768, 512
VISITS_FOR_A_TABLE = 20  # if states repeat this often on average, each gets a value of its own
UNFAMILIAR_IN_A_TABLE = 0.002  # with a larger share of unfamiliar choices, similar states must fill the gaps
SMALLEST_TABLE_ERROR = 1e-9  # as a share of the score; it allows for rounding
# An estimate is trusted only within these limits.
TRUSTED_UNFAMILIAR, TRUSTED_ERROR, TRUSTED_EXTRAPOLATION, TRUSTED_STEPS = 0.05, 0.1, 0.3, 20
GAPS = "The log's steps are not in whole episodes. Put them in order, or name the episode and time columns."
HIDDEN_TIME = (
    "Rewards or endings seem to depend on the step's number, which the policy cannot see. If a column counts the "
    "steps, list it with the other inputs in --features."
)
TOO_FEW_STEPS = "The log seldom takes the policy's action. Log more steps."


class PolicyOutput(NamedTuple):
    """Holds the actions that a policy takes in some rows of a log, and its values of those states."""

    actions: np.ndarray  # [B], counted from 0
    values: np.ndarray | None = None  # [B], or None for a rule that has no values


# Takes a log and some of its row numbers. A policy that learned from the log must not have seen those rows' episodes.
Chooser = Callable[[Dataset, np.ndarray], PolicyOutput]


class Judged(NamedTuple):
    """Holds the result of fitted Q evaluation for one policy, from which `Evaluator.estimate` makes an interval."""

    fit: Fit
    agreement: float  # the share of the log's steps in which the policy takes the logged action
    is_table: bool  # each state had a feature of its own
    model_error: float = 0  # how far the score changes with fewer features, beyond chance, or exceeds what is possible
    is_unstable: bool = False  # the fit extrapolates, or its model error is too large to trust


class Evaluator:
    """Estimates the scores of policies from one log. Call `judge` on a policy, and `estimate` on the result.

    `limit` is --max-episode-steps. The mask `rows` [R] marks the part of the log to use, which by default is all.
    """

    def __init__(self, log: Dataset, gamma: float, limit: int | None, rows: np.ndarray | None = None) -> None:
        longest, was_cut = int(log.lengths.max()), log.terminated.sum() < len(log.first_rows) - 1
        self.horizon = min(limit or longest, longest if was_cut else LONGEST_HORIZON, LONGEST_HORIZON)
        self._gamma, self._whole = gamma, log
        self._discounted_steps = self.horizon
        if gamma < 1 and log.terminated.sum() != len(log.first_rows):
            self._discounted_steps = min(math.ceil(math.log(NEGLIGIBLE_DISCOUNT, max(gamma, 1e-9))), LONGEST_HORIZON)
        # A state that is a single name or number says nothing about any other state.
        self._states_are_names = log.spaces.observation.kind == "discrete" and len(log.spaces.observation.sizes) == 1

        sample = _sample(log if rows is None else log.select(rows))
        timeless = with_outcomes(with_fixed_length_as_limit(sample))
        settings = self.horizon, self._discounted_steps, self._states_are_names or observations_repeat(timeless)
        self._fitter = Fitter(timeless, *settings, uses_time=False)
        if len(sample.first_rows) >= FEWEST_EPISODES and not log.has_gaps and not self._fitter.reproduces_the_log():
            self._fitter = Fitter(with_outcomes(sample), *settings, uses_time=True)

    @property
    def advice(self) -> list[str]:
        """Sentences to print for a user who has trained on this log, if its inputs seem to lack the time."""
        return [HIDDEN_TIME] if self._fitter.uses_time and not observes_time(self._whole) else []

    def judge(self, choose: Chooser) -> Judged:
        """Asks a policy for its action in every row of the log, and runs fitted Q evaluation on those actions."""
        fitter, log = self._fitter, self._fitter.log
        rows = np.arange(len(log.actions))
        at_a_time = IMAGES_AT_A_TIME if log.spaces.observation.images else ROWS_AT_A_TIME
        parts = [choose(log, some) for some in np.array_split(rows, math.ceil(len(rows) / at_a_time))]
        actions = np.concatenate([part.actions for part in parts])
        values = None if parts[0].values is None else np.concatenate([part.values for part in parts])
        agrees = actions == log.actions
        agreement = float(agrees[log.has_action].mean())
        if fitter.states_repeat:
            fit = fitter.fit_table(actions, agrees)
            if fit.unfamiliar <= UNFAMILIAR_IN_A_TABLE or self._states_are_names:
                return Judged(fit, agreement, is_table=True)

        fit, (least, most) = fitter.fit_smooth(actions, agrees, values), self._possible_scores
        if fit.extrapolation > TRUSTED_EXTRAPOLATION:
            return Judged(fit, agreement, is_table=False, is_unstable=most > least)
        coarse = fitter.fit_smooth(actions, agrees, coarse=True)
        by_chance = fitter.standard_error(fit.influence - coarse.influence)
        error = max(abs(fit.score - coarse.score) - by_chance, 2 * (least - fit.score), 2 * (fit.score - most), 0)
        return Judged(fit, agreement, False, error, is_unstable=error > TRUSTED_ERROR * self._typical(fit))

    def is_clearly_better(self, one: Judged, other: Judged) -> bool:
        """Returns whether the policy `one` outscores `other` by more than chance, and has the higher discounted value.

        Each policy's unfamiliar choices are counted at their worst.
        """
        gain = one.fit.score + one.fit.unknown[0] - other.fit.score - other.fit.unknown[0]
        is_clear = gain > 2 * self._fitter.standard_error(one.fit.influence - other.fit.influence)
        return is_clear and self._discounted(one.fit) > self._discounted(other.fit)

    def can_judge(self, judged: Judged) -> bool:
        """Returns whether the log has enough evidence on this policy to compare it with another."""
        if self._fitter.states_repeat:  # repeated states show what an action leads to, even in shuffled steps
            return judged.fit.unfamiliar <= TRUSTED_UNFAMILIAR
        return not self._doubts(judged) and not self._whole.has_gaps

    def estimate(self, judged: Judged, doubts: tuple[str, ...] = ()) -> Estimate:
        """Returns a judged policy's score, interval and verdict. `doubts` are the caller's reasons not to trust it."""
        fit, typical, (least, most) = judged.fit, self._typical(judged.fit), self._possible_scores
        smallest_error = typical * (SMALLEST_TABLE_ERROR if judged.is_table else SMALLEST_SMOOTH_ERROR)
        error = max(self._fitter.standard_error(fit.influence), smallest_error)
        margin = self._fitter.t_quantile(fit.influence) * error + judged.model_error
        low, high = fit.score - margin + fit.unknown[0], fit.score + margin + fit.unknown[1]
        if self._whole.has_gaps or judged.is_unstable:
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
        """Returns the typical size of a score, against which an error counts as large or small."""
        return max(abs(float(np.clip(fit.score, *self._possible_scores))), abs(self._whole.scores(self.horizon)).mean())

    @property
    def _possible_scores(self) -> tuple[float, float]:
        rewards = self._whole.rewards
        return self.horizon * float(rewards.min(initial=0)), self.horizon * float(rewards.max(initial=0))

    def _verdict(self, fit: Fit, is_above: bool, is_below: bool) -> Verdict:
        """Returns whether the policy is better than the log, worse, or not shown to differ.

        The test is on the difference of the two scores, because luck in the log's episodes moves both alike.
        """
        gain = fit.score - self._fitter.baseline.score
        margin = CLEAR_DIFFERENCE * self._fitter.standard_error(fit.influence - self._fitter.baseline.influence)
        if is_above and gain + fit.unknown[0] > margin:
            return "better"
        return "worse" if is_below and gain + fit.unknown[1] < -margin else "no difference shown"

    def _doubts(self, judged: Judged) -> tuple[str, ...]:
        fit = judged.fit
        if fit.unfamiliar > TRUSTED_UNFAMILIAR:
            return (f"The log has hardly tried {fit.unfamiliar:.0%} of the policy's choices. Log more varied actions.",)
        if judged.is_unstable:
            return ("The score depends on how it is fitted. Log some episodes of this policy, or of one like it.",)
        return (TOO_FEW_STEPS,) if fit.effective_steps < TRUSTED_STEPS else ()

    def _discounted(self, fit: Fit) -> float:
        rewards = fit.rewards[: self._discounted_steps]
        return float(rewards @ self._gamma ** np.arange(len(rewards)))


def observations_repeat(log: Dataset) -> bool:
    """Returns whether the log's observations repeat often enough for each to be given a value of its own."""
    return bool((log.state_numbers.max() + 1) * VISITS_FOR_A_TABLE <= len(log.actions))


def _sample(log: Dataset) -> Dataset:
    """Returns a random sample of whole episodes if the log is larger than a fit needs, and otherwise the log."""
    most = MOST_IMAGE_ROWS if log.spaces.observation.images else MOST_ROWS
    if len(log.actions) <= most:
        return log
    order = np.random.default_rng(0).permutation(len(log.first_rows))
    sizes, before = np.bincount(log.episodes)[order], np.empty(len(order), int)
    before[order] = np.cumsum(sizes) - sizes
    return log.select((before[log.episodes] < most) & (log.times < most))


def _score_of(log: Dataset, horizon: int) -> float:
    """Returns the log's mean score over `horizon` steps, assuming that truncated episodes went on like the others."""
    rows = log.has_action & (log.times < horizon)
    going, paid, ended = (
        np.bincount(log.times[rows], each) for each in (None, log.rewards[rows], log.terminated[rows])
    )
    surviving = np.cumprod(np.append(1, 1 - ended / going))[:-1]
    return float(surviving @ (paid / going))

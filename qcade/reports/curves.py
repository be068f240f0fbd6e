"""Summarises one logged metric over seeds: its last value, the area under its curve, and the steps to a threshold."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from qcade.reports.groups import Group, by_environment
from qcade.reports.statistics import common_span
from qcade.runs.run import Curve
from qcade_core.errors import UserError, did_you_mean

SCORE_METRICS = {"eval/mean_reward": "evaluation return", "rollout/ep_rew_mean": "training return"}
SAME_LENGTH = 0.98  # runs whose last steps are at least this close count as equally long


@dataclasses.dataclass(frozen=True)
class Metric:
    """A logged metric, and optionally a threshold that runs should reach."""

    tag: str
    threshold: float | None = None
    lower_is_better: bool = False

    @property
    def name(self) -> str:
        return SCORE_METRICS.get(self.tag, self.tag)


class StepsToThreshold(NamedTuple):
    """How soon a group's runs reached the threshold."""

    reached: int  # the number of runs that did
    median: float  # over all the runs, including those that did not
    exact: bool  # false where runs that ended without reaching it make `median` only a lower bound


@dataclasses.dataclass(frozen=True)
class MetricSummary:
    """One metric's curves for one group of runs, and the figures taken from them."""

    group: Group
    curves: list[Curve]
    span: tuple[float, float] | None  # the steps that every run on this environment covers
    areas: list[float]
    steps_to_threshold: StepsToThreshold | None
    notes: list[str]

    @property
    def last_values(self) -> list[float]:
        return [float(curve.values[-1]) for curve in self.curves]


def choose_metric(groups: list[Group], tag: str | None, threshold: float | None, better: str | None) -> Metric:
    """Checks the user's choice against what the runs logged. Without a tag, the metric is the runs' return."""
    logged = {name for group in groups for record in group.charted_records for name in record.curves}
    if not logged:
        raise UserError("These runs have logged nothing yet. Wait for them, or lower --log-every.")
    if tag is None:
        tag = next((name for name in SCORE_METRICS if name in logged), "eval/mean_reward")
    if tag not in logged:
        choices = ", ".join(sorted(logged))
        raise UserError(f"No run logged {tag!r}.{did_you_mean(tag, logged)} --metric can be any of {choices}.")
    if better not in (None, "higher", "lower"):
        raise UserError(f"--better must be higher or lower, not {better!r}.")
    if threshold is not None and not (isinstance(threshold, int | float | np.number) and math.isfinite(threshold)):
        raise UserError(f"--threshold must be a finite number, not {threshold!r}.")
    if threshold is not None and better is None and tag not in SCORE_METRICS:
        raise UserError(f"A threshold for {tag} needs a direction. Add --better lower or --better higher.")
    return Metric(tag, threshold, better == "lower")


def summarise(groups: list[Group], metric: Metric) -> list[MetricSummary]:
    """Returns a summary for each group. All the areas on one environment are taken over the same steps."""
    summaries = []
    for rivals in by_environment(groups):
        curves = [group.curves(metric.tag) for group in rivals]
        span = common_span([curve for own in curves for curve in own])
        summaries += [_summary(group, own, span, metric) for group, own in zip(rivals, curves, strict=True)]
    return summaries


def normalised_area(curve: Curve, first: float, last: float) -> float:
    """Returns the area under the curve from step `first` to step `last`, divided by that number of steps."""
    inside = curve.steps[(first < curve.steps) & (curve.steps < last)]
    steps = np.array([first, *inside, last])
    return float(np.trapezoid(np.interp(steps, *curve), steps) / (last - first))


def steps_to_threshold(curves: list[Curve], threshold: float, lower_is_better: bool) -> StepsToThreshold:
    """Returns how many curves reach the threshold, and the median of the first logged steps at which they do.

    A run that ends without reaching it would have needed anything from its own length to for ever.
    """
    at_least, at_most = [], []
    for steps, values in curves:
        reaching = steps[values <= threshold if lower_is_better else values >= threshold]
        at_least.append(reaching[0] if len(reaching) else steps[-1])
        at_most.append(reaching[0] if len(reaching) else math.inf)
    median = float(np.median(at_least))
    return StepsToThreshold(int(np.isfinite(at_most).sum()), median, exact=median == float(np.median(at_most)))


def _summary(group: Group, curves: list[Curve], span: tuple[float, float] | None, metric: Metric) -> MetricSummary:
    areas = [normalised_area(curve, *span) for curve in curves] if span and span[0] < span[1] else []
    reaching = None
    if curves and metric.threshold is not None:
        reaching = steps_to_threshold(curves, metric.threshold, metric.lower_is_better)
    notes = []
    unfinished = sum(not record.finished for record in group.records)
    if unfinished:
        notes.append(f"{unfinished} unfinished" + (", left out" if unfinished < len(group.records) else ""))
    if missing := len(group.charted_records) - len(curves):
        notes.append(f"{missing} did not log it")
    ends = [curve.steps[-1] for curve in curves]
    if ends and min(ends) < SAME_LENGTH * max(ends):
        notes.append(f"runs end at steps {min(ends):,.0f} to {max(ends):,.0f}")
    return MetricSummary(group, curves, span, areas, reaching, notes + group.cautions)

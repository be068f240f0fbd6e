"""A report's charts, as SVG. They show groups by number and colour, so no user's text reaches Matplotlib."""

import io
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from qcade.report.groups import Aggregate, Group
from qcade.report.statistics import band

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555"]
TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}
STEP, SECONDS, VALUE = range(3)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def environment_chart(groups: list[Group]) -> bytes:
    """Curves against steps and against time, and the final scores."""
    figure = Figure(figsize=(11, 3.1), layout="constrained")
    by_steps, by_time, final = figure.subplots(1, 3, sharey=True, width_ratios=(3, 3, 1.2 + len(groups) / 6))
    longest = max(record.seconds or 0 for group in groups for record in group.records)
    unit = next((name for name, size in TIME_UNITS.items() if longest >= 3 * size), "seconds")
    for index, group in enumerate(groups):
        # A run that is cut short would end the others' band early.
        records = [record for record in group.records if record.finished] or group.records
        curves = [record.curves("rollout/ep_rew_mean", "eval/mean_reward") for record in records]
        for axes, column, scale in ((by_steps, STEP, 1), (by_time, SECONDS, TIME_UNITS[unit])):
            training, periodic = (
                [(c[:, column] / scale, c[:, VALUE]) for c in kind] for kind in zip(*curves, strict=True)
            )
            _draw_curves(axes, index, training, periodic)
        final.plot(
            index + np.linspace(-0.3, -0.1, len(group.scores)),
            group.scores,
            "o",
            color=colour(index),
            alpha=0.5,
            ms=4,
        )
        if group.iqm is not None:
            final.plot(index + 0.15, group.iqm, "D", color=colour(index), ms=5)
            final.plot([index + 0.15] * 2, group.interval or [group.iqm] * 2, color=colour(index), lw=2)
    by_steps.set(xlabel="agent steps", ylabel="score")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_time.set(xlabel=f"wall-clock {unit}")
    for axes in (by_steps, by_time):
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    final.set(xlabel="final scores", xlim=(-0.7, len(groups) - 0.3))
    final.set_xticks(range(len(groups)), _numbers(groups))
    return _svg(figure)


def aggregates_chart(aggregates: list[Aggregate]) -> bytes:
    figure = Figure(figsize=(11, 0.8 + 0.3 * len(aggregates)), layout="constrained")
    axes = figure.subplots()
    for index, aggregate in enumerate(aggregates):
        axes.plot(aggregate.interval or [aggregate.iqm] * 2, [index] * 2, color=colour(index), lw=8, alpha=0.35)
        axes.plot(aggregate.iqm, index, "D", color=colour(index))
    axes.axvline(0, color="#888888", lw=0.8)
    axes.set(xlabel="human-normalised IQM, with its 95% interval", ylim=(len(aggregates) - 0.5, -0.5))
    axes.set_yticks(range(len(aggregates)), _numbers(aggregates))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure)


Curves = list[tuple[np.ndarray, np.ndarray]]


def _draw_curves(axes: Axes, index: int, training: Curves, periodic: Curves) -> None:
    ink = colour(index)
    if pooled := band(training):
        axes.fill_between(pooled.x, pooled.low, pooled.high, color=ink, alpha=0.18, lw=0)
        axes.plot(pooled.x, pooled.mean, color=ink, lw=1.6, marker="." if len(pooled.x) == 1 else "")
        if index >= len(COLOURS):  # the colour no longer tells it apart
            axes.annotate(f" #{index + 1}", (pooled.x[-1], pooled.mean[-1]), color=ink, fontsize=8)
    else:  # the runs cover no common span
        for x, y in training:
            axes.plot(x, y, color=ink, lw=1, marker=".")
    if pooled := band(periodic):
        axes.plot(pooled.x, pooled.mean, ":", color=ink, lw=1.4, marker="x" if len(pooled.x) == 1 else "")
    else:
        for x, y in periodic:
            axes.plot(x, y, ":x", color=ink, lw=1)


def _numbers(items: Sequence[object]) -> list[str]:
    return [f"#{index + 1}" for index in range(len(items))]


def _svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.grid(color="#e8e8e8")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    # Without a date or random ids, the same runs give the same page.
    with mpl.rc_context({"svg.hashsalt": "qcade"}):
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()

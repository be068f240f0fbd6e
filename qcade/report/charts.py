"""A report's charts, as SVG."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from qcade.report.groups import Aggregate, Group
from qcade.report.statistics import band
from qcade_core.progress import printable

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555"]
TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}
CURVES = {"evaluation": "eval/mean_reward", "training return": "rollout/ep_rew_mean"}
STEP, SECONDS, VALUE = range(3)
WIDTH, LEGEND_CHARACTERS = 11, 120  # in inches, and what fits in them
# Users' text stays text: the browser draws it, in any script, and a $ starts no formula. Fixed ids repeat a page.
STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "text.usetex": False, "svg.hashsalt": "qcade"}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


@mpl.rc_context(STYLE)
def environment_chart(groups: list[Group]) -> bytes:
    """Evaluations against steps and time, with the final scores beside them and the training returns below."""
    # A run that is cut short would end the others' band early.
    records = [[record for record in group.records if record.finished] or group.records for group in groups]
    curves = [[record.curves(*CURVES.values()) for record in runs] for runs in records]  # [group][run][kind]
    kinds = [k for k in range(len(CURVES)) if any(len(run[k]) for runs in curves for run in runs)] or [0]
    longest = max((curve[-1, SECONDS] for runs in curves for run in runs for curve in run if len(curve)), default=0)
    unit = next((name for name, size in TIME_UNITS.items() if longest >= 3 * size), "seconds")

    names = _legend_names(groups, LEGEND_CHARACTERS)
    columns = max(1, LEGEND_CHARACTERS // (max(map(len, names)) + 8))
    heights = (3.2, 1.9)[: len(kinds)]
    figure = Figure(figsize=(WIDTH, sum(heights) + 0.25 * -(-len(names) // columns)), layout="constrained")
    widths = (3, 3, min(1.2 + len(groups) / 6, 4))
    rows = figure.subplots(
        len(kinds), 3, sharex="col", sharey="row", squeeze=False, width_ratios=widths, height_ratios=heights
    )
    for kind, (by_steps, by_time, _) in zip(kinds, rows, strict=True):
        by_steps.set_ylabel(list(CURVES)[kind])
        for index, runs in enumerate(curves):
            for axes, column, scale in ((by_steps, STEP, 1), (by_time, SECONDS, TIME_UNITS[unit])):
                _draw_band(axes, index, [(run[kind][:, column] / scale, run[kind][:, VALUE]) for run in runs])
    for axes, label in zip(rows[-1], ("agent steps", f"wall-clock {unit}"), strict=False):
        axes.set(xlabel=label, xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    rows[-1, 0].xaxis.set_major_formatter(EngFormatter(sep=""))
    for unused in rows[1:, 2]:
        unused.remove()
    _draw_scores(rows[0, 2], groups)
    lines = [Line2D([], [], color=colour(index), lw=3) for index in range(len(groups))]
    figure.legend(lines, names, loc="outside upper left", ncols=columns, frameon=False)
    return _svg(figure)


@mpl.rc_context(STYLE)
def aggregates_chart(aggregates: list[Aggregate]) -> bytes:
    figure = Figure(figsize=(WIDTH, 0.8 + 0.3 * len(aggregates)), layout="constrained")
    axes = figure.subplots()
    for index, aggregate in enumerate(aggregates):
        if aggregate.interval:
            axes.plot(aggregate.interval, [index] * 2, color=colour(index), lw=8, alpha=0.35, solid_capstyle="butt")
        axes.plot(aggregate.iqm, index, "D", color=colour(index))
    axes.axvline(0, color="#888888", lw=0.8)
    axes.set(xlabel="human-normalised IQM, with its 95% interval", ylim=(len(aggregates) - 0.5, -0.5))
    axes.set_yticks(range(len(aggregates)), _legend_names(aggregates, LEGEND_CHARACTERS // 2))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure)


def _draw_band(axes: Axes, index: int, curves: list[tuple[np.ndarray, np.ndarray]]) -> None:
    ink, pooled = colour(index), band(curves)
    if pooled is None:  # the runs cover no common span
        for x, y in curves:
            axes.plot(x, y, color=ink, lw=1, marker=".")
        return
    if len(pooled.x) == 1:
        axes.vlines(pooled.x, pooled.low, pooled.high, color=ink, alpha=0.3, lw=5)
    axes.fill_between(pooled.x, pooled.low, pooled.high, color=ink, alpha=0.18, lw=0)
    axes.plot(pooled.x, pooled.mean, color=ink, lw=1.8, marker="o" if len(pooled.x) == 1 else "")
    if index >= len(COLOURS):  # the colour no longer tells it apart
        axes.annotate(f" #{index + 1}", (pooled.x[-1], pooled.mean[-1]), color=ink, fontsize=8)


def _draw_scores(axes: Axes, groups: list[Group]) -> None:
    for index, group in enumerate(groups):
        places = index + np.linspace(-0.3, -0.1, len(group.scores))
        axes.plot(places, group.scores, "o", color=colour(index), alpha=0.5, ms=4)
        if group.iqm is not None:
            axes.plot(index + 0.15, group.iqm, "D", color=colour(index), ms=5)
        if group.interval:
            axes.plot([index + 0.15] * 2, group.interval, color=colour(index), lw=2)
    axes.set(xlim=(-0.7, len(groups) - 0.3))
    axes.set_title("● final scores  ◆ IQM", fontsize=10)
    axes.set_xticks(range(len(groups)), [f"#{index + 1}" for index in range(len(groups))])
    axes.tick_params(labelbottom=True)


def _legend_names(items: Sequence[Group | Aggregate], width: int) -> list[str]:
    return [
        textwrap.shorten(f"#{n} {printable(item.label)}", width, placeholder="…") for n, item in enumerate(items, 1)
    ]


def _svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.grid(color="#e8e8e8")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # from Matplotlib's font, which only measures it
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()

"""Draws the charts of the report's web page, as SVG."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from qcade.reports import figure as paper
from qcade.reports.curves import SCORE_METRICS, Metric
from qcade.reports.figure import draw_curves, line_style
from qcade.reports.games_figure import games_figure
from qcade.reports.groups import Aggregate, Group, reference_scores
from qcade.reports.nature import GameScores
from qcade.runs.reference_scores import draw_references
from qcade_core.progress import printable

TIME_UNITS = {"hours": 3600, "minutes": 60, "seconds": 1}
WIDTH, LEGEND_CHARACTERS = 11, 120  # the page's width in inches, and the characters that fit in it
STYLE = paper.STYLE | {"font.size": 10}


def colour(index: int) -> str:
    return line_style(index)["color"]


@mpl.rc_context(STYLE)
def environment_chart(groups: list[Group], chosen: Metric | None, spread: str) -> bytes:
    """Returns a chart of the returns and the chosen metric, against steps and against time, beside the final scores."""
    names = {"eval/mean_reward": "evaluation", "rollout/ep_rew_mean": "training return"}
    if chosen:
        names.setdefault(chosen.tag, printable(chosen.tag))
    tags = [tag for tag in names if any(group.curves(tag) for group in groups)] or ["eval/mean_reward"]
    longest = max((curve.values[-1] for group in groups for curve in group.curves("seconds")), default=0)
    unit = next((name for name, size in TIME_UNITS.items() if longest >= 3 * size), "seconds")

    labels = _legend_names(groups, LEGEND_CHARACTERS)
    columns = max(1, LEGEND_CHARACTERS // (max(map(len, labels)) + 8))
    heights = (3.2, 1.9, 1.9)[: len(tags)]
    figure = Figure(figsize=(WIDTH, sum(heights) + 0.25 * math.ceil(len(labels) / columns)), layout="constrained")
    widths = (3, 3, min(1.2 + len(groups) / 6, 4))
    rows = figure.subplots(
        len(tags), 3, sharex="col", sharey="row", squeeze=False, width_ratios=widths, height_ratios=heights
    )
    for tag, (by_steps, by_time, _) in zip(tags, rows, strict=True):
        by_steps.set_ylabel(names[tag])
        for index, group in enumerate(groups):
            draw_curves(by_steps, group.curves(tag), index, spread)
            draw_curves(by_time, group.curves_by_time(tag, TIME_UNITS[unit]), index, spread)
        for axes in (by_steps, by_time) if tag in SCORE_METRICS else ():
            draw_references(axes, reference_scores(groups))
    for axes, label in zip(rows[-1], ("agent steps", f"wall-clock {unit}"), strict=False):
        axes.set(xlabel=label, xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    rows[-1, 0].xaxis.set_major_formatter(EngFormatter(sep=""))
    for unused in rows[1:, 2]:
        unused.remove()
    _draw_scores(rows[0, 2], groups)
    lines = [Line2D([], [], lw=2, **line_style(index)) for index in range(len(groups))]
    figure.legend(lines, labels, loc="outside upper left", ncols=columns)
    return _svg(figure)


@mpl.rc_context(STYLE)
def aggregates_chart(aggregates: list[Aggregate]) -> bytes:
    """Returns a chart of each method's human-normalised IQM across games, with its interval."""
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


@mpl.rc_context(paper.STYLE)
def games_chart(methods: list[GameScores]) -> bytes:
    """Returns a chart of each Atari game's score beside the 2015 paper's DQN."""
    return _svg(games_figure(methods))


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
    svg = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser draws the text, in its own fonts
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()

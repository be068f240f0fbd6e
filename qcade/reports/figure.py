"""Draws one metric over seeds as a figure for a paper, with a panel for each environment."""

import math
import textwrap
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from qcade.reports.curves import SAME_LENGTH, SCORE_METRICS, Metric
from qcade.reports.groups import Group, by_environment, reference_scores
from qcade.reports.statistics import BANDS, band, common_span
from qcade.runs.reference_scores import GREY, draw_references
from qcade.runs.run import Curve
from qcade_core.figures import NotebookFigure
from qcade_core.progress import number, printable

# Okabe and Ito's palette, which colour-blind readers can tell apart. Dashes do the same in greyscale.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
DASHES: list[Any] = ["-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)), (0, (8, 2)), (0, (2.5, 1, 1, 1, 1, 1))]
COLUMN_WIDTH, PAGE_WIDTH, MOST_COLUMNS = 3.4, 6.8, 3  # inches, as in a two-column paper
CHARACTERS_AN_INCH, SAMPLE_WIDTH = 16, 0.4  # the second is the inches beside each name in the legend
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.5,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # embedded TrueType: many conferences refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "qcade",  # the same runs give the same file
    "text.parse_math": False,  # a $ in a user's label starts no formula
    "text.usetex": False,
}


def line_style(index: int) -> dict[str, Any]:
    """Returns the colour and dashes of the group with this index."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


@mpl.rc_context(STYLE)
def metric_figure(groups: list[Group], metric: Metric, spread: str) -> NotebookFigure:
    """Returns the figure. `spread` names what the band around each mean shows, and is a key of `BANDS`."""
    groups = [group for group in groups if group.curves(metric.tag)]
    panels, labels = by_environment(groups), list(dict.fromkeys(group.label for group in groups))
    columns = 2 if len(panels) == 4 else min(len(panels), MOST_COLUMNS)
    rows, width = math.ceil(len(panels) / columns), COLUMN_WIDTH if len(panels) == 1 else PAGE_WIDTH
    figure = NotebookFigure(layout="constrained", dpi=150)

    envs = [rivals[0].env for rivals in panels]
    for place, (env, rivals) in enumerate(zip(envs, panels, strict=True)):
        axes = figure.add_subplot(rows, columns, place + 1)
        title = env if envs.count(env) == 1 else f"{env} ({rivals[0].protocol})"
        axes.set_title(_wrapped(title, 0.8 * width / columns))
        axes.set(xlabel="agent steps", ylabel=printable(metric.name) if place % columns == 0 else "")
        for group in rivals:
            draw_curves(axes, group.curves(metric.tag), labels.index(group.label), spread)
        if metric.tag in SCORE_METRICS:
            draw_references(axes, reference_scores(rivals))
        if metric.threshold is not None:
            axes.axhline(metric.threshold, color=GREY, lw=0.7, linestyle=(0, (2, 2)))
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    legend_title, legend = _legend(groups, labels, metric, spread)
    names = [_wrapped(name, width - SAMPLE_WIDTH) for name, _ in legend]
    widths = [len(name) / CHARACTERS_AN_INCH + SAMPLE_WIDTH for name in names]
    legend_columns = len(names) if sum(widths) <= width else max(1, int(width / max(widths)))
    legend_lines = 1 + math.ceil(len(names) / legend_columns) + sum(name.count("\n") for name in names)
    samples = [sample for _, sample in legend]
    figure.legend(samples, names, title=legend_title, loc="outside lower center", ncols=legend_columns)
    figure.set_size_inches(width, rows * (2.3 if columns < MOST_COLUMNS else 1.9) + 0.18 * legend_lines)
    return figure


@mpl.rc_context(STYLE)
def save_figure(figure: NotebookFigure, path: Path) -> None:
    """Writes the figure in the format that the file's name ends in, without a date."""
    undated = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}
    figure.savefig(path, metadata=undated.get(path.suffix))


def draw_curves(axes: Axes, curves: list[Curve], index: int, spread: str) -> None:
    """Draws the mean of the curves with a band around it. Where only some curves have data, each is drawn thinly."""
    style, pooled = line_style(index), band(curves, spread)
    if pooled:
        single_point = len(pooled.x) == 1
        if single_point:
            axes.vlines(pooled.x, pooled.low, pooled.high, color=style["color"], alpha=0.3, lw=5)
        axes.fill_between(pooled.x, pooled.low, pooled.high, color=style["color"], alpha=0.18, lw=0)
        axes.plot(pooled.x, pooled.mean, lw=1.5, marker="o" if single_point else "", ms=4, **style)
    for steps, values in _tails(curves):
        axes.plot(steps, values, lw=0.5, marker="." if len(steps) == 1 else "", **style)


def _tails(curves: list[Curve]) -> list[Curve]:
    """Returns the parts of the curves that go on after the shortest has ended, or all of them if none overlap."""
    span = common_span(curves)
    if span is None:
        return curves
    end, tails = span[1], []
    for steps, values in curves:
        if end < SAME_LENGTH * steps[-1]:
            tail = np.array([end, *steps[steps > end]])
            tails.append(Curve(tail, np.interp(tail, steps, values)))
    return tails


def _legend(groups: list[Group], labels: list[str], metric: Metric, spread: str) -> tuple[str, list[tuple[str, Any]]]:
    """Returns the legend's title, and a name and a sample for each group's line and for every other mark."""
    entries: list[tuple[str, Any]] = []
    seed_counts = {len(group.curves(metric.tag)) for group in groups}
    for index, label in enumerate(labels):
        counts = sorted({len(group.curves(metric.tag)) for group in groups if group.label == label})
        seeds = f"{counts[0]}–{counts[-1]}" if len(counts) > 1 else str(counts[0])
        name = label if len(seed_counts) == 1 else f"{label} (n = {seeds})"
        entries.append((name, Line2D([], [], lw=1.5, **line_style(index))))
    if max(seed_counts) > 1 and spread != "none":
        entries.append((BANDS[spread], Patch(color=GREY, alpha=0.25, lw=0)))
    if any(_tails(group.curves(metric.tag)) for group in groups):
        entries.append(("a seed that ran longer", Line2D([], [], color=GREY, lw=0.5)))
    if metric.threshold is not None:
        line = Line2D([], [], color=GREY, lw=0.7, linestyle=(0, (2, 2)))
        entries.append((f"threshold {number(metric.threshold, 6)}", line))
    if seed_counts == {1}:
        return "One seed each", entries
    return f"Mean of {min(seed_counts) if len(seed_counts) == 1 else 'n'} seeds", entries


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(printable(text), int(inches * CHARACTERS_AN_INCH))

"""Draws Atari scores as a bar for each game, beside the DQN of Mnih et al. 2015, as in that paper's figure 3."""

import textwrap

import matplotlib as mpl
import numpy as np
from matplotlib.ticker import PercentFormatter

from qcade.reports.figure import STYLE, line_style
from qcade.reports.nature import HUMAN_LEVEL, GameScores, papers_scores
from qcade.runs.reference_scores import GREY
from qcade_core.figures import NotebookFigure
from qcade_core.progress import printable

WIDTH, LEGEND_CHARACTERS = 10, 165  # inches, and the characters that fit in them
PAPERS_COLOUR = "#b4b9c0"


@mpl.rc_context(STYLE)
def games_figure(methods: list[GameScores]) -> NotebookFigure:
    """Returns the figure. Games are sorted by the first method's score, and the scale is logarithmic beyond ±100%."""
    paper = papers_scores(*methods)
    games = sorted(paper.scores, key=lambda game: -methods[0].normalised.get(game, -np.inf))
    figure = NotebookFigure(figsize=(WIDTH, 3.9 + 0.3 * len(methods)), layout="constrained", dpi=150)
    axes = figure.subplots()
    width = 0.8 / (len(methods) + 1)
    for index, method in enumerate([*methods, paper]):
        shares = method.normalised
        places = [games.index(game) - 0.4 + (index + 0.5) * width for game in shares]
        colour = PAPERS_COLOUR if method is paper else line_style(index)["color"]
        axes.bar(places, list(shares.values()), width, color=colour, label=_legend_text(method))
    axes.axhline(1, color=GREY, lw=0.8)
    axes.axhline(HUMAN_LEVEL, color=GREY, lw=0.6, linestyle=(0, (2, 2)))
    axes.set_yscale("symlog", linthresh=1)
    axes.margins(y=0.01)
    low, high = axes.get_ylim()
    ticks = [sign * size for size in (0.5, 1, 2, 5, 10, 20, 50, 100) for sign in (1, -1)]
    axes.set_yticks([tick for tick in (0, HUMAN_LEVEL, *ticks) if low <= tick <= high])
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.minorticks_off()
    axes.set_xticks(range(len(games)), games, rotation=60, ha="right", rotation_mode="anchor")
    axes.set(xlim=(-0.7, len(games) - 0.3), ylabel="0% is random play, and 100% the human\n(logarithmic above 100%)")
    axes.grid(axis="x", visible=False)
    figure.legend(loc="outside upper left")
    return figure


def _legend_text(method: GameScores) -> str:
    count = f"{method.human_level_games} of {len(method.scores)} games at {HUMAN_LEVEL:.0%} or more"
    lines = f"{printable(method.label)}: median {method.median:.1%}, with {count}", printable(method.rules)
    return "\n".join(textwrap.fill(line, LEGEND_CHARACTERS) for line in lines)

"""`qcade.report`: compares runs over their seeds, and writes a figure, a table or a web page."""

import functools
import os
import sys
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from qcade.reports.curves import Metric, choose_metric, summarise
from qcade.reports.groups import Group, aggregate_games, group_records
from qcade.reports.metric_table import as_csv, as_latex, caption, metric_rows, metric_table
from qcade.reports.nature import game_scores
from qcade.reports.records import read_records
from qcade.reports.statistics import BANDS
from qcade_core.errors import UserError
from qcade_core.progress import printable
from qcade_core.storage.outputs import output_path, replacing

if TYPE_CHECKING:
    import pandas as pd

    from qcade_core.figures import NotebookFigure

FIGURES = (".pdf", ".png", ".svg")
SUFFIXES = (*FIGURES, ".csv", ".tex", ".html", ".htm")
Folder = str | os.PathLike[str]


def report(
    runs: Folder | Iterable[Folder],
    out: Folder | None = None,
    *,
    metric: str | None = None,
    threshold: float | None = None,
    better: str | None = None,
    band: str = "range",
    by_game: bool = False,
    pool_over: Collection[str] = (),
    show: Collection[str] = (),
) -> "Report":
    """Groups runs that differ only in their seed, and compares the groups on one logged metric.

    Args:
        runs: A folder with runs at any depth, a run, or a list of these.
        out: The file to write: a figure (.pdf, .png, .svg), a table (.csv, .tex) or a web page (.html).
        metric: A logged tag, such as "train/loss". By default, the return in evaluation.
        threshold: A value of the metric. The table then gives the steps that the runs took to reach it.
        better: "higher" or "lower": which values count as reaching the threshold. A return needs neither.
        band: What the figure shades around the mean: "range", "std" or "sem".
        by_game: Makes the figure show each Atari game's final score beside the 2015 paper's DQN, in place of curves.
        pool_over: Names of settings, or "versions", in which the runs of one group may differ.
        show: Names of the environment's arguments whose text may appear in the report. Other text is hidden.

    Returns:
        A `Report`, with a `table` as a DataFrame, a Matplotlib `figure`, and `save(file)` to write more files.
    """
    if out is not None:
        output_path(out, *SUFFIXES)
    if band not in BANDS:
        raise UserError(f"--band must be one of {', '.join(BANDS)}, not {band!r}.")
    if by_game and (metric, threshold) != (None, None):
        raise UserError("--by-game draws final scores, and no metric. Leave out --metric and --threshold.")
    folders = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    pool_over, show = ([names] if isinstance(names, str) else names for names in (pool_over, show))
    groups = group_records(read_records(folders, show, _warn), pool_over)
    chosen = None if (metric, threshold) == (None, None) else choose_metric(groups, metric, threshold, better)
    result = Report(groups, chosen, band, by_game)
    if out is not None:
        result.save(out)
    return result


class Report:
    """Groups of runs, compared on one metric. `chosen_metric` is None where the user left it to the default."""

    def __init__(self, groups: list[Group], chosen_metric: Metric | None, band: str, by_game: bool = False) -> None:
        self.groups, self.chosen_metric, self.band = groups, chosen_metric, band
        self.aggregates, self.by_game = aggregate_games(groups), by_game
        if by_game and not game_scores(groups):
            raise UserError(
                "--by-game needs a finished, scored run of one of the 2015 paper's 49 Atari games, with its usual "
                "time limit. Train some with: qcade sweep --envs atari49 --out runs/atari49"
            )

    def __repr__(self) -> str:
        return f"<report of {len(self.groups)} groups of runs: see .table and .figure>"

    @functools.cached_property
    def metric(self) -> Metric:
        return self.chosen_metric or choose_metric(self.groups, None, None, None)

    @functools.cached_property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with a row for each group, and the same columns as the .csv file."""
        import pandas as pd

        return pd.DataFrame(metric_rows(summarise(self.groups, self.metric), self.metric))

    @functools.cached_property
    def figure(self) -> "NotebookFigure":
        """The Matplotlib figure. Changes made to it appear in the files that `save` writes afterwards."""
        from qcade.reports.figure import metric_figure
        from qcade.reports.games_figure import games_figure

        if self.by_game:
            return games_figure(game_scores(self.groups))
        return metric_figure(self.groups, self.metric, self.band)

    def save(self, file: Folder) -> None:
        """Writes the figure, the table or the web page.

        Args:
            file: A name that ends in .pdf, .png, .svg, .csv, .tex or .html.
        """
        with replacing(output_path(file, *SUFFIXES)) as partial:
            if partial.suffix in FIGURES:
                from qcade.reports.figure import save_figure

                save_figure(self.figure, partial)
            else:
                partial.write_text(self._text(partial.suffix), encoding="utf-8")

    def _text(self, suffix: str) -> str:
        if suffix == ".csv":
            return as_csv(metric_rows(summarise(self.groups, self.metric), self.metric))
        if suffix == ".tex":
            table = metric_table(summarise(self.groups, self.metric), self.metric, standalone=True)
            return as_latex(table, caption(self.metric))
        from qcade.reports.page import as_page

        return as_page(self.groups, self.aggregates, self.chosen_metric, self.band)


def _warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)

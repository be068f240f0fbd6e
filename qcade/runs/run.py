"""Defines `Run`, which `qcade.train` returns: a run's folder, its summary and its curves."""

import collections
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from qcade.runs.reference_scores import REFERENCES, draw_references
from qcade_core.errors import UserError, did_you_mean
from qcade_core.progress import clock, number
from qcade_core.storage.logger import read_metrics
from qcade_core.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SCORES = {"rollout/ep_rew_mean": "training, last 100 episodes", "eval/mean_reward": "evaluation"}
LARGEST_NUMBER = 1e100  # so that sums and squares stay finite


class Curve(NamedTuple):
    """The values of one logged metric, and the steps at which they were logged."""

    steps: np.ndarray
    values: np.ndarray

    def __repr__(self) -> str:
        return f"<{len(self.steps):,} steps and values; {number(self.values[-1], 6)} at step {self.steps[-1]:,}>"


def read_curves(file: Path) -> dict[str, Curve]:
    """Reads a metrics.jsonl file, and returns a curve for each tag in it."""
    points = collections.defaultdict(list)
    for row in read_metrics(file):
        for tag, value in row.items():
            if tag != "step" and isinstance(value, int | float) and abs(value) < LARGEST_NUMBER:
                points[tag].append((row["step"], value))
    return {tag: Curve(*map(np.array, zip(*points[tag], strict=True))) for tag in sorted(points)}


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever its folder's path can, as in `qcade.load(run)`."""

    path: Path
    summary: dict[str, Any]

    @property
    def score(self) -> float | None:
        """The mean return of the final evaluation, or None if the run was not evaluated."""
        return self.summary["score"]

    @property
    def metrics(self) -> dict[str, Curve]:
        """A curve for each logged tag, such as `train/loss`. A curve has arrays of `steps` and `values`."""
        return read_curves(RunFolder(self.path).metrics_file)

    def plot(self, *tags: str, ax: "Axes | None" = None, label: str = "") -> "Figure":
        """Plots logged metrics against steps.

        Args:
            *tags: The metrics to plot. By default, the training and evaluation scores.
            ax: Matplotlib axes to draw on, such as another run's, to compare the two.
            label: This run's name in the legend.

        Returns:
            The Matplotlib figure.
        """
        from matplotlib.ticker import EngFormatter

        from qcade_core.figures import NotebookFigure, literal

        curves = self.metrics
        names = {tag: tag for tag in tags} or {tag: name for tag, name in SCORES.items() if tag in curves}
        for tag in tags:
            if tag not in curves:
                raise UserError(f"The run logged no {tag!r}.{did_you_mean(tag, curves) or ' See run.metrics.'}")
        if not names:
            raise UserError("No episode ended in this run, so it has no score to plot. Name a tag from run.metrics.")
        if ax is None:
            ax = NotebookFigure(figsize=(6.4, 3.6), layout="constrained").subplots()
            quantity = "score" if SCORES.keys() >= names.keys() else tags[0] if len(tags) == 1 else ""
            ax.set(title=literal(self.summary["env"]), xlabel="steps", ylabel=literal(quantity))
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
            ax.spines[["top", "right"]].set_visible(False)
            ax.grid(alpha=0.3)
        for tag, name in names.items():
            legend = f"{label}: {name}" if label and len(names) > 1 else label or name
            ax.plot(*curves[tag], marker="o" if len(curves[tag].steps) <= 30 else "", ms=4, label=literal(legend))
        if SCORES.keys() >= names.keys():
            draw_references(ax, {key: self.summary[key] for key in REFERENCES if key in self.summary})
        ax.legend(frameon=False)
        return cast("Figure", ax.figure)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        env, steps, seconds = (self.summary[key] for key in ("env", "steps", "seconds"))
        score = "not evaluated" if self.score is None else f"score {number(self.score, 6)}"
        if verdict := self.summary.get("verdict"):
            score += f", {verdict}"
        return f"<run {self.path}: {env}, {steps:,} steps in {clock(seconds)}, {score}>"

"""What `qcade.train` returns: a run's folder, its summary and its curves."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qcade_core.errors import UserError, did_you_mean
from qcade_core.progress import clock
from qcade_core.storage.logger import read_metrics
from qcade_core.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORES = {"rollout/ep_rew_mean": "training, last 100 episodes", "eval/mean_reward": "evaluation"}


class Curve(NamedTuple):
    steps: np.ndarray
    values: np.ndarray

    def __repr__(self) -> str:
        return f"<{len(self.steps):,} steps and values; {self.values[-1]:,.6g} at step {self.steps[-1]:,}>"


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run. It serves as a path: `qcade.load(run)`."""

    path: Path
    summary: dict[str, Any]

    @property
    def score(self) -> float | None:
        return self.summary["score"]

    @property
    def metrics(self) -> dict[str, Curve]:
        """Each logged tag's steps and values."""
        rows = list(read_metrics(RunFolder(self.path).metrics_file))
        return {
            tag: Curve(*(np.array([row[key] for row in rows if tag in row]) for key in ("step", tag)))
            for tag in sorted({tag for row in rows for tag in row} - {"step"})
        }

    def plot(self, *tags: str) -> "Figure":
        """The curves of these tags, by step. With none, the training and evaluation scores."""
        import matplotlib.pyplot as plt
        from matplotlib.ticker import EngFormatter

        curves = self.metrics
        labels = {tag: tag for tag in tags} or {tag: label for tag, label in SCORES.items() if tag in curves}
        if unknown := next((tag for tag in tags if tag not in curves), None):
            raise UserError(f"The run logged no {unknown!r}.{did_you_mean(unknown, curves) or ' See run.metrics.'}")
        if not labels:
            raise UserError("No episode ended in this run, so it has no score to plot. Name a tag from run.metrics.")
        figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
        plt.close(figure)  # or a notebook shows it twice
        lines = [axes.plot(*curves[tag], marker="o" * (len(curves[tag].steps) <= 30), ms=4)[0] for tag in labels]
        axes.legend(lines, [_literal(label) for label in labels.values()], frameon=False)
        axes.set(title=_literal(self.summary["env"]), xlabel="steps", ylabel="" if tags else "score")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        return figure

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        env, steps, seconds = (self.summary[key] for key in ("env", "steps", "seconds"))
        score = "not evaluated" if self.score is None else f"score {self.score:,.6g}"
        return f"<run {self.path}: {env}, {steps:,} steps in {clock(seconds)}, {score}>"


def _literal(text: str) -> str:
    return text.replace("$", r"\$")  # Matplotlib reads what is between two as mathematics

"""Draws the scores of random play and of the user's rule as level lines, to read a run's curves against."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REFERENCES = {"random_score": "random play", "baseline_score": "your rule"}  # by key in a run's summary
GREY = "#555555"


def draw_references(axes: "Axes", scores: dict[str, float]) -> None:
    """Draws a named line for each score. The lines stay out of the legend, and one that is there is not repeated."""
    drawn = {line.get_gid() for line in axes.lines}
    for key, score in scores.items():
        if key not in drawn:
            axes.axhline(score, color=GREY, lw=0.7, linestyle=":", gid=key)
            at_right = axes.get_yaxis_transform()
            axes.text(
                0.99, score, REFERENCES[key], transform=at_right, ha="right", va="bottom", color=GREY, size="small"
            )

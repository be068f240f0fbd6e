"""Draws figures of values and a policy: a map for a grid world, and a chart over the states for other models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from qcade_core.errors import UserError
from qcade_core.figures import NotebookFigure, literal
from tabular.display import grid_plots
from tabular.display.style import MOST_TICKS, add_colour_bar, cell_numbers, colour_scale, name_ticks, text_colours
from tabular.display.values import Values

PANELS = ("v", "q", "policy")
MOST_LABELLED_ACTIONS = 16
MOST_SIDE_FOR_TRIANGLES = 12  # on a larger grid, Q-values are too small to read and are not drawn by default
Limits = dict[str, np.ndarray]  # by panel, values that its scale must cover


def plot(values: Values, show: str | None = None, ax: Axes | None = None, limits: Limits | None = None) -> Figure:
    """Returns a figure of the panel `show`, or by default of the panels that suit the model.

    If the axes `ax` are given, one panel is drawn in them.
    """
    panels = choose_panels(values, show)
    if ax is not None:
        ax.set_title(literal(values.title))
        _draw(ax, values, panels[0], limits, np.divide(ax.bbox.size, ax.figure.dpi))
        return ax.get_figure(root=True)  # type: ignore[return-value]
    sizes = np.array([_inches(values, panel) for panel in panels])
    size = sizes.max(axis=0)
    shape = (len(panels), 1) if size[0] > 1.6 * size[1] else (1, len(panels))
    figure = _figure(size, *shape)
    figure.suptitle(literal(values.title), wrap=True)
    for axes, panel in zip(figure.axes, panels, strict=True):
        _draw(axes, values, panel, limits, size)
    return figure


def plot_several(several: Sequence[Values], show: str | None) -> Figure:
    """Returns a figure with one panel for each set of values, all on the same colour scale."""
    panel, limits = choose_panels(several[0], show)[0], common_limits(several)
    size = _inches(several[0], panel)
    columns = min(len(several), 3 if size[0] < 6 else 2)
    figure = _figure(size, -(-len(several) // columns), columns)
    for place, axes in enumerate(figure.axes):
        if place < len(several):
            axes.set_title(literal(several[place].title))
            _draw(axes, several[place], panel, limits, size)
        else:
            axes.remove()
    return figure


def common_limits(several: Sequence[Values]) -> Limits:
    return {panel: np.concatenate([_shown(values, panel) for values in several]) for panel in ("v", "q")}


def choose_panels(values: Values, show: str | None) -> list[str]:
    if show is not None:
        if str(show).lower() not in PANELS:
            raise UserError(f"Cannot show {show!r}. Choose from {', '.join(PANELS)}.")
        return [str(show).lower()]
    if values.grid is None:
        return ["q"] if len(values.states) <= MOST_TICKS else ["v", "policy"]
    if not grid_plots.directions(values):
        return ["v", "policy"]
    return ["v", "q"] if _has_triangles(values) and max(values.grid.states.shape) <= MOST_SIDE_FOR_TRIANGLES else ["v"]


def _has_triangles(values: Values) -> bool:
    return values.grid is not None and len(grid_plots.directions(values)) == len(values.actions)


def _inches(values: Values, panel: str) -> np.ndarray:
    """Returns the width and height of a panel in inches, without its labels."""
    if values.grid and (panel != "q" or _has_triangles(values)):
        shape = np.array(values.grid.states.shape[::-1])
        most = (11, 6.5) if grid_plots.directions(values) else (5, 5)
        return shape * min(1.25, *(most / shape))
    if panel == "q":
        return np.array([min(len(values.actions) * 1.2, 11), min(len(values.states) * 0.45 + 0.3, 9)])
    return np.array([7, 2.4])


def _figure(size: np.ndarray, rows: int, columns: int) -> Figure:
    width, height = max(size[0], 3) + 1.7, size[1] + 0.75
    figure = NotebookFigure(figsize=(columns * width, rows * height + 0.4), layout="compressed")
    figure.subplots(rows, columns)
    return figure


def _shown(values: Values, panel: str) -> np.ndarray:
    """Returns the values that a panel's colour scale must cover. Q-values far from the rest are left out."""
    acts = grid_plots.acting(values)
    if panel == "v":
        return values.v[acts]
    q = values.q[acts][np.isfinite(values.q[acts])]
    if not q.size:
        return q
    # A few ruinous actions, such as a step off a cliff, would leave all the others one colour.
    low, high = np.quantile(q, [0.1, 0.9])
    return q[(q >= min(low - 2 * (high - low), *values.v[acts])) & (q <= max(high + 2 * (high - low), *values.v[acts]))]


def _draw(axes: Axes, values: Values, panel: str, limits: Limits | None, inches: np.ndarray) -> None:
    grid = values.grid
    points = 72 * min(inches / grid.states.shape[::-1]) if grid else 0
    if panel == "policy":
        if grid:
            grid_plots.draw_policy(axes, values, grid, points)
        else:
            _draw_policy_by_state(axes, values)
        return
    covered = limits[panel] if limits else _shown(values, panel)
    colours, name = colour_scale(covered, values.costs), panel.upper() + (" (cost)" if values.costs else "")
    if grid is None and panel == "v":
        _draw_values_by_state(axes, values, name, covered)
        return
    if grid and panel == "v":
        grid_plots.draw_values(axes, values, grid, colours, points)
    elif grid and _has_triangles(values):
        grid_plots.draw_q(axes, values, grid, colours, points)
    else:
        _draw_q_by_state(axes, values, colours)
    every = (values.v if panel == "v" else values.q)[grid_plots.acting(values)]
    every, (low, high) = every[np.isfinite(every)], colours.get_clim()
    beyond = ("neither", "min", "max", "both")[(every < low).any() + 2 * (every > high).any()]
    add_colour_bar(axes, colours, name, inches[0], beyond)


def _draw_q_by_state(axes: Axes, values: Values, colours: ScalarMappable) -> None:
    picture = np.where(np.isfinite(values.q)[..., None], colours.to_rgba(values.q), 0)
    axes.imshow(picture, aspect="auto", interpolation="nearest")
    axes.set(xlabel="action", ylabel="state")
    name_ticks(axes.xaxis, values.actions, MOST_LABELLED_ACTIONS)
    name_ticks(axes.yaxis, values.states)
    axes.tick_params("x", rotation=45 if max(map(len, values.actions)) > 10 else 0)
    if len(values.states) <= MOST_TICKS and len(values.actions) <= MOST_LABELLED_ACTIONS:
        legal = np.isfinite(values.q)
        texts = np.reshape(cell_numbers(values.q.ravel(), legal.ravel()), legal.shape)
        for (state, action), ink in zip(np.argwhere(legal), text_colours(colours, values.q[legal]), strict=True):
            best: dict[str, Any] = {"weight": "bold", "bbox": {"boxstyle": "round", "fill": False, "color": ink}}
            style = best if values.chosen[state, action] else {}
            axes.text(action, state, texts[state, action], color=ink, ha="center", va="center", **style)


def _draw_values_by_state(axes: Axes, values: Values, name: str, covered: np.ndarray) -> None:
    axes.plot(np.where(grid_plots.acting(values), values.v, np.nan), marker=".", markersize=4)
    if covered.size:
        axes.update_datalim([(0, covered.min()), (0, covered.max())])
    _by_state(axes, values, name)


def _draw_policy_by_state(axes: Axes, values: Values) -> None:
    """Plots each state's best action as a dot, and any actions that tie with it as grey dots."""
    states, actions = np.nonzero(values.chosen)
    first = np.diff(states, prepend=-1) > 0
    axes.plot(states[first], actions[first], "o", markersize=3.5, label="best", rasterized=len(states) > 5_000)
    if not first.all():
        axes.plot(states[~first], actions[~first], "o", markersize=3, color="0.7", label="as good", zorder=1)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handletextpad=0, borderaxespad=0)
    axes.update_datalim([(0, 0), (0, len(values.actions) - 1)])
    name_ticks(axes.yaxis, values.actions, 12)
    _by_state(axes, values, "action")


def _by_state(axes: Axes, values: Values, ylabel: str) -> None:
    axes.autoscale_view()
    axes.set(xlabel="state", ylabel=ylabel, xlim=(-0.5, len(values.states) - 0.5))
    name_ticks(axes.xaxis, values.states, 12)
    axes.grid(alpha=0.3)

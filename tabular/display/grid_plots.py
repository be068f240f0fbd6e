"""Draws a grid world's state values, Q-values and policy."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import BoundaryNorm, ListedColormap, to_rgba
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path

from qcade_core.figures import literal
from tabular.display.grid import MARK_COLOURS, WALL, WALL_COLOUR, Grid
from tabular.display.style import add_colour_bar, cell_numbers, name_ticks, text_colours
from tabular.display.text import label
from tabular.display.values import Values

DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
DIRECTIONS |= {"north": (0, -1), "south": (0, 1), "west": (-1, 0), "east": (1, 0)}
PATH_COLOUR = "#ff9d00"
MOST_LABELLED_SIDE, MOST_ARROWED_SIDE = 16, 50


def directions(values: Values) -> dict[int, tuple[int, int]]:
    """Returns the (right, down) offset of each action that is named after a direction, such as "up" or "west"."""
    names = (name.lower() for name in values.actions)
    return {action: DIRECTIONS[name] for action, name in enumerate(names) if name in DIRECTIONS}


def acting(values: Values) -> np.ndarray:
    """Returns a mask [S] of the states in which an agent acts. Terminal states, holes, goals and cliffs are false."""
    acts = np.array(np.isfinite(values.q).any(axis=1))
    acts[[state for state, mark in (values.grid.marks if values.grid else {}).items() if mark.kind != "note"]] = False
    return acts


def draw_values(axes: Axes, values: Values, grid: Grid, colours: ScalarMappable, points: float) -> None:
    """Draws V in each cell, with an arrow for each chosen action. `points` is the side of a cell, in points."""
    _draw_board(axes, values, grid, colours.to_rgba(values.v), points)
    (rows, columns), acts, ink = grid.cells().T, acting(values), text_colours(colours, values.v)
    side, steps = max(grid.states.shape), directions(values)
    inner, outer = (0.25, 0.47) if side <= MOST_LABELLED_SIDE else (-0.1, 0.45)  # room for the number
    for action, (right, down) in steps.items() if side <= MOST_ARROWED_SIDE else ():
        here = values.chosen[:, action] & acts
        if here.any():
            reach = inner + (0.05 if right else -0.05)
            axes.quiver(
                *(columns[here] + right * reach, rows[here] + down * reach),
                *(right * (outer - reach), down * (outer - reach)),
                **{"angles": "xy", "scale_units": "xy", "units": "xy", "scale": 1, "width": 0.04, "zorder": 4},  # type: ignore[arg-type]
                color=ink[here],
                headlength=3,
                headaxislength=3,
                headwidth=3.5,
            )
    if side <= MOST_LABELLED_SIDE:
        texts = cell_numbers(values.v, acts)
        size = min(points * 0.8 / max(4, *map(len, texts)), 15)
        for state in np.flatnonzero(acts):
            chosen = np.flatnonzero(values.chosen[state]).tolist()
            others = [literal(label(values.actions[action])) for action in chosen if action not in steps]
            text = "\n".join([texts[state], *(others[:2] if steps else ())])
            axes.text(columns[state], rows[state], text, c=ink[state], ha="center", va="center", size=size, zorder=5)
        _write_corners(axes, values, grid, ink, points)
    _draw_path(axes, values, grid, points)


def draw_q(axes: Axes, values: Values, grid: Grid, colours: ScalarMappable, points: float) -> None:
    """Draws each cell as four triangles, each coloured by the Q-value of the move towards that side."""
    _draw_board(axes, values, grid, np.ones((len(values.v), 4)), points)
    centres, shown = grid.cells()[:, ::-1], np.isfinite(values.q) & acting(values)[:, None]
    side, texts = max(grid.states.shape), np.reshape(cell_numbers(values.q.ravel(), shown.ravel()), shown.shape)
    size = min(points * 0.58 / max(4, *map(len, texts.flat)), 12)
    for action, step in directions(values).items():
        here, outward, along = np.flatnonzero(shown[:, action]), np.array(step), np.array(step[::-1])
        corners = np.array([(0, 0), (outward + along) / 2, (outward - along) / 2])
        q = values.q[here, action]
        edges = {"edgecolors": "white", "linewidths": 0.5 if side <= MOST_ARROWED_SIDE else 0}
        axes.add_collection(PolyCollection(centres[here, None] + corners, facecolors=colours.to_rgba(q), **edges))  # type: ignore[arg-type]
        for state, ink in zip(here, text_colours(colours, q), strict=True) if side <= MOST_LABELLED_SIDE else ():
            best = values.chosen[state, action]
            axes.annotate(
                texts[state, action],
                centres[state] + outward * (0.29 if step[0] else 0.35),
                ha="center",
                va="center",
                size=size,
                color=ink,
                weight="bold" if best else "normal",
                bbox={"boxstyle": "round,pad=0.12", "fill": False, "color": ink, "linewidth": 0.6} if best else None,
            )


def draw_policy(axes: Axes, values: Values, grid: Grid, points: float) -> None:
    """Colours each cell by its best action, and writes the action's name there if the name fits."""
    count, policy = len(values.actions), values.chosen.argmax(axis=1)
    shades = colormaps["PuOr_r"](np.linspace(0.15, 0.85, count))
    colours = ScalarMappable(BoundaryNorm(np.arange(count + 1) - 0.5, count), ListedColormap(shades))
    _draw_board(axes, values, grid, colours.to_rgba(policy), points)
    names, (rows, columns), ink = list(map(label, values.actions)), grid.cells().T, text_colours(colours, policy)
    size = min(points * 1.2 / max(map(len, names)), 12)
    if size >= 5:
        for state in np.flatnonzero(acting(values)):
            name = literal(names[policy[state]])
            axes.text(columns[state], rows[state], name, color=ink[state], ha="center", va="center", size=size)
    bar = add_colour_bar(axes, colours, "action", points * grid.states.shape[1] / 72)
    name_ticks(bar.ax.yaxis, values.actions)
    bar.minorticks_off()


def _draw_board(axes: Axes, values: Values, grid: Grid, fills: np.ndarray, points: float) -> None:
    """Draws the cells in the RGBA colours `fills` [S, 4], and adds the walls, marked cells, start and axes."""
    fills, cells = np.where(acting(values)[:, None], fills, to_rgba("0.85")), grid.cells()
    labelled = max(grid.states.shape) <= MOST_LABELLED_SIDE
    for state, mark in grid.marks.items():
        if mark.kind in MARK_COLOURS:
            fills[state] = to_rgba(MARK_COLOURS[mark.kind])
            if labelled:
                style = {"ha": "center", "va": "center", "weight": "bold", "size": min(points / 4.8, 15), "zorder": 5}
                axes.annotate(literal(mark.text), cells[state, ::-1], color="white", **style)  # type: ignore[arg-type]
    picture = np.where((grid.states == WALL)[..., None], to_rgba(WALL_COLOUR), fills[grid.states])
    axes.imshow(picture, origin="lower" if grid.row_0_below else "upper", interpolation="nearest")
    axes.set(ylabel=literal(grid.axes[0]), xlabel=literal(grid.axes[1]))
    rows, columns = grid.states.shape
    ticks = grid.ticks or [list(map(str, range(count))) for count in (rows, columns)]
    for axis, names in zip((axes.yaxis, axes.xaxis), ticks, strict=True):
        name_ticks(axis, names, 32 if grid.ticks else MOST_LABELLED_SIDE)
    axes.tick_params("x", rotation=90 if grid.ticks and "," in ticks[1][0] else 0)
    axes.tick_params(length=0)
    if labelled:
        axes.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, "0.15", linewidth=1.3, zorder=2)
        axes.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, "0.15", linewidth=1.3, zorder=2)
    if values.start is not None and directions(values):
        corner = cells[values.start, ::-1] - 0.48
        axes.add_patch(Rectangle(corner, 0.96, 0.96, fill=False, color=PATH_COLOUR, linewidth=2.5, zorder=3))


def _write_corners(axes: Axes, values: Values, grid: Grid, ink: np.ndarray, points: float) -> None:
    """Writes small labels in each cell's corners: the state's name, any note on it, and the word "start"."""
    cells, size = grid.cells(), min(points / 7, 10)
    for state in np.flatnonzero(acting(values)).tolist():
        row, column = cells[state]
        corners = {
            ("left", "top"): "" if grid.ticks or values.states[state] == f"{row},{column}" else values.states[state],
            ("right", "top"): grid.marks[state].text if state in grid.marks else "",
            ("left", "bottom"): "start" if state == values.start else "",
        }
        for (across, down), text in corners.items():
            if text:
                x, y = column + (0.44 if across == "right" else -0.44), row + (-0.44 if down == "top" else 0.44)
                weight = "bold" if across == "right" else "normal"
                axes.text(
                    x, y, literal(label(text)), c=ink[state], ha=across, va=down, size=size, weight=weight, zorder=5
                )


def _draw_path(axes: Axes, values: Values, grid: Grid, points: float) -> None:
    if len(values.path) > 1 and directions(values):
        has_numbers = max(grid.states.shape) <= MOST_LABELLED_SIDE
        beside = np.array([0.33, 0.23]) if has_numbers else 0  # keeps the path clear of the numbers and arrows
        line = Path(grid.cells()[list(values.path), ::-1] + beside)
        width = max(min(points / 18, 3), 1.5)
        style = {"arrowstyle": "-|>", "mutation_scale": 5 * width, "linewidth": width, "color": PATH_COLOUR}
        axes.add_patch(FancyArrowPatch(path=line, zorder=3, **style))  # type: ignore[arg-type]

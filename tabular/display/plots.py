"""A solution as a picture: values and arrows on a grid, and otherwise a heat map of Q."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from qcade_core.storage.outputs import replacing
from tabular.display.text import label
from tabular.planning.solution import Solution

DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
DIRECTIONS |= {"north": (0, -1), "south": (0, 1), "west": (-1, 0), "east": (1, 0)}
FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
MOST_LABELLED_SIDE, MOST_ARROWED_SIDE, MOST_LABELLED_ROWS = 16, 50, 40


def save_plot(solution: Solution, path: Path, title: str) -> None:
    with matplotlib.rc_context({"text.parse_math": False}), replacing(path) as partial:  # a state may be called $5
        plot(solution, title).savefig(partial, dpi=110)


def plot(solution: Solution, title: str) -> Figure:
    mdp = solution.mdp
    if mdp.grid:
        cell = min(1.2, 9 / max(shape := mdp.grid.states.shape))
        size = max(shape[1] * cell, 3) + 1.4, max(shape[0] * cell, 2) + 0.6
    else:
        size = min(mdp.n_actions * 1.0 + 3, 14), min(mdp.n_states * 0.4 + 1.5, 11)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(title, fontsize=11)
    image = _grid(axes, solution, mdp.grid.states.shape) if mdp.grid else _heat_map(axes, solution)
    figure.colorbar(image, label=("V" if mdp.grid else "Q") + " (cost)" * mdp.costs)
    return figure


def _grid(axes: Axes, solution: Solution, shape: tuple[int, int]) -> AxesImage:
    mdp = solution.mdp
    image = axes.imshow(solution.values.reshape(shape), cmap="viridis_r" if mdp.costs else "viridis")
    axes.set_axis_off()
    rows, columns = np.divmod(np.arange(mdp.n_states), shape[1])
    inks, chosen = _inks(image, solution.values), solution.chosen
    entered = np.zeros(mdp.n_states, bool)
    entered[mdp.transitions.next_state[~mdp.transitions.terminated]] = True
    chosen &= (entered | (True if mdp.start is None else mdp.start > 0))[
        :, None
    ]  # nobody acts in a hole, on a goal or off a cliff
    for action, name in enumerate(mdp.actions if max(shape) <= MOST_ARROWED_SIDE else ()):
        if name.lower() in DIRECTIONS and (here := chosen[:, action]).any():
            right, down = DIRECTIONS[name.lower()]
            tails = columns[here] + right * (0.27 if right else 0), rows[here] + down * 0.18
            lengths = right * 0.2, down * 0.27
            style: dict[str, Any] = {
                "angles": "xy",
                "scale_units": "xy",
                "units": "xy",
                "scale": 1,
                "width": 0.04,
            }
            axes.quiver(*tails, *lengths, color=inks[here], headlength=3, headaxislength=3, **style)
    for state in range(mdp.n_states if max(shape) <= MOST_LABELLED_SIDE else 0):
        others = [
            label(mdp.actions[a]) for a in np.flatnonzero(chosen[state]) if mdp.actions[a].lower() not in DIRECTIONS
        ]
        text, size = "\n".join([f"{solution.values[state]:z.3g}", *others[:2]]), min(11, 100 / max(shape))
        axes.text(columns[state], rows[state], text, color=inks[state], ha="center", va="center", size=size)
        corner = columns[state] - 0.46, rows[state] - 0.46
        axes.text(*corner, label(mdp.states[state]), color=inks[state], va="top", size=0.7 * size, alpha=0.8)
    return image


def _heat_map(axes: Axes, solution: Solution) -> AxesImage:
    mdp, chosen = solution.mdp, solution.chosen
    q = np.ma.masked_invalid(solution.q)
    image = axes.imshow(q, cmap="viridis_r" if mdp.costs else "viridis", aspect="auto", interpolation="nearest")
    axes.set(xlabel="action", ylabel="state")
    if mdp.n_actions <= MOST_LABELLED_SIDE:
        crowded = max(map(len, mdp.actions)) > 10
        axes.set_xticks(range(mdp.n_actions), list(map(label, mdp.actions)), rotation=45 * crowded)
    if mdp.n_states <= MOST_LABELLED_ROWS:
        axes.set_yticks(range(mdp.n_states), list(map(label, mdp.states)))
        for state, action in np.argwhere(mdp.action_mask) if mdp.n_actions <= MOST_LABELLED_SIDE else ():
            value, best = solution.q[state, action], chosen[state, action]
            style = {"color": _inks(image, np.array([value]))[0], "weight": "bold" if best else "normal"}
            axes.text(action, state, f"{'*' * int(best)}{value:z.4g}", ha="center", va="center", **style)
    return image


def _inks(image: AxesImage, values: np.ndarray) -> np.ndarray:
    """Black or white, whichever shows on each value's colour."""
    brightness = image.to_rgba(values)[:, :3] @ [0.3, 0.59, 0.11]
    return np.where(brightness > 0.5, "black", "white")

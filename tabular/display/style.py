"""Provides the colours, number formats and axis ticks that all plots of values share."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from qcade_core.figures import literal
from tabular.display.text import label

MOST_TICKS = 40


def colour_scale(shown: np.ndarray, costs: bool) -> ScalarMappable:
    """Returns a colour scale over the values `shown`, from pale blue for the worst to deep blue for the best."""
    low, high = (shown.min(), shown.max()) if shown.size else (0, 0)
    shades = colormaps["Blues"](np.linspace(0.02, 0.9, 256))
    return ScalarMappable(
        Normalize(low, high if high > low else low + 1), ListedColormap(shades[::-1] if costs else shades)
    )


def add_colour_bar(axes: Axes, colours: ScalarMappable, name: str, inches: float, extend: str = "neither") -> Colorbar:
    """Adds a colour bar to the right of `axes`, whose width is `inches`, and returns it."""
    bar = axes.figure.colorbar(
        colours, cax=axes.inset_axes((1 + 0.15 / inches, 0, 0.15 / inches, 1)), extend=extend, extendfrac=0.03
    )
    bar.ax.set_xlabel(name, loc="left", labelpad=16)
    return bar


def text_colours(colours: ScalarMappable, values: np.ndarray) -> np.ndarray:
    """Returns "black" or "white" for each value, whichever is easier to read on that value's colour."""
    brightness = colours.to_rgba(values)[:, :3] @ [0.3, 0.59, 0.11]
    return np.where(brightness > 0.5, "black", "white")


def cell_numbers(values: np.ndarray, shown: np.ndarray) -> list[str]:
    """Formats values to about three digits for a plot's cells. Values that `shown` does not mark become ""."""
    sizes = abs(values[shown & (values != 0)])
    typical = np.quantile(sizes, 0.75) if sizes.size else 1
    places = max(2 - math.floor(math.log10(typical)), 0)
    form = f"z.{places}f" if 1e-3 <= typical < 1e6 else "z.2g"
    return [format(value, form).replace("-", "−") if show else "" for value, show in zip(values, shown, strict=True)]


def name_ticks(axis: Axis, names: Sequence[str], most: int = MOST_TICKS) -> None:
    """Labels an axis with `names`: all of them, or a few evenly spaced ones if there are more than `most`."""
    if len(names) <= most:
        axis.set_ticks(range(len(names)))
    else:
        first = int(names[0]) if names[0].isdecimal() else 0  # so that names 1 to 50 get ticks at 10, 20…
        ticks = MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]).tick_values(first, first + len(names) - 1)
        axis.set_ticks([tick - first for tick in ticks if 0 <= tick - first < len(names)])
    axis.set_ticklabels([literal(label(names[int(at)])) for at in axis.get_ticklocs()])

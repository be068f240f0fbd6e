"""Describes how a model's states are laid out as the cells of a grid, for plots."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from qcade_core.errors import UserError

WALL = -1
WALL_COLOUR = "#3a3a3a"
MARK_COLOURS = {"goal": "#1b7837", "pit": "#b2182b", "cliff": "#5c3a21"}


class Mark(NamedTuple):
    """Holds the kind and the label of a special cell, such as a goal. Only a "note" cell shows values as well."""

    kind: Literal["goal", "pit", "cliff", "note"]
    text: str


class Grid(NamedTuple):
    """Maps the cells of a rectangular grid to a model's states."""

    states: np.ndarray  # [rows, columns]: the state in each cell, or WALL
    marks: Mapping[int, Mark] = {}  # by state
    axes: tuple[str, str] = ("row", "column")
    row_0_below: bool = False  # as in a graph, and unlike a map
    ticks: Sequence[Sequence[str]] = ()  # the names of the rows and of the columns, if not their numbers

    @classmethod
    def row_by_row(cls, shape: tuple[int, int], n_states: int) -> Self:
        if len(shape) != 2 or min(shape) < 1 or shape[0] * shape[1] != n_states:
            raise UserError(f"grid must be (rows, columns) with {n_states:,} cells, not {shape}.")
        return cls(np.arange(n_states).reshape(shape))

    def cells(self) -> np.ndarray:
        """Returns each state's row and column, as an array [S, 2]."""
        cells = np.argwhere(self.states != WALL)
        return cells[np.argsort(self.states[self.states != WALL])]

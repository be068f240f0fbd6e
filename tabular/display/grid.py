"""Where a model's states lie on a page."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from qcade_core.errors import UserError

WALL = -1
WALL_COLOUR = "#3a3a3a"
MARK_COLOURS = {"goal": "#1b7837", "pit": "#b2182b", "cliff": "#5c3a21"}


class Mark(NamedTuple):
    """What a picture shows of a special cell. An agent acts only in those of the kind "note"."""

    kind: Literal["goal", "pit", "cliff", "note"]
    text: str


class Grid(NamedTuple):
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
        """[S, 2]: each state's row and column."""
        cells = np.argwhere(self.states != WALL)
        return cells[np.argsort(self.states[self.states != WALL])]

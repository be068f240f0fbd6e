"""Defines the input of a plot of values, which is the same for a solved model and a learned policy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabular.display.grid import Grid


class Values(NamedTuple):
    """Holds the values, names and layout that one plot shows."""

    title: str
    states: Sequence[str]
    actions: Sequence[str]
    v: np.ndarray  # [S]
    q: np.ndarray  # [S, A]; not finite for an illegal action
    chosen: np.ndarray  # [S, A]: the actions to mark
    costs: bool = False
    grid: Grid | None = None
    start: int | None = None  # the state in which every episode starts, if there is one
    path: Sequence[int] = ()  # the states that the policy passes through

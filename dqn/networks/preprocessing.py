"""Turns raw observations into a torso's input. This is part of the network, so acting, learning and export agree."""

import math

import torch
from torch import Tensor, nn

from qcade_core.observation_space import ObservationSpace

TRACK_SHARE = 0.1  # how far `track` moves the centring


class Preprocessing(nn.Module):
    shape: tuple[int, ...]  # of one input, as the torso gets it

    def calibrate(self, observations: Tensor) -> None:
        """Fits the centring and scaling of the inputs to observations from random play."""

    def track(self, observations: Tensor) -> None:
        """Moves the centring and scaling a little way toward those of newer observations."""


class Vectors(Preprocessing):
    """Flattens each observation and standardises it: (x − mean) / spread."""

    mean: Tensor
    spread: Tensor

    def __init__(self, space: ObservationSpace) -> None:
        super().__init__()
        self.shape = (math.prod(space.shape),)
        self.register_buffer("mean", torch.zeros(self.shape))
        self.register_buffer("spread", torch.ones(self.shape))

    def calibrate(self, observations: Tensor) -> None:
        spread, mean = torch.std_mean(observations.reshape(-1, *self.shape), 0, correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(torch.where(spread > 0, spread, torch.where(mean == 0, 1, mean.abs())))

    def track(self, observations: Tensor) -> None:
        """Moves the mean and spread toward those of newer observations. A constant feature keeps its spread."""
        spread, mean = torch.std_mean(observations.reshape(-1, *self.shape), 0, correction=0)
        self.mean.lerp_(mean, TRACK_SHARE)
        self.spread.lerp_(torch.where(spread > 0, spread, self.spread), TRACK_SHARE)

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        return (observations.reshape(-1, *self.shape) - self.mean) / self.spread


class Columns(Preprocessing):
    """Encodes the rows of a table: standardised numbers, a flag for each blank cell, and one-hot categories.

    A numeric column with only a few distinct values is also one-hot encoded, so that the network can tell neighbouring
    values apart. A new value between two of them counts partly as each.
    """

    numeric: Tensor
    blank: Tensor
    coded: Tensor
    levels: Tensor
    slopes: Tensor

    def __init__(self, space: ObservationSpace) -> None:
        super().__init__()
        columns = list(enumerate(space.columns * space.frames))
        numeric = [place for place, column in columns if not column.categories]
        blank = [place for place, column in columns if column.has_blanks]
        coded, levels, slopes = [], [], []
        for place, column in columns:
            values = list(column.levels or range(len(column.categories)))
            ends = [-1, len(values)] if column.categories else [-math.inf, math.inf]
            for below, value, above in zip([ends[0], *values], values, [*values[1:], ends[1]], strict=False):
                coded.append(place)
                levels.append(value)
                slopes.append((1 / (value - below), 1 / (above - value)))
        self.numbers = Vectors(ObservationSpace("vector", (len(numeric),), "float32"))
        self._width, self.shape = len(columns), (len(numeric) + len(blank) + len(coded),)
        for name, places in (("numeric", numeric), ("blank", blank), ("coded", coded)):
            self.register_buffer(name, torch.tensor(places, dtype=torch.long), persistent=False)
        self.register_buffer("levels", torch.tensor(levels, dtype=torch.float32), persistent=False)
        self.register_buffer("slopes", torch.tensor(slopes, dtype=torch.float32).reshape(-1, 2).T, persistent=False)

    def calibrate(self, observations: Tensor) -> None:
        if len(self.numeric):
            self.numbers.calibrate(self._filled_numbers(observations))

    def track(self, observations: Tensor) -> None:
        if len(self.numeric):
            self.numbers.track(self._filled_numbers(observations))

    def _filled_numbers(self, observations: Tensor) -> Tensor:
        numbers = observations.reshape(-1, self._width)[:, self.numeric]
        return torch.where(numbers.isnan(), numbers.nanmean(0).nan_to_num(), numbers)

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        rows, inputs = observations.reshape(-1, self._width), []
        if len(self.numeric):
            inputs.append(self.numbers(rows.index_select(1, self.numeric)))
        if len(self.blank):
            inputs.append(rows.index_select(1, self.blank).isnan().float())
        if len(self.coded):
            beyond = rows.index_select(1, self.coded) - self.levels
            inputs.append((1 - torch.maximum(-beyond * self.slopes[0], beyond * self.slopes[1])).relu())
        joined = torch.cat(inputs, 1)
        return joined.masked_fill(joined.isnan(), 0)


class OneHot(Preprocessing):
    """Encodes each number of a discrete observation as a one-hot vector, and joins the vectors."""

    offsets: Tensor

    def __init__(self, space: ObservationSpace) -> None:
        super().__init__()
        self.shape = (sum(space.sizes),)
        offsets = [sum(space.sizes[:part]) - start for part, start in enumerate(space.starts)]
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        places = observations.reshape(-1, len(self.offsets)) + self.offsets
        return torch.zeros(places.shape[0], *self.shape, device=places.device).scatter_(1, places, 1.0)

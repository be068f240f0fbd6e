"""Describes an observation space with plain values, and encodes each observation as one array."""

import dataclasses
import functools
import math
import operator
from typing import Any, Literal, Self

import numpy as np

from qcade_core.columns import Column, NameIndex
from qcade_core.errors import SpaceError, UserError, brief, did_you_mean

Path = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class ObservationSpace:
    """Describes a whole observation, or one part of a Dict or Tuple observation."""

    kind: Literal["discrete", "vector", "image", "mixed"]
    shape: tuple[int, ...]  # of one observation as an array: () for Discrete, (3,) for Blackjack
    dtype: str
    sizes: tuple[int, ...] = ()  # discrete: how many values each number takes,
    starts: tuple[int, ...] = ()  # and the lowest of them
    channels_last: bool = False  # image
    frames: int = 1  # stacked along the first axis

    # Of a Dict or Tuple: its parts, which lie end to end in each frame, and those that cannot be learned from
    parts: tuple["ObservationSpace", ...] = ()
    left_out: tuple[str, ...] = ()
    path: Path = ()  # a part's keys in the whole

    # Of a log
    state_names: tuple[Any, ...] = ()  # in order, where its states are not numbered consecutively
    columns: tuple[Column, ...] = ()  # one for each number of a frame

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Reads the observation's fields from a checkpoint's spaces, and ignores the action's."""
        names = {field.name for field in dataclasses.fields(cls)}
        plain: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items() if k in names}
        if plain["kind"] == "image" and "channels_last" not in plain:  # as releases before 0.3 read it
            shape = plain["shape"]
            plain["channels_last"] = len(shape) == 2 or shape[2] < shape[0] or shape[0] == shape[1]
        plain["parts"] = tuple(map(cls.from_dict, plain.get("parts", ())))
        plain["columns"] = tuple(map(Column.from_dict, plain.get("columns", ())))
        return cls(**plain)

    def stacked(self, frames: int) -> Self:
        if frames == 1:
            return self
        channels_last = self.channels_last and len(self.shape) > 2  # grey frames become the channels
        shape, sizes, starts = (frames, *self.shape), self.sizes * frames, self.starts * frames
        return dataclasses.replace(
            self, shape=shape, sizes=sizes, starts=starts, frames=frames, channels_last=channels_last
        )

    def unstacked(self) -> Self:
        if self.frames == 1:
            return self
        each = len(self.sizes) // self.frames
        return dataclasses.replace(
            self, shape=self.shape[1:], frames=1, sizes=self.sizes[:each], starts=self.starts[:each]
        )

    @property
    def outline(self) -> str:
        """The shapes and ranges in words, leaving out choices such as the image layout and the order of the parts."""
        parts = sorted(
            f"{part.name} {part.shape}{list(part.sizes) or ''}{list(part.starts) if any(part.starts) else ''}"
            for part in self.leaves
        )
        stack = f" × {self.shape[0]}" if self.parts and self.frames > 1 else ""
        return f"{', '.join(map(str.strip, parts))}{stack}"

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def headings(self) -> list[str]:
        """The names of the table's columns that make up an observation. Empty unless a table was learned from."""
        return [column.name for column in self.columns if column.name]

    @property
    def leaves(self) -> tuple["ObservationSpace", ...]:
        """The parts of a Dict or Tuple, or else this space alone."""
        return self.parts or (self,)

    @property
    def images(self) -> list["ObservationSpace"]:
        return [part for part in self.leaves if part.kind == "image"]

    @property
    def states(self) -> int:
        return math.prod(self.sizes)

    def state_index(self, observations: Any) -> Any:
        """Returns the row-major state number, from 0, of one discrete observation or of each in an array."""
        array = np.asarray(observations)
        numbers = array.reshape(*array.shape[: array.ndim - len(self.shape)], len(self.sizes)) - self.starts
        return np.ravel_multi_index(tuple(np.moveaxis(numbers, -1, 0)), self.sizes)

    def encode(self, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Converts what the environment gives to a new array [*batch, *shape]. Raises SpaceError if it does not fit."""
        if self.state_names:
            return self._as_array(self._position_of(observation), batch + self.shape)
        if not self.parts:
            return self._as_array(observation, batch + self.shape)
        leading = batch + self.shape[:-1]
        return self.join([part.encode(part.within(observation), leading) for part in self.parts], batch)

    def join(self, parts: list[np.ndarray], batch: tuple[int, ...] = ()) -> np.ndarray:
        """Flattens one array for each part, and joins them into one array [*batch, *shape]."""
        pieces = [part.reshape(*batch, *self.shape[:-1], -1) for part in parts]
        if self.dtype == "uint8":  # images stay bytes, and the other parts ride along as theirs
            return np.concatenate([piece.view(np.uint8) for piece in pieces], -1)
        return np.concatenate(pieces, -1, dtype=self.dtype)

    def _position_of(self, state: Any) -> Any:
        if np.ndim(state):
            return [self._position_of(each) for each in state]
        position = self._state_positions.find(state)
        if position is None:
            hint = did_you_mean(str(state), map(str, self.state_names[:1000]))
            raise UserError(f"The log had no state {brief(state)}, so nothing is known of it.{hint}")
        return position

    @functools.cached_property
    def _state_positions(self) -> NameIndex:
        return NameIndex(self.state_names)

    def within(self, whole: Any) -> Any:
        """Picks this part out of a whole Dict or Tuple observation."""
        try:
            return functools.reduce(operator.getitem, self.path, whole)
        except (LookupError, TypeError):
            raise SpaceError(f"The observation has no part {self.name!r}, which the observation_space names.") from None

    def _as_array(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        if self.sizes and self._is_plainly_valid(value, shape):
            return np.array(value, np.int64)
        raw = np.asarray(value) if not isinstance(value, tuple) else self._from_tuple(value, shape)
        if raw.dtype.kind not in "biuf":
            raise self._error(f"is {brief(value)}, where the observation_space has numbers")
        if raw.shape != shape:
            if raw.squeeze().shape != tuple(side for side in shape if side != 1):
                raise self._error(f"has shape {raw.shape}, where the observation_space has {shape}")
            raw = raw.reshape(shape)
        if raw.dtype.kind == "f" and not np.isfinite(raw).all():
            raise self._error("holds NaN or infinity, where it must be finite")
        array = raw.astype(self.dtype, order="C")
        if raw.dtype != array.dtype and array.dtype.kind != "f" and (array != raw).any():
            raise self._error(f"holds {raw[array != raw][0]}, which the observation_space's {self.dtype} cannot")
        if self.sizes:
            numbers = array.reshape(-1, len(self.sizes)) - self.starts
            outside = ((numbers < 0) | (numbers >= self.sizes)).any(1)
            if outside.any():
                found = (numbers[outside][0] + self.starts).squeeze()
                raise self._error(
                    f"is {found}, outside the observation_space of whole numbers, {ranges(self.starts, self.sizes)}"
                )
        return array

    def _is_plainly_valid(self, value: Any, shape: tuple[int, ...]) -> bool:
        """Returns whether a discrete observation is in range. It avoids NumPy, which is slower than a tabular step."""
        if not shape:
            return isinstance(value, int | np.integer) and 0 <= int(value) - self.starts[0] < self.sizes[0]
        return (
            isinstance(value, tuple | list)
            and (len(value),) == shape == (len(self.sizes),)
            and all(
                isinstance(number, int | np.integer) and 0 <= int(number) - start < size
                for number, start, size in zip(value, self.starts, self.sizes, strict=True)
            )
        )

    def _from_tuple(self, value: tuple[Any, ...], shape: tuple[int, ...]) -> np.ndarray:
        """Converts a tuple to an array. Gymnasium gives a batch or stack of Tuple observations as one array a part."""
        try:
            by_part = self.kind == "discrete" and isinstance(value[0], np.ndarray) and len(value) == shape[-1]
            return np.stack(value, -1) if by_part else np.asarray(value)
        except (ValueError, LookupError):
            raise self._error(f"is {brief(value)}, where the observation_space has shape {shape}") from None

    def _error(self, fault: str) -> SpaceError:
        return SpaceError(f"The observation{f' part {self.name!r}' if self.path else ''} {fault}.")


def width(part: ObservationSpace, whole_dtype: str) -> int:
    """Returns how many elements of an encoded frame this part occupies."""
    return math.prod(part.shape) * (np.dtype(part.dtype).itemsize if whole_dtype == "uint8" else 1)


def ranges(starts: tuple[int, ...], sizes: tuple[int, ...]) -> str:
    """Returns the first few ranges of whole numbers in words, such as "0 to 4, 1 to 6"."""
    return ", ".join(f"{start} to {start + size - 1}" for start, size in zip(starts[:8], sizes[:8], strict=True))

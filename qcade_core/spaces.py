"""Observation and action spaces as plain values, and the way between Gymnasium's values and a learner's arrays.

A learner sees each observation as one array, and each action as one number.
"""

import dataclasses
import functools
import math
import operator
from typing import Any, Literal, Self

import numpy as np

from qcade_core.columns import Column, NameIndex
from qcade_core.errors import UserError, did_you_mean

MOST_ACTIONS = 2**15  # of a network, and of a MultiDiscrete or MultiBinary space, whose combinations each count

Path = tuple[str | int, ...]


class Misfit(UserError):
    """A value that its space cannot hold."""


@dataclasses.dataclass(frozen=True)
class Spaces:
    kind: Literal["discrete", "vector", "image", "mixed"]
    shape: tuple[int, ...]  # of one observation as an array: () for Discrete, (3,) for Blackjack
    dtype: str
    actions: int = 0
    first_action: int = 0
    sizes: tuple[int, ...] = ()  # discrete: how many values each number takes,
    starts: tuple[int, ...] = ()  # and the lowest of them
    channels_last: bool = False  # image
    frames: int = 1  # stacked along the first axis

    # Of a Dict or Tuple: its parts, which lie end to end in each frame, and those that cannot be learned from
    parts: tuple["Spaces", ...] = ()
    left_out: tuple[str, ...] = ()
    path: Path = ()  # a part's keys in the whole

    # Of a MultiDiscrete or MultiBinary action, whose combinations are numbered row-major
    action_shape: tuple[int, ...] = ()
    action_sizes: tuple[int, ...] = ()
    action_starts: tuple[int, ...] = ()
    action_dtype: str = "int64"

    # Of a log's states and actions, in order, where they are not numbered consecutively
    state_names: tuple[Any, ...] = ()
    action_names: tuple[Any, ...] = ()
    columns: tuple[Column, ...] = ()  # of a log: one for each number of a frame
    action_labels: tuple[Any, ...] = ()  # what a log calls the actions, where its environment numbers them

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        plain: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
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

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy for `other` can play here, however either reads its numbers or orders its parts."""
        return self.outline == other.outline

    @property
    def outline(self) -> str:
        """The spaces in words, without what is only a way of reading them."""
        parts = sorted(
            f"{part.name} {part.shape}{list(part.sizes) or ''}{list(part.starts) if any(part.starts) else ''}"
            for part in self.parts or (self,)
        )
        stack = f" × {self.shape[0]}" if self.parts and self.frames > 1 else ""
        actions = " × ".join(map(str, self.action_sizes or [self.actions])) + (
            f" from {self.first_action}" if self.first_action else ""
        )
        return f"observations {', '.join(map(str.strip, parts))}{stack} and {actions} actions"

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def headings(self) -> list[str]:
        """The names of the table's columns that make an observation; none unless a table was learned from."""
        return [column.name for column in self.columns if column.name]

    @property
    def images(self) -> list["Spaces"]:
        return [part for part in self.parts or (self,) if part.kind == "image"]

    @property
    def states(self) -> int:
        return math.prod(self.sizes)

    def state_index(self, observations: Any) -> Any:
        """Numbers discrete observations from 0, row-major: one observation, or an array of them."""
        array = np.asarray(observations)
        numbers = array.reshape(*array.shape[: array.ndim - len(self.shape)], len(self.sizes)) - self.starts
        return np.ravel_multi_index(tuple(np.moveaxis(numbers, -1, 0)), self.sizes)

    def encode(self, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """A new array [*batch, *shape] from what the environment gives. Raises Misfit."""
        if self.state_names:
            return self._as_array(self._position_of(observation), batch + self.shape)
        if not self.parts:
            return self._as_array(observation, batch + self.shape)
        leading = batch + self.shape[:-1]
        return self.join([part.encode(part.within(observation), leading) for part in self.parts], batch)

    def join(self, parts: list[np.ndarray], batch: tuple[int, ...] = ()) -> np.ndarray:
        """One array [*batch, *shape] from an array for each part."""
        pieces = [part.reshape(*batch, *self.shape[:-1], -1) for part in parts]
        if self.dtype == "uint8":  # images stay bytes, and the other parts ride along as theirs
            return np.concatenate([piece.view(np.uint8) for piece in pieces], -1)
        return np.concatenate(pieces, -1, dtype=self.dtype)

    def action(self, index: int) -> Any:
        """What `env.step` takes for an action counted from 0."""
        if self.action_names:
            return self.action_names[index]
        if not self.action_sizes:
            return index + self.first_action
        choices = np.add(np.unravel_index(index, self.action_sizes), self.action_starts)
        return choices.astype(self.action_dtype).reshape(self.action_shape)

    def action_index(self, action: Any, batch: tuple[int, ...] = ()) -> Any:
        """The reverse of `action`, for one or for a batch. Raises Misfit."""
        sizes, starts = self.action_sizes or (self.actions,), self.action_starts or (self.first_action,)
        try:
            choices = np.reshape(action, (*batch, len(sizes))) - starts
            if (choices % 1 == 0).all():
                return np.ravel_multi_index(tuple(np.moveaxis(choices.astype(int), -1, 0)), sizes)
        except (ValueError, TypeError):
            pass
        raise Misfit(f"The action {_brief(action)} is outside the action_space, which has {_ranges(starts, sizes)}.")

    def _position_of(self, state: Any) -> Any:
        if np.ndim(state):
            return [self._position_of(each) for each in state]
        if (position := self._state_positions.find(state)) is None:
            hint = did_you_mean(str(state), map(str, self.state_names[:1000]))
            raise UserError(f"The log had no state {_brief(state)}, so nothing is known of it.{hint}")
        return position

    @functools.cached_property
    def _state_positions(self) -> NameIndex:
        return NameIndex(self.state_names)

    def within(self, whole: Any) -> Any:
        try:
            return functools.reduce(operator.getitem, self.path, whole)
        except (LookupError, TypeError):
            raise Misfit(f"The observation has no part {self.name!r}, which the observation_space names.") from None

    def _as_array(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        if self.sizes and self._is_plainly_valid(value, shape):
            return np.array(value, np.int64)
        raw = np.asarray(value) if not isinstance(value, tuple) else self._from_tuple(value, shape)
        if raw.dtype.kind not in "biuf":
            raise self._misfit(f"is {_brief(value)}, where the observation_space has numbers")
        if raw.shape != shape:
            if raw.squeeze().shape != tuple(side for side in shape if side != 1):
                raise self._misfit(f"has shape {raw.shape}, where the observation_space has {shape}")
            raw = raw.reshape(shape)
        if raw.dtype.kind == "f" and not np.isfinite(raw).all():
            raise self._misfit("holds NaN or infinity, where it must be finite")
        array = raw.astype(self.dtype, order="C")
        if raw.dtype != array.dtype and array.dtype.kind != "f" and (array != raw).any():
            raise self._misfit(f"holds {raw[array != raw][0]}, which the observation_space's {self.dtype} cannot")
        if self.sizes:
            numbers = array.reshape(-1, len(self.sizes)) - self.starts
            if (outside := ((numbers < 0) | (numbers >= self.sizes)).any(1)).any():
                found = (numbers[outside][0] + self.starts).squeeze()
                raise self._misfit(
                    f"is {found}, outside the observation_space of whole numbers, {_ranges(self.starts, self.sizes)}"
                )
        return array

    def _is_plainly_valid(self, value: Any, shape: tuple[int, ...]) -> bool:
        """Of a discrete observation, in plain Python: NumPy's checks would take longer than a table's whole step."""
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
        """Gymnasium batches and stacks a Tuple of Discretes part by part."""
        try:
            by_part = self.kind == "discrete" and isinstance(value[0], np.ndarray) and len(value) == shape[-1]
            return np.stack(value, -1) if by_part else np.asarray(value)
        except (ValueError, LookupError):
            raise self._misfit(f"is {_brief(value)}, where the observation_space has shape {shape}") from None

    def _misfit(self, fault: str) -> Misfit:
        return Misfit(f"The observation{f' part {self.name!r}' if self.path else ''} {fault}.")


def width(part: Spaces, whole_dtype: str) -> int:
    """How many of the whole's numbers a part takes in each frame."""
    return math.prod(part.shape) * (np.dtype(part.dtype).itemsize if whole_dtype == "uint8" else 1)


def _ranges(starts: tuple[int, ...], sizes: tuple[int, ...]) -> str:
    return ", ".join(f"{start} to {start + size - 1}" for start, size in zip(starts[:8], sizes[:8], strict=True))


def _brief(value: Any) -> str:
    return " ".join(repr(value).split())[:60]

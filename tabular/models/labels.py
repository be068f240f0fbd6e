"""Converts the names of a model's states or actions to positions counted from 0."""

import collections
import contextlib
import functools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from qcade_core.errors import UserError, did_you_mean


class Positions(np.ndarray):
    """Marks an array as holding positions, so that its numbers are never mistaken for numeric names."""


class Labels:
    """Holds the names of a model's states or actions, and looks up their positions."""

    def __init__(self, kind: str, count: int, names: Sequence[Any] | None) -> None:
        """Checks and stores the names. `kind` is "state" or "action". The default names are "0", "1" and so on."""
        if isinstance(names, set | frozenset):
            raise UserError(f"A set has no order, so it cannot name the {kind}s. Give a list.")
        self.kind, self.count = kind, count
        self._given = None if names is None else list(map(str, names))
        if self._given is None:
            return
        if len(self._given) != count:
            raise UserError(f"The model has {count:,} {kind}s, and {len(self._given):,} names for them. Give one each.")
        if len(set(self._given)) < count:
            twice = collections.Counter(self._given).most_common(1)[0][0]
            raise UserError(f"Two {kind}s are called {twice!r}. Rename one.")

    @functools.cached_property
    def names(self) -> list[str]:
        return self._given or list(map(str, range(self.count)))

    @functools.cached_property
    def numbers_are_names(self) -> bool:
        """True if some name is a number that differs from its position, as in [-1, 0, 1] or [1, 2, 3]."""
        return self._given is not None and any(number != at for number, at in self._by_number.items())

    def find(self, key: Any) -> int | None:
        """Returns the position of the name `key`, or None. A number is a position, unless `numbers_are_names`."""
        if isinstance(key, numbers.Integral) and not self.numbers_are_names:
            return int(key) if 0 <= int(key) < self.count else None
        if isinstance(key, numbers.Real) and str(key) not in self._by_name:
            return self._by_number.get(float(key))
        return self._by_name.get(str(key))

    def index(self, key: Any) -> int:
        """Returns the position of the name `key` as `find` does, but raises an error if there is no such name."""
        position = self.find(key)
        if position is not None:
            return position
        names = self.names[:1000]
        listing = f" It has {', '.join(names[:8])}{', …' if self.count > 8 else '.'}"
        hint = isinstance(key, str) and did_you_mean(key, names)
        raise UserError(f"The model has no {self.kind} {key!r}.{hint or listing}")

    def indices(self, keys: np.ndarray) -> np.ndarray:
        """Converts an array of names or positions to positions. Refuses numbers that could mean either."""
        could_be_positions = keys.dtype.kind in "iu" and bool(((keys >= 0) & (keys < self.count)).all())
        if could_be_positions and (isinstance(keys, Positions) or not self.numbers_are_names):
            return np.asarray(keys)
        if not could_be_positions:
            return np.array([self.index(key) for key in keys.tolist()], int)
        by_name = [self.find(key) for key in keys.tolist()]
        if None not in by_name and by_name != keys.tolist():
            raise UserError(
                f"These numbers could be the names of {self.kind}s, or their positions. Give the names as text: "
                f"[str(name) for name in names], or [mdp.{self.kind}s[i] for i in positions]."
            )
        return np.asarray(keys)

    @functools.cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @functools.cached_property
    def _by_number(self) -> dict[float, int]:
        found: dict[float, int] = {}
        for position, name in enumerate(self.names):
            with contextlib.suppress(ValueError):
                found.setdefault(float(name), position)
        return found

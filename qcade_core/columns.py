"""Describes the columns of the log that a policy learned from, so that new rows can be matched to them by name."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any, Self

from qcade_core.errors import UserError, did_you_mean
from qcade_core.tables.names import as_clean_name, as_name
from qcade_core.tables.numbers import parse_number

UNKNOWN = -1  # the code of a blank, in a column of categories that had no blanks in the log


@dataclasses.dataclass(frozen=True)
class Column:
    """Describes one input of a policy. A category is encoded as its position, and a missing number as NaN."""

    name: str = ""  # none for a log of arrays
    categories: tuple[str, ...] = ()  # none for a column of numbers
    levels: tuple[float, ...] = ()  # the values of a number that takes only a few. The network gets an input for each
    has_blanks: bool = False

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        plain: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**plain)

    @property
    def is_plain(self) -> bool:
        """True if the network takes this input unchanged, with no encoding of categories, blanks or levels."""
        return not (self.name or self.levels)

    @property
    def dtype(self) -> str:
        """The type of this column's input in an exported ONNX model."""
        return "bool" if self.categories == ("False", "True") else "string" if self.categories else "float32"

    def describe(self) -> str:
        kind = f" ({len(self.categories):,} categories)" if self.categories else " (with blanks)" * self.has_blanks
        return self.name + kind

    def encode(self, value: Any) -> float:
        """Returns the number that encodes one cell: its value, its category's position, or NaN for a blank number."""
        name = as_clean_name(value)
        if self.categories:
            return self._position(name)
        try:
            return parse_number({"True": "1", "False": "0"}.get(name, name), ".") if name else math.nan
        except ValueError:
            raise UserError(f"the {self.name} {name[:40]!r} is not a number. Give a number, or a blank.") from None

    def _position(self, name: str) -> int:
        position = self._positions.find(name)
        if position is None and name in ("0", "1"):
            position = self._positions.find(str(name == "1"))
        if position is None and name:
            known = ", ".join(repr(each[:30]) for each in self.categories[-3:])
            hint = did_you_mean(name, self.categories) or f" Use one that it had, such as {known}, or a blank."
            raise UserError(f"the log had no {self.name} {name[:60]!r}.{hint}")
        return UNKNOWN if position is None else position

    @functools.cached_property
    def _positions(self) -> "NameIndex":
        return NameIndex(self.categories)


class NameIndex:
    """Looks up a name's position in a list. Letter case is ignored, unless two names differ only in case."""

    def __init__(self, names: Iterable[Any]) -> None:
        self._exact = {as_name(name): position for position, name in enumerate(names)}
        self._caseless: dict[str, int | None] = {}
        for name, position in self._exact.items():
            self._caseless[name.casefold()] = None if name.casefold() in self._caseless else position

    def find(self, value: Any) -> int | None:
        name = as_name(value)
        return self._exact.get(name, self._caseless.get(name.casefold()))

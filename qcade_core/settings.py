"""Settings as dataclass fields: one declaration gives the flag, its help, its TOML key and its checks."""

import dataclasses
import functools
import json
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Literal, Self

from qcade_core.errors import UserError, did_you_mean


def setting(
    default: Any,
    help: str,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    resumable: bool = False,
    only: str | None = None,
) -> Any:
    """A field within [low, high]. `resumable` ones may change on resume; `only` names the tasks it acts on."""
    metadata = {"help": help, "low": low, "high": high, "resumable": resumable, "only": only}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checked on construction. Values may be text, as typed on a command line."""

    def __post_init__(self) -> None:
        for name in self.fields():
            object.__setattr__(self, name, self.parse(name, getattr(self, name)))
        self.check()

    def check(self) -> None:
        """Refuse combinations that make no sense."""

    @classmethod
    def fields(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls)}

    @classmethod
    def parse(cls, name: str, value: Any) -> Any:
        fields = cls.fields()
        if name not in fields:
            hint = did_you_mean(flag(name), map(flag, fields)) or " See: qcade train --help"
            raise UserError(f"Unknown setting {flag(name)}.{hint}")
        try:
            return _convert(value, _hints(cls)[name], fields[name].metadata)
        except _Expected as expected:
            raise UserError(f"{flag(name)} must be {expected}, not {str(value)[:60]!r}.") from None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{name: cls.parse(name, value) for name, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        """Plain values that TOML and JSON can both hold; a setting that is None is left out."""
        values = json.loads(json.dumps(dataclasses.asdict(self)))
        return {name: value for name, value in values.items() if value is not None}


class _Expected(Exception):
    """Says what a value should have been."""


_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _convert(value: Any, kind: Any, limits: Mapping[str, Any]) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _convert(value, arguments[0], limits)
    if origin is Literal:
        if str(value).lower() not in arguments:
            raise _Expected("one of " + ", ".join(arguments))
        return str(value).lower()
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        if not 1 <= len(items) <= 16:
            raise _Expected("a list of 1 to 16 numbers")
        return tuple(_convert(item, arguments[0], limits) for item in items)
    if origin is dict:
        try:
            return json.loads(json.dumps({**value}, allow_nan=False))
        except (TypeError, ValueError):
            raise _Expected("a table of plain values (numbers, text, lists)") from None
    if kind is bool:
        if str(value).lower() not in ("true", "false"):
            raise _Expected("true or false")
        return str(value).lower() == "true"
    if kind is str:
        if not isinstance(value, str):
            raise _Expected("text")
        return value
    return _number(value, kind, limits["low"], limits["high"])


def _number(value: Any, kind: type, low: float, high: float) -> int | float:
    wanted = "a whole number" if kind is int else "a number"
    if high < math.inf:
        wanted += f" from {low:,.12g} to {high:,.12g}"
    elif low > -math.inf:
        wanted += f" of at least {low:,.12g}"
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise _Expected(wanted)
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise _Expected(wanted) from None
    if not math.isfinite(number) or not low <= number <= high or (kind is int and not number.is_integer()):
        raise _Expected(wanted)
    return int(Decimal(str(value))) if kind is int else number

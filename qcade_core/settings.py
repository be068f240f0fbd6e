"""Declares settings as dataclass fields. One declaration gives the flag, its help, its TOML key and its checks."""

import dataclasses
import functools
import json
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Self

import tomli_w

from qcade_core.errors import UserError, did_you_mean
from qcade_core.task import Task

CUSTOM = "custom"  # the value of a setting that the user gave a function for
TUPLE = "__tuple__"


class When(NamedTuple):
    """A condition for a setting to have any effect, with the message to show if it is given when that fails."""

    holds: Callable[[Any, Task], bool]  # of the run's config and task
    otherwise: str


def given(flags: str, holds: Callable[[Any], bool]) -> When:
    return When(lambda config, _: holds(config), f"has no effect without {flags}. Add that, or leave it out.")


def acts_on(tasks: str, holds: Callable[[Task], bool]) -> When:
    return When(lambda _, task: holds(task), f"acts on {tasks} only. Leave it out.")


def setting(
    default: Any,
    help: str,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    resumable: bool = False,
    when: When | list[When] | None = None,
    replaces: str = "",
) -> Any:
    """Declares one setting, and returns its dataclass field.

    Args:
        default: The value when neither a preset nor the user sets one.
        help: The text for --help.
        low: The smallest number allowed.
        high: The largest number allowed.
        resumable: Whether it may be changed when a run is resumed.
        when: Conditions that must all hold, or giving the flag is an error.
        replaces: Names of other settings, separated by spaces. If the user sets this one, a preset's values for those
            are dropped.
    """
    conditions = [when] if isinstance(when, When) else when or []
    metadata = {
        "help": help,
        "low": low,
        "high": high,
        "resumable": resumable,
        "when": conditions,
        "replaces": replaces.split(),
    }
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Settings:
    """A group of settings, which are converted and checked on construction. Values may be given as text."""

    def __post_init__(self) -> None:
        for name in self.fields():
            object.__setattr__(self, name, self.parse(name, getattr(self, name)))
        self.check()

    def check(self) -> None:
        """Raises UserError for a combination of settings that makes no sense. Subclasses extend it."""

    def inactive_settings(self, task: Task) -> dict[str, str]:
        """Returns the settings that would have no effect in this run, each with a message that says why."""
        return {
            name: f"{flag(name)} {when.otherwise}"
            for name, field in self.fields().items()
            for when in reversed(field.metadata["when"])
            if not when.holds(self, task)
        }

    @classmethod
    @functools.cache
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
            if isinstance(value, dict):  # not shown, since it may hold a secret
                raise UserError(f"{flag(name)} must be {expected}.") from None
            found = "a function" if str(value) == CUSTOM else repr(str(value)[:60])
            raise UserError(f"{flag(name)} must be {expected}, not {found}.") from None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{name: cls.parse(name, value) for name, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        """Returns the settings as values that TOML and JSON can both hold. A setting that is None is left out."""
        values = {
            name: _tuples_marked(value) if isinstance(value, dict) else value
            for name, value in dataclasses.asdict(self).items()
        }
        values = json.loads(json.dumps(values))
        return {name: value for name, value in values.items() if value is not None}


class _Expected(Exception):
    """Raised for a value of the wrong kind. Its message describes the kind that was expected."""


_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _convert(value: Any, kind: Any, limits: Mapping[str, Any]) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _convert(value, arguments[0], limits)
    if origin is Literal:
        if str(value).lower() not in arguments:
            raise _Expected("one of " + ", ".join(arguments))
        return str(value).lower()
    if kind == tuple[str, ...]:
        return tuple(_convert(item, str, limits) for item in (value if isinstance(value, list | tuple) else [value]))
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        if not 1 <= len(items) <= 16:
            raise _Expected("a list of 1 to 16 numbers")
        return tuple(_convert(item, arguments[0], limits) for item in items)
    if origin is dict:
        try:
            tomli_w.dumps({**value})  # refuses None, and keys that JSON would turn into text
            return json.loads(json.dumps(_tuples_marked({**value}), allow_nan=False), object_hook=_tuple_unmarked)
        except (TypeError, ValueError):
            raise _Expected(
                "a table of finite numbers, text, true, false and lists, with text for keys: config.toml cannot hold "
                "None or an object. Leave those out, or set them in a function that makes the environment"
            ) from None
    if kind is bool:
        if str(value).lower() not in ("true", "false"):
            raise _Expected("true or false")
        return str(value).lower() == "true"
    if kind is str:
        if not isinstance(value, str):
            raise _Expected("text")
        return value
    return _number(value, kind, limits["low"], limits["high"])


def _tuples_marked(value: Any) -> Any:
    """Wraps each tuple in a marked dict, so that it is still a tuple after being stored as TOML or JSON."""
    if isinstance(value, dict):
        return {key: _tuples_marked(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(_tuples_marked, value))
        return {TUPLE: items} if isinstance(value, tuple) else items
    return value


def _tuple_unmarked(table: dict[str, Any]) -> Any:
    return tuple(table[TUPLE]) if table.keys() == {TUPLE} else table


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

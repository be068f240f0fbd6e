"""Every setting as a command-line flag, in its group."""

import argparse
import inspect
import typing
from collections.abc import Collection
from typing import Any

from qcade.algorithms import ALGORITHMS, all_settings
from qcade.runs.environments import parse_env_kwargs
from qcade_core.errors import UserError
from qcade_core.settings import CUSTOM, Settings, flag

PRECEDENCE = "Defaults < preset < --config file < flags. The defaults shown are those beneath any preset."


def add_setting_flags(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    """argparse only collects the text, which `Settings.parse` reads as it does a file's values and Python's.

    pydantic and tyro would add 0.15 s to each command, and take neither 1e6 for a whole number nor a preset's values.
    """
    parser.epilog = PRECEDENCE
    added: dict[str, argparse.Action] = {}
    for settings, algos in _groups().items():
        scope = "" if len(algos) == len(ALGORITHMS) else f" (--algo {', '.join(algos)})"
        group = parser.add_argument_group(f"{settings.__doc__}{scope}")
        kinds = typing.get_type_hints(settings)
        for name in inspect.get_annotations(settings):
            if name in without or kinds[name] == typing.Literal[CUSTOM] | None:  # only Python can pass a function
                continue
            text = _help(name, settings).replace("%", "%%")
            if name in added:
                added[name].help = f"{added[name].help}. With --algo {algos[0]}: {text}"
            else:
                how = _argument_form(name, kinds[name])
                added[name] = group.add_argument(flag(name), help=text, default=argparse.SUPPRESS, **how)


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the user typed, still as text."""
    given = {name: value for name, value in vars(args).items() if name in all_settings()}
    if "env_kwargs" in given:
        given["env_kwargs"] = parse_env_kwargs(given["env_kwargs"])
    if "columns" in given:
        given["columns"] = _parse_columns(given["columns"])
    return given


def _parse_columns(pairs: list[str]) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        if not equals or role in columns:
            raise UserError(f"--columns takes each role once, as ROLE=NAME, such as action=offer. {pair!r} is not so.")
        columns[role] = name
    return columns


def _groups() -> dict[type[Settings], list[str]]:
    """Each class that declares settings, with the algorithms that have them."""
    groups: dict[type[Settings], list[str]] = {}
    for algo, record in ALGORITHMS.items():
        for base in reversed(record.config.__mro__):
            if issubclass(base, Settings) and inspect.get_annotations(base):
                groups.setdefault(base, []).append(algo)
    return groups


def _help(name: str, settings: type[Settings]) -> str:
    field = settings.fields()[name]
    text, default = field.metadata["help"], field.default
    if "(default" in text or not isinstance(default, int | float | str | tuple) or default in ("", ()):
        return text
    if isinstance(default, bool):
        default = "on" if default else "off"
    return f"{text} (default: {','.join(map(str, default)) if isinstance(default, tuple) else default})"


def _argument_form(name: str, kind: Any) -> dict[str, Any]:
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if name == "env_kwargs":
        return {"nargs": "+", "action": "extend", "metavar": "NAME=VALUE"}
    if name in ("columns", "features"):
        return {"nargs": "+", "action": "extend", "metavar": "ROLE=NAME" if name == "columns" else "NAME"}
    if name == "wrapper":
        return {"action": "append", "metavar": "MODULE:NAME"}
    if name == "algo":
        return {"metavar": "|".join(ALGORITHMS)}
    if typing.get_origin(kind) is typing.Literal:
        return {"metavar": "|".join(choice for choice in typing.get_args(kind) if choice != CUSTOM)}
    return {"metavar": "NAME" if kind is str else "N" if kind in (int, int | None) else "X"}

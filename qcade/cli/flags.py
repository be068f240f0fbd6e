"""Adds a command-line flag for every setting, and reads the flags that were given."""

import argparse
import dataclasses
import inspect
import typing
from collections.abc import Collection
from typing import Any

from qcade.algorithms import ALGORITHMS, all_settings
from qcade.runs.environments import parse_env_kwargs
from qcade.runs.presets import settings_in_presets
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.settings import CUSTOM, Settings, flag

COMMON = ("env", "data", "steps", "minutes", "seed", "algo", "preset", "device", "label")
PRECEDENCE = (
    "A preset is chosen for each environment, unless you name one. --config overrides the preset, and flags override "
    "both. Add --dry-run to see what a command would use. To pass your own loss, torso or callback, call "
    "qcade.train from Python."
)


def add_setting_flags(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    """Adds a flag for each setting: first the common ones, among the parser's own options, then the rest in groups.

    argparse only collects the text, which `Settings.parse` converts. pydantic and tyro would add 0.15 s to each
    command, and would not take 1e6 for a whole number.
    """
    parser.epilog = PRECEDENCE
    in_presets, added = settings_in_presets(), set(without)

    def add(group: Any, name: str, settings: type[Settings], kind: Any) -> None:
        if name not in added and kind != typing.Literal[CUSTOM] | None:  # only Python can pass a function
            added.add(name)
            text = _help(settings.fields()[name], name in in_presets).replace("%", "%%")
            configs = {algo: record.config for algo, record in ALGORITHMS.items() if name in record.config.fields()}
            others = [algo for algo, config in configs.items() if not issubclass(config, settings)]
            text += f". Also for --algo {', '.join(others)}" if others else ""
            group.add_argument(flag(name), help=text, default=argparse.SUPPRESS, **_argument_form(name, kind))

    kinds = typing.get_type_hints(RunConfig)
    for name in COMMON:
        add(parser, name, RunConfig, kinds[name])
    for settings, algos in _groups().items():
        scope = "" if len(algos) == len(ALGORITHMS) else f" (--algo {', '.join(algos)})"
        group = parser.add_argument_group(f"{settings.__doc__}{scope}")
        kinds = typing.get_type_hints(settings)
        for name in inspect.get_annotations(settings):
            add(group, name, settings, kinds[name])


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the settings that the user typed, by name. Their values are still text."""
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
    """Returns each class that declares settings, with the algorithms that use it. Those that all use come first."""
    groups: dict[type[Settings], list[str]] = {}
    for algo, record in ALGORITHMS.items():
        for base in reversed(record.config.__mro__):
            if issubclass(base, Settings) and inspect.get_annotations(base):
                groups.setdefault(base, []).append(algo)
    return dict(sorted(groups.items(), key=lambda item: len(item[1]) < len(ALGORITHMS)))


def _help(field: dataclasses.Field[Any], is_in_a_preset: bool) -> str:
    """Returns a setting's help. It shows a default value only if no preset could replace that value."""
    text, default = field.metadata["help"], field.default
    if is_in_a_preset and "(default" not in text:
        return f"{text} (default: the preset's)"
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
    if name in ("data", "init_from"):
        return {"metavar": "LOG" if name == "data" else "RUN"}
    if name == "wrapper":
        return {"action": "append", "metavar": "MODULE:NAME"}
    if name == "algo":
        return {"metavar": "|".join(ALGORITHMS)}
    if typing.get_origin(kind) is typing.Literal:
        return {"metavar": "|".join(choice for choice in typing.get_args(kind) if choice != CUSTOM)}
    return {"metavar": "NAME" if kind is str else "N" if kind in (int, int | None) else "X"}

"""Every setting as a command-line flag."""

import argparse
import typing
from collections.abc import Collection
from typing import Any

from dqn.config import DQNConfig
from qcade.runs.environments import parse_env_kwargs
from qcade_core.config import RunConfig
from qcade_core.settings import Settings, flag
from tabular.learning.config import TabularConfig

GROUPS: dict[str, type[Settings]] = {
    "every run (defaults < preset < file < flags)": RunConfig,
    "--algo dqn": DQNConfig,
    "--algo q-learning and model-based": TabularConfig,
}


def add_setting_flags(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    added: dict[str, argparse.Action] = {}
    for title, settings in GROUPS.items():
        group, kinds = parser.add_argument_group(title), typing.get_type_hints(settings)
        for name, field in settings.fields().items():
            text = field.metadata["help"].replace("%", "%%")
            if name in added and name not in RunConfig.fields():
                added[name].help = f"{added[name].help}. For tables: {text}"
            if name in added or name in without:
                continue
            how: dict[str, Any] = {"metavar": "X"}
            if kinds[name] is bool:
                how = {"action": argparse.BooleanOptionalAction}
            elif name == "env_kwargs":
                how = {"nargs": "+", "action": "extend", "metavar": "NAME=VALUE"}
            elif typing.get_origin(kinds[name]) is typing.Literal:
                how = {"metavar": "|".join(typing.get_args(kinds[name]))}
            added[name] = group.add_argument(flag(name), help=text, default=argparse.SUPPRESS, **how)


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the user typed, still as text."""
    given = {name: value for name, value in vars(args).items() if any(name in s.fields() for s in GROUPS.values())}
    if "env_kwargs" in given:
        given["env_kwargs"] = parse_env_kwargs(given["env_kwargs"])
    return given

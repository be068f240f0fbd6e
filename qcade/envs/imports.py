"""Imports the modules and files that a user names in `--env` and `--wrapper`."""

import ast
import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from qcade.packages import clash
from qcade_core.errors import UserError, did_you_mean


def import_users_module(name: str) -> ModuleType:
    """Imports a module by its name or its file's path, and lets it import the modules in the same folder."""
    file = Path(name) if name.lower().endswith(".py") else None
    if file and not file.is_file():
        raise UserError(f"There is no file {file}. Check the path.")
    folder, module = (file.resolve().parent, file.stem) if file else (Path.cwd(), name)
    if str(folder) not in sys.path:  # an installed command does not look there by itself
        sys.path.append(str(folder))
    message = clash(module.partition(".")[0])
    if message:
        raise UserError(message)
    try:
        found = importlib.import_module(module)
    except (ImportError, TypeError) as error:
        advice = f"Cannot import {name}: {error}. Install what it needs, run from its folder, or set PYTHONPATH."
        raise UserError(clash(getattr(error, "name", None) or "") or advice) from None
    if file and Path(found.__file__ or "").resolve() != file.resolve():
        raise UserError(f"{file} has the name of another module, {module}. Rename the file.")
    return found


def attribute(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        raise UserError(f"{module.__name__} has no {name!r}.{did_you_mean(name, dir(module)) or ' Check the name.'}")
    return getattr(module, name)


def parse_wrapper(text: str) -> tuple[str, str, list[Any], dict[str, Any]]:
    """Splits a `--wrapper` text, such as `module:Name(4, size=2)`, into its module, name, args and kwargs."""
    head, parenthesis, rest = text.partition("(")
    module, _, name = head.rpartition(":")
    try:
        call = ast.parse(f"f({rest if parenthesis else ')'}", mode="eval").body
        if module and name.isidentifier() and isinstance(call, ast.Call):
            kwargs = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
            return module, name, list(map(ast.literal_eval, call.args)), kwargs
    except (SyntaxError, ValueError):
        pass
    raise UserError(f'--wrapper takes MODULE:NAME, or "MODULE:NAME(size=4)" with plain values, not {text!r}.')


def find_wrapper(text: str) -> Callable[[gym.Env], gym.Env]:
    module, name, args, kwargs = parse_wrapper(text)
    return functools.partial(_wrap, attribute(import_users_module(module), name), args, kwargs)


def is_harmless_wrapper(text: str, env: str) -> bool:
    """Returns whether a wrapper that a stored run names is safe to apply without the user naming it again.

    It is safe if it comes from Gymnasium or from the environment's own module, and no argument of it is text.
    """
    module, name, args, kwargs = parse_wrapper(text)
    home = env.rpartition(":")[0] or ("minigrid" if env.lower().startswith("minigrid-") else "")
    if module not in ("gymnasium.wrappers", home, f"{home}.wrappers") or "'" in repr([args, *kwargs.values()]):
        return False
    imported = import_users_module(module)
    return getattr(attribute(imported, name), "__module__", "").startswith(imported.__name__)


def _wrap(wrapper: Callable[..., gym.Env], args: list[Any], kwargs: dict[str, Any], env: gym.Env) -> gym.Env:
    return wrapper(env, *args, **kwargs)

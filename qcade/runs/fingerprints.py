"""Hashes a user's function or object, so that runs of different code can be told apart.

The hash is taken from compiled code, since a notebook's code has no file and a sweep's runs have only a pickle of it.
"""

import argparse
import dis
import functools
import hashlib
import inspect
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

OUR_PACKAGES = {"qcade", "qcade_core", "dqn", "tabular"}
LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# Values under these names differ between repeats of one experiment. `training` is the mode of a torch module.
INCIDENTAL_NAMES = {"seed", "run_name", "log_dir", "out", "render_mode", "training", "__file__", "__name__"}
# A variable on which one of these is called is a log or a cache, and not a setting.
COLLECTING = ("append", "appendleft", "extend", "add", "setdefault", "update")
MOST_DEPTH = 100  # so that a long chain of objects stays within Python's recursion limit


def fingerprint(value: Any) -> str:
    """Returns a short hash of a function, class or object, which is the same in every process and folder.

    It covers the code, the user's other functions and classes that the code names, and the values of its defaults,
    variables and attributes. It leaves out torch tensors, which change in training, and what the code appends to.
    """
    return hashlib.sha256("\0".join(_texts(value, {})).encode(errors="replace")).hexdigest()[:16]


def package_of(thing: Any) -> str:
    """Returns the top-level package that defines a class or function."""
    return str(getattr(thing, "__module__", None)).partition(".")[0]


def _texts(value: Any, seen: dict[int, Any], depth: int = 0) -> Iterator[str]:
    """Yields the text that stands for a value and all its parts. `seen` stops it from going round a cycle."""
    if isinstance(value, int | float | complex | str | bytes | np.generic | None):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        content = b"" if value.dtype.hasobject else value.tobytes()
        yield f"{value.shape} {hashlib.sha256(content).hexdigest()}"
    elif depth < MOST_DEPTH and (id(value) not in seen or isinstance(value, tuple)):
        seen[id(value)] = value  # holding the value keeps its id from being reused
        for part in _parts(value):
            yield from _texts(part, seen, depth + 1)


def _parts(value: Any) -> list[Any]:
    """Returns the things that make up a container, a function, a class or an object."""
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return [item for item in value.items() if item[0] not in INCIDENTAL_NAMES]
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.FunctionType):
        if not _is_users(value):  # its closure may hold the user's code, as a decorator's does
            return [value.__qualname__, _variables(value, ["LOAD_DEREF"])]
        variables = _variables(value, ["LOAD_DEREF", "LOAD_GLOBAL"])
        return [value.__code__, value.__defaults__, value.__kwdefaults__, variables]
    if isinstance(value, type):
        return [value.__bases__, _attributes(value)] if _is_users(value) else [value.__qualname__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, types.ModuleType | types.BuiltinFunctionType):
        return [value.__name__]
    return [type(value), _content(value)]


def _content(value: Any) -> Any:
    """Returns what tells an object from others of its class."""
    attributes = getattr(value, "__dict__", {})
    if "_modules" in attributes:  # a torch module, with its layers
        return _attributes(value), attributes["_modules"]
    if isinstance(value, os.PathLike):
        return Path(value).name
    if package_of(type(value)) == "pandas" and hasattr(value, "to_csv"):
        return value.to_csv()
    if (
        isinstance(value, gym.Env | argparse.Namespace | types.SimpleNamespace)
        or _is_users(type(value))
        or package_of(type(value)) in OUR_PACKAGES
    ):
        return _attributes(value)
    if package_of(type(value)) == "scipy" and hasattr(value, "tocoo"):
        return value.tocoo().coords, value.tocoo().data
    return inspect.getattr_static(value, "__wrapped__", None) and value.__wrapped__  # a decorated function


def _attributes(value: Any) -> dict[str, Any]:
    """Returns the methods and attributes of a class or object, without private containers and cached results."""
    return {
        name: item
        for name, item in sorted(getattr(value, "__dict__", {}).items())
        if (inspect.isfunction(item) or not name.startswith(("__", "_np_random")))
        and not (name.startswith("_") and isinstance(item, list | Mapping | set))
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    }


def _variables(function: types.FunctionType, loads: list[str]) -> dict[str, Any]:
    """Returns the outer variables that a function reads with these instructions, and never changes."""
    steps = list(_instructions(function.__code__))
    read = {step.argval for step in steps if step.opname in loads}
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    filled = {  # as by `log.append(x)` or `cache[key] = x`
        step.argval
        for step, second, third in zip(steps, steps[1:], steps[2:], strict=False)
        if step.opname in loads and (second.argval in COLLECTING or third.opname == "STORE_SUBSCR")
    }
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = function.__globals__ | {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    return {name: scope[name] for name in sorted((read - assigned - filled) & scope.keys())}


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_users(thing: Any) -> bool:
    """Returns whether a class or function is defined outside qcade, Python's library and the installed packages."""
    package = package_of(thing)
    if package in OUR_PACKAGES | sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == "__main__" or not file.startswith(LIBRARY_FOLDERS)

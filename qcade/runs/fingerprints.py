"""A digest of what a user's code does, which is the same in every process and folder.

It reads bytecode, since a notebook's classes have no source file and one line may hold two lambdas. So comments
do not count, and the variables that the code reads do.
"""

import argparse
import dataclasses
import dis
import functools
import hashlib
import inspect
import itertools
import os
import re
import site
import sys
import sysconfig
import types
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from qcade import packages

OUR_PACKAGES = {"qcade", "qcade_core", *packages.NAMES}
VERSIONED_PACKAGES = OUR_PACKAGES | {"gymnasium", "ale_py", "numpy", "torch"}  # a run records their versions
# What varies between repeats of one experiment: seeds, where output goes, and the flags that SciPy caches.
INCIDENTAL_NAME = re.compile(
    r"_?(seed|random_state|np_random.*|run_(name|id)|(run|log|out|output|save|video|monitor)_?(dir|folder|path))"
    r"|__file__|__name__|_has_.*_(format|indices)",
    re.IGNORECASE,
)
MUTATORS = {"append", "appendleft", "extend", "add", "setdefault", "write", "put"}
LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen")


def fingerprint(value: Any) -> str:
    """Of a function, class or object, with all the user's code and data that it reaches."""
    try:
        return _Walk().digest(value)[:16]
    except Exception:  # a user's object may raise anything, and what cannot be read must equal nothing else
        return uuid.uuid4().hex[:16]


def package_of(thing: Any) -> str:
    name = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
    return str(name).partition(".")[0]


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str]] = {}  # holds each value, so that its id is not reused
        self._folder = ""  # of the code being read: paths count from there

    def digest(self, value: Any) -> str:
        if isinstance(value, str | os.PathLike):
            return repr(str(value).removeprefix(self._folder))
        if value is None or isinstance(value, int | float | complex | bytes):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            outer, self._folder = self._folder, _folder_of(value) or self._folder
            text = "\0".join(map(self.digest, self._parts(value)))
            self._folder = outer
            self._seen[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, types.FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, types.CodeType):
            yield from ((step.opname, step.argval) for step in _instructions(value))
            yield value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        elif isinstance(value, type | types.ModuleType):
            if _is_library(value):
                yield from _library_parts(value)
            else:
                yield getattr(value, "__bases__", ())
                yield {name: item for name, item in vars(value).items() if _is_behaviour(name, item)}
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, property | functools.cached_property):
            yield value.fget if isinstance(value, property) else value.func
        elif isinstance(value, Mapping):
            kept = (item for item in value.items() if not INCIDENTAL_NAME.fullmatch(str(item[0])))
            yield from sorted(map(self.digest, kept))
        elif isinstance(value, Set):
            yield from sorted(map(self.digest, value))
        elif isinstance(value, list | tuple | deque):
            yield from value
        else:
            yield type(value)
            yield _content(value)

    def _function_parts(self, function: types.FunctionType) -> Iterator[Any]:
        code = function.__code__
        if package_of(function) in VERSIONED_PACKAGES or code.co_filename.startswith(LIBRARY_FOLDERS):
            yield from _library_parts(function)
            if hasattr(function, "__wrapped__"):  # a library's decorator, perhaps on the user's function
                yield function.__wrapped__
            elif function.__closure__:
                yield _closure(function)
            return
        names = reversed(code.co_varnames[: code.co_argcount])
        yield dict(zip(names, reversed(function.__defaults__ or ()), strict=False)) | (function.__kwdefaults__ or {})
        yield code
        yield dict(_variables_read(code, function.__globals__ | _closure(function)))


def _content(value: Any) -> Any:
    """What tells an object from others of its type."""
    if hasattr(value, "__wrapped__"):  # staticmethod, functools.cache, numba.njit
        return value.__wrapped__
    if hasattr(value, "tocoo"):
        return value.tocoo().coords, value.tocoo().data
    if hasattr(value, "__array__"):
        array = np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)
        return array.shape, array.tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).digest()
    kind = type(value)
    plain = isinstance(value, gym.Env | argparse.Namespace | types.SimpleNamespace) or dataclasses.is_dataclass(value)
    if plain or package_of(kind) in OUR_PACKAGES or not _is_library(kind):
        names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
        stored = (name for name in names if not isinstance(getattr(kind, name, None), functools.cached_property))
        return {name: getattr(value, name, None) for name in stored}
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


def _variables_read(code: types.CodeType, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The outer variables that `code` reads. Those that it also writes, such as counters and logs, are state."""
    steps = _instructions(code)
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for index, step in enumerate(steps):
        name, following = step.argval, steps[index + 1 : index + 9]
        if isinstance(name, types.CodeType):
            yield from _variables_read(name, scope)
        elif step.opname == "IMPORT_NAME":
            yield name, sys.modules.get(name)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME") and name in scope and name not in written:
            yield from _part_read(name, scope[name], following)


def _part_read(name: str, value: Any, following: list[dis.Instruction]) -> Iterator[tuple[str, Any]]:
    """Only the `size` of `args.size` or `config["size"]`: the rest may hold the run's folder or its seed."""
    path = [name]
    for step, after in itertools.pairwise(following):
        key = step.argval
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if key in getattr(value, "__dict__", ()) and not isinstance(value, type):
                path, value = [*path, key], vars(value)[key]
            elif key in MUTATORS and not inspect.ismodule(value):
                return
            elif key != "get":
                break
        elif after.opname == "STORE_SUBSCR":
            return
        elif step.opname == "LOAD_CONST" and isinstance(value, Mapping) and isinstance(key, str):
            path, value = [*path, key], value.get(key)
            break
        else:
            break
    if not INCIDENTAL_NAME.fullmatch(path[-1]):
        yield ".".join(path), value


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]


def _closure(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _is_behaviour(name: str, member: Any) -> bool:
    """Not Python's own bookkeeping, such as a docstring or a line number."""
    return inspect.isfunction(member) or not name.startswith(("__", "_abc_"))


def _is_library(thing: Any) -> bool:
    package = package_of(thing)
    return package in VERSIONED_PACKAGES | sys.stdlib_module_names or _file_of(thing).startswith(LIBRARY_FOLDERS)


def _library_parts(thing: Any) -> Iterator[Any]:
    yield getattr(thing, "__module__", None), getattr(thing, "__qualname__", thing.__name__)
    package = package_of(thing)
    if package not in VERSIONED_PACKAGES | sys.stdlib_module_names:
        yield str(getattr(sys.modules.get(package), "__version__", ""))
        if (file := Path(_file_of(thing))).suffix == ".py":  # a user's package, installed anew under one version
            yield file.read_text(encoding="utf-8", errors="replace")


def _folder_of(value: Any) -> str:
    file = value.__code__.co_filename if inspect.isfunction(value) else isinstance(value, type) and _file_of(value)
    return f"{Path(file).absolute().parent}{os.sep}" if file else ""


def _file_of(thing: Any) -> str:
    module = thing if inspect.ismodule(thing) else sys.modules.get(thing.__module__)
    return getattr(module, "__file__", None) or ""

"""Reads and writes the numbers that a user's own wrappers hold, such as a running mean, as plain JSON values."""

import collections
import contextlib
import inspect
import types
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from qcade_core.wrappers import is_from_library, layers

DEEPEST = 3  # levels of attributes to search, which is enough for a dict of objects that each hold a mean

Numbers = dict[str, dict[str, Any]]
"""Maps each wrapper's name to its numbers and arrays, keyed by their paths of attributes, such as "rms/mean"."""


def own_wrappers(env: gym.Env) -> dict[str, gym.Env]:
    """Returns the wrappers that run the user's code, keyed by class name and position, such as "Centred 1"."""
    found: dict[str, gym.Env] = {}
    for layer in reversed(layers(env)[:-1]):
        if not is_from_library(layer) and not type(layer).__module__.startswith(("qcade.", "qcade_core.", "dqn.")):
            found[f"{type(layer).__name__} {len(found) + 1}"] = layer
    return found


def read_numbers(env: gym.Env) -> Numbers:
    return {name: dict(_numbers_in(wrapper, DEEPEST)) for name, wrapper in own_wrappers(env).items()}


def write_numbers(env: gym.Env, numbers: Numbers) -> None:
    for name, wrapper in own_wrappers(env).items():
        for path, stored in numbers.get(name, {}).items():
            *parents, key = path.split("/")
            holder: Any = wrapper
            for parent in parents:
                holder = _members(holder).get(parent)
            value = _from_json(stored, _members(holder).get(key))
            if key in _cells(holder):
                _cells(holder)[key].cell_contents = value
            else:
                _members(holder)[key] = value


def _cells(holder: Any) -> dict[str, types.CellType]:
    """Returns a function's closure cells by variable name, or {} for anything that is not a function."""
    if not inspect.isfunction(holder):
        return {}
    return dict(zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True))


def _members(holder: Any) -> dict[str, Any]:
    """Returns what an object holds, by name: a dict's items, a function's closure variables, or else attributes."""
    if isinstance(holder, dict):
        return holder
    if inspect.isfunction(holder):
        variables = {}
        for name, cell in _cells(holder).items():
            with contextlib.suppress(ValueError):  # it has no value yet
                variables[name] = cell.cell_contents
        return variables
    if inspect.ismethod(holder):
        holder = None if isinstance(holder.__self__, gym.Env) else holder.__self__
    return {} if isinstance(holder, type | types.ModuleType | gym.Space) else getattr(holder, "__dict__", {})


def _numbers_in(holder: Any, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in _members(holder).items():
        if not isinstance(key, str) or "/" in key or isinstance(value, gym.Env):
            continue
        stored = _to_json(value)
        if stored is not None:
            yield key, stored
        elif depth > 1:
            yield from ((f"{key}/{path}", number) for path, number in _numbers_in(value, depth - 1))


def _to_json(value: Any) -> Any:
    """Converts a number, an array, or a list or deque of those to a JSON value. Anything else gives None."""
    if isinstance(value, np.ndarray | np.generic):
        return {"dtype": str(value.dtype), "values": value.tolist()} if value.dtype.kind in "biuf" else None
    if isinstance(value, list | collections.deque):
        items = list(map(_to_json, value))
        return None if None in items else items
    return value if type(value) in (bool, int, float) else None


def _from_json(stored: Any, current: Any = None) -> Any:
    if isinstance(stored, dict):
        array = np.array(stored["values"], stored["dtype"])
        return array if array.ndim or isinstance(current, np.ndarray) else array[()]
    if isinstance(stored, list):
        items = list(map(_from_json, stored))
        return collections.deque(items, current.maxlen) if isinstance(current, collections.deque) else items
    return stored

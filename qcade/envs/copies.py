"""How copies of an environment can be had: made, copied from an object, or not at all."""

import copy
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym

from qcade.envs import probe
from qcade.envs.factory import Factory
from qcade.envs.generators import OwnGenerators
from qcade_core.single_copy import SingleCopy
from qcade_core.spaces import Spaces


class Copies(NamedTuple):
    make: Callable[[str | None], gym.Env]  # takes a render mode
    why_single: str = ""  # where there can be only one


def find_copies(factory: Factory) -> Copies:
    """Makes up to two copies, and closes them. An object that the user holds is never closed."""
    if isinstance(factory.source, gym.Env):
        return _copies_of(factory.source, factory)
    first = factory()
    if probe.is_stock(first) and isinstance(factory.source, str):
        first.close()
        return Copies(factory)
    try:
        second = factory()
    except Exception as error:
        first.close()
        return Copies(SingleCopy(factory, closes=True), f"a second one fails with {type(error).__name__}")
    if second.unwrapped is first.unwrapped:  # as from `lambda: env`
        return _copies_of(first, dataclasses.replace(factory, kwargs={}, wrappers=()))
    first.close()
    second.close()
    return Copies(factory)


def _copies_of(env: gym.Env, factory: Factory) -> Copies:
    try:
        return Copies(dataclasses.replace(factory, source=copy.deepcopy(env)))
    except Exception as error:
        only = dataclasses.replace(factory, source=lambda: env)
        return Copies(SingleCopy(only, closes=False), f"copying the object fails with {type(error).__name__}")


def checked_for_sharing(copies: Copies, first: gym.Env, spaces: Spaces, alone: probe.Play) -> Copies:
    """Falls back to one copy where two disturb each other, as through a simulator in a global variable."""
    with copies.make(None) as second:
        try:
            OwnGenerators(second).reset(seed=1)
        except Exception as error:
            why = f"a second one's reset() fails with {type(error).__name__}"
        else:
            why = "two would share their state" if probe.disturbs(first, second, spaces, alone) else ""
    return Copies(SingleCopy(copies.make, closes=True), why) if why else copies

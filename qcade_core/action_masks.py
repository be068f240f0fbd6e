"""Action masks under every common convention, as one: a bool for each action counted from 0."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from qcade_core.spaces import Misfit, Spaces

MASK_KEYS = ("action_mask", "action_masks", "valid_action_mask")  # in `info`, or in a Dict observation
LIST_KEYS = ("legal_actions", "valid_actions")  # of the legal actions themselves
METHODS = (*MASK_KEYS, "get_action_mask", *LIST_KEYS)  # or attributes, of the environment or a wrapper


def flat_mask(spaces: Spaces, mask: Any) -> np.ndarray:
    """[A]. For MultiDiscrete actions, `mask` covers the combinations, or each choice by itself."""
    sizes = spaces.action_sizes
    if sizes and isinstance(mask, tuple | list) and [np.shape(part) for part in mask] == [(size,) for size in sizes]:
        mask = np.concatenate(mask)
    array = np.asarray(mask)
    if array.dtype.kind not in "biuf" or (array.dtype.kind != "b" and not ((array == 0) | (array == 1)).all()):
        raise Misfit("An action mask holds 1 or True for a legal action, and 0 or False for an illegal one.")
    if array.shape != sizes and sizes and array.size == sum(sizes):  # end to end, as in sb3-contrib
        choices = np.split(array.ravel() > 0, np.cumsum(sizes)[:-1])
        return functools.reduce(np.logical_and.outer, choices).ravel()
    if array.size != spaces.actions:
        wanted = (
            f"shape {sizes}, or {sum(sizes)} entries for the choices end to end"
            if sizes
            else f"one for each of the {spaces.actions} actions"
        )
        raise Misfit(f"The action mask has {array.size} entries, where it needs {wanted}.")
    return array.ravel() > 0


def mask_in(spaces: Spaces, mapping: Any) -> np.ndarray | None:
    """The mask that an `info` or a Dict observation holds, if any."""
    if isinstance(mapping, Mapping):
        for key in (*MASK_KEYS, *LIST_KEYS):
            if mapping.get(key) is not None:
                return _read(spaces, key, mapping[key])
        if np.size(mapping.get("mask", ())) == spaces.actions:  # Tianshou's name, which may mean other things
            return flat_mask(spaces, mapping["mask"])
    return None


def mask_method(spaces: Spaces, env: gym.Env) -> Callable[[], np.ndarray | None]:
    """Asks the environment itself for its current mask. Call it after a reset, which may set the attribute."""
    for name in filter(env.has_wrapper_attr, METHODS):
        if not callable(found := env.get_wrapper_attr(name)):
            return lambda name=name: _read(spaces, name, env.get_wrapper_attr(name))  # type: ignore[misc]
        try:
            inspect.signature(found).bind()
        except TypeError:  # such as Taxi's action_mask(state)
            continue
        return lambda name=name, found=found: _read(spaces, name, found())  # type: ignore[misc]
    return lambda: None


def _read(spaces: Spaces, name: str, value: Any) -> np.ndarray | None:
    if value is None:
        return None
    if name not in LIST_KEYS:
        return flat_mask(spaces, value)
    listed = list(value)
    if listed and np.asarray(listed).dtype == bool and not spaces.action_sizes:
        return flat_mask(spaces, listed)
    mask = np.zeros(spaces.actions, bool)
    mask[spaces.action_index(listed, (len(listed),))] = True
    return mask


def stack_action_masks(infos: list[dict[str, Any]], actions: int) -> np.ndarray | None:
    """The legal actions [B, A], or None where no `info` has a mask."""
    if not any("action_mask" in info for info in infos):
        return None
    return np.array([info.get("action_mask", np.ones(actions)) for info in infos], bool)

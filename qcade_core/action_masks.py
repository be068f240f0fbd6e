"""Action masks under every common convention, as one: a bool for each action counted from 0."""

import functools
import inspect
from collections.abc import Collection, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FlattenObservation, StickyAction

from qcade_core.gym_spaces import read_spaces
from qcade_core.spaces import Misfit, Spaces
from qcade_core.wrappers import layers

MASK_NAMES = ("action_mask", "action_masks", "valid_action_mask", "legal_actions_mask", "get_action_mask")
LIST_NAMES = ("legal_actions", "valid_actions")  # of the legal actions themselves
VAGUE_NAME = "mask"  # Tianshou's, which may mean other things, and so counts last


def flat_mask(spaces: Spaces, mask: Any) -> np.ndarray:
    """[A]. For MultiDiscrete actions, `mask` covers the combinations, or each choice by itself."""
    sizes = spaces.action_sizes
    by_choice = isinstance(mask, tuple) or (isinstance(mask, list) and sizes != (2, 2))  # where both would fit
    if sizes and by_choice and [np.shape(part) for part in mask] == [(size,) for size in sizes]:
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


def mask_in_observation(
    spaces: Spaces, observation: Any, names: Collection[str] = (*MASK_NAMES, *LIST_NAMES)
) -> np.ndarray | None:
    """From a part of a Dict observation, at any depth. Of a stack, the newest counts."""
    for part in spaces.parts:
        if part.path[-1] in names:
            mask = np.asarray(part.within(observation))
            mask = mask[-1] if spaces.frames > 1 else mask
            mask = mask[-1] if mask.ndim > 1 and mask[-1].size == spaces.actions else mask
            if part.path[-1] != VAGUE_NAME or mask.size == spaces.actions:
                return flat_mask(spaces, mask)
    return None


class MaskFinder:
    """Looks for the current mask in `info`, in the observation, and in the environment. `source` says where it was."""

    def __init__(self, spaces: Spaces, env: gym.Env) -> None:
        """After a reset, which may set the attribute."""
        self._spaces, self.source = spaces, ""
        self._layer, self._name = _provider(env)
        self._flattened = next((layer.env for layer in layers(env) if isinstance(layer, FlattenObservation)), None)
        if self._flattened and isinstance(self._flattened.observation_space, gym.spaces.Dict):
            self._unflattened = read_spaces(self._flattened.observation_space, env.action_space)
        else:
            self._flattened = None

    def __call__(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        spaces = self._spaces
        if not (info or spaces.parts or self._layer is not None or self._flattened):
            return None
        for name in (*MASK_NAMES, *LIST_NAMES) if info else ():
            if info.get(name) is not None:
                return self._found(f'info["{name}"]', _read(spaces, name, info[name]))
        if self._flattened and np.size(observation) == gym.spaces.flatdim(self._flattened.observation_space):
            spaces, observation = (
                self._unflattened,
                gym.spaces.unflatten(self._flattened.observation_space, observation),
            )
        if (mask := mask_in_observation(spaces, observation)) is not None:
            return self._found("the observation", mask)
        if self._layer is not None:
            value = getattr(self._layer, self._name)
            value = value() if callable(value) else value
            return None if value is None else self._found(self._name, _read(spaces, self._name, value))
        if info and VAGUE_NAME in info and np.size(info[VAGUE_NAME]) == spaces.actions:
            return self._found(f'info["{VAGUE_NAME}"]', flat_mask(spaces, info[VAGUE_NAME]))
        mask = mask_in_observation(spaces, observation, [VAGUE_NAME])
        return None if mask is None else self._found("the observation", mask)

    def _found(self, source: str, mask: np.ndarray) -> np.ndarray:
        self.source = source
        return mask


def _provider(env: gym.Env) -> tuple[gym.Env | None, str]:
    """The outermost layer with a method or an attribute that gives masks, and its name."""
    renumbering = None
    for layer in layers(env):
        for name in (*MASK_NAMES, *LIST_NAMES):
            if hasattr(layer, name) and _gives_masks(getattr(layer, name)):
                if renumbering:
                    raise Misfit(
                        f"{renumbering} changes the actions that {name} speaks of. Give that wrapper a {name} too."
                    )
                return layer, name
        if isinstance(layer, gym.ActionWrapper) and not isinstance(layer, StickyAction):
            renumbering = type(layer).__name__
    return None, ""


def _gives_masks(member: Any) -> bool:
    if not callable(member):
        return member is None or all(not isinstance(each, str) for each in np.atleast_1d(np.array(member, object)))
    try:
        inspect.signature(member).bind()
    except TypeError:  # such as Taxi's action_mask(state)
        return False
    return True


def _read(spaces: Spaces, name: str, value: Any) -> np.ndarray:
    listed = list(value) if name in LIST_NAMES else None
    if listed is None:
        return flat_mask(spaces, value)
    array = np.asarray(listed)
    if array.shape == (spaces.actions,) and (array.dtype == bool or len(set(listed)) < len(listed)):  # no list repeats
        return flat_mask(spaces, array)
    mask = np.zeros(spaces.actions, bool)
    mask[spaces.action_index(listed, (len(listed),))] = True
    return mask


def stack_action_masks(infos: list[dict[str, Any]], actions: int) -> np.ndarray | None:
    """The legal actions [B, A], or None where no `info` has a mask."""
    if not any("action_mask" in info for info in infos):
        return None
    return np.array([info.get("action_mask", np.ones(actions)) for info in infos], bool)

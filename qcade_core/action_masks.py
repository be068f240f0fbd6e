"""Finds an environment's action mask under any common convention, and converts it to one bool for each action."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FlattenObservation, StickyAction

from qcade_core.errors import SpaceError
from qcade_core.gym_spaces import read_spaces
from qcade_core.spaces import Spaces
from qcade_core.wrappers import layers

MASK_NAMES = ("action_mask", "action_masks", "valid_action_mask", "legal_actions_mask", "get_action_mask")
_LEGAL = ("legal", "valid", "admissible", "available", "avail", "allowed", "feasible", "possible", "permitted")
LIST_NAMES = tuple(f"{get}{word}_{noun}" for get in ("", "get_") for word in _LEGAL for noun in ("actions", "moves"))
CLEAR_NAMES = (*MASK_NAMES, "legal_actions", "valid_actions")
# These may mean other things, such as what each action stands for. So they count last, and only where they fit.
VAGUE_NAMES = (
    "mask",
    *(f"{word}_{noun}_mask" for word in _LEGAL for noun in ("action", "actions")),
    *(name for name in LIST_NAMES if name not in CLEAR_NAMES),
)


def flat_mask(spaces: Spaces, mask: Any) -> np.ndarray:
    """Converts a mask to a bool array [actions]. A MultiDiscrete mask may cover combinations or each choice alone."""
    sizes = spaces.action.sizes
    by_choice = isinstance(mask, tuple) or (isinstance(mask, list) and sizes != (2, 2))  # where both would fit
    if sizes and by_choice and [np.shape(part) for part in mask] == [(size,) for size in sizes]:
        mask = np.concatenate(mask)
    array = np.asarray(mask)
    if array.dtype.kind not in "biuf" or (array.dtype.kind != "b" and not ((array == 0) | (array == 1)).all()):
        raise SpaceError("An action mask holds 1 or True for a legal action, and 0 or False for an illegal one.")
    if array.shape != sizes and sizes and array.size == sum(sizes):  # end to end, as in sb3-contrib
        choices = np.split(array.ravel() > 0, np.cumsum(sizes)[:-1])
        return functools.reduce(np.logical_and.outer, choices).ravel()
    if array.size != spaces.action.count:
        wanted = (
            f"shape {sizes}, or {sum(sizes)} entries for the choices end to end"
            if sizes
            else f"one for each of the {spaces.action.count} actions"
        )
        raise SpaceError(f"The action mask has {array.size} entries, where it needs {wanted}.")
    return array.ravel() > 0


def mask_in_observation(spaces: Spaces, observation: Any, vague_too: bool = False) -> np.ndarray | None:
    """Returns the action mask that a part of a Dict observation holds, or None. In a frame stack, the newest counts."""
    for names in (CLEAR_NAMES, VAGUE_NAMES) if vague_too else (CLEAR_NAMES,):
        for part in spaces.observation.parts:
            if part.path[-1] in names:
                mask = np.asarray(part.within(observation))
                mask = mask[-1] if spaces.observation.frames > 1 else mask
                mask = mask[-1] if mask.ndim > 1 and mask[-1].size == spaces.action.count else mask
                if names is CLEAR_NAMES:
                    return flat_mask(spaces, mask)
                found = _as_mask(spaces, "mask", mask)
                if found is not None:
                    return found
    return None


class MaskFinder:
    """Finds the current action mask in `info`, the observation or the environment, and notes where in `source`.

    Create it after the first reset, because an environment may set its mask attribute only then.
    """

    def __init__(self, spaces: Spaces, env: gym.Env) -> None:
        self._spaces, self.source = spaces, ""
        self._members = _mask_members(env)
        self._not_masks: set[str] = set()  # vague names that have held something else
        # FlattenObservation hides a Dict's mask, so its output is unflattened to find the mask.
        inner = [layer.env.observation_space for layer in layers(env) if isinstance(layer, FlattenObservation)]
        self._dict = inner[0] if inner and isinstance(inner[0], gym.spaces.Dict) else None
        self._dict_spaces = read_spaces(self._dict, env.action_space) if self._dict else spaces

    def __call__(self, observation: Any, info: Mapping[str, Any] | None) -> np.ndarray | None:
        spaces = self._spaces
        if not (info or spaces.observation.parts or self._members or self._dict):
            return None
        if self._dict and np.size(observation) == gym.spaces.flatdim(self._dict):
            spaces, observation = self._dict_spaces, gym.spaces.unflatten(self._dict, observation)
        for source, mask in self._candidates(spaces, observation, info or {}):
            if mask is not None:
                self.source = source
                return mask
        return None

    def _candidates(
        self, spaces: Spaces, observation: Any, info: Mapping[str, Any]
    ) -> Iterator[tuple[str, np.ndarray | None]]:
        """Yields each place where a mask may be, and the mask there or None, in order of priority."""
        for names in (CLEAR_NAMES, VAGUE_NAMES):
            for name in filter(info.__contains__, names):
                yield f'info["{name}"]', self._read(name, info[name])
            yield "the observation", mask_in_observation(spaces, observation, vague_too=names is VAGUE_NAMES)
            for layer, name in self._members:
                if name in names:
                    value = getattr(layer, name)
                    yield name, self._read(name, value() if callable(value) else value)

    def _read(self, name: str, value: Any) -> np.ndarray | None:
        if value is None or name in self._not_masks:
            return None
        mask = _as_mask(self._spaces, name, value)
        if mask is None:
            self._not_masks.add(name)
        return mask


class MaskInInfo(gym.Wrapper):
    """Copies the action mask to `info["action_mask"]`, from wherever the environment keeps it."""

    def __init__(self, env: gym.Env, spaces: Spaces) -> None:
        super().__init__(env)
        self._spaces = spaces
        self._finder: MaskFinder | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._with_mask(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        try:
            info = self._with_mask(observation, info)
        except SpaceError:
            if not terminated:  # no action follows a true ending
                raise
        return observation, reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        if info and "action_mask" in info:
            return info
        self._finder = self._finder or MaskFinder(self._spaces, self.env)
        mask = self._finder(observation, info)
        return info if mask is None else {**(info or {}), "action_mask": mask.astype(np.int8)}


def _mask_members(env: gym.Env) -> list[tuple[gym.Env, str]]:
    """Returns (wrapper or environment, name) for each method or attribute that may give a mask, outermost first."""
    members, renumbering = list[tuple[gym.Env, str]](), None
    for layer in layers(env):
        for name in (*CLEAR_NAMES, *(name for name in VAGUE_NAMES if name != "mask" and not renumbering)):
            if hasattr(layer, name) and _gives_masks(getattr(layer, name)):
                if renumbering:
                    raise SpaceError(
                        f"{renumbering} changes the actions that {name} speaks of. Give that wrapper a {name} too."
                    )
                members.append((layer, name))
                if name in CLEAR_NAMES:
                    return members
        if isinstance(layer, gym.ActionWrapper) and not isinstance(layer, StickyAction):
            renumbering = type(layer).__name__
    return members


def _gives_masks(member: Any) -> bool:
    if not callable(member):
        return member is None or all(not isinstance(each, str) for each in np.atleast_1d(np.array(member, object)))
    try:
        inspect.signature(member).bind()
    except TypeError:  # such as Taxi's action_mask(state)
        return False
    return True


def _as_mask(spaces: Spaces, name: str, value: Any) -> np.ndarray | None:
    """Converts the value found under `name` to a mask. Returns None if the name is vague and the value is no mask."""
    try:
        if name in LIST_NAMES:
            return _mask_from_list(spaces, list(value))
        return flat_mask(spaces, value) if name != "mask" or np.size(value) == spaces.action.count else None
    except (ValueError, TypeError):
        if name in CLEAR_NAMES:
            raise
        return None


def _mask_from_list(spaces: Spaces, listed: list[Any]) -> np.ndarray:
    array = np.asarray(listed)
    # A list of actions never repeats one, so a repeat means that these are the ones and zeros of a mask.
    if array.shape == (spaces.action.count,) and (array.dtype == bool or len(set(listed)) < len(listed)):
        return flat_mask(spaces, array)
    mask = np.zeros(spaces.action.count, bool)
    mask[spaces.action.encode(listed, (len(listed),))] = True
    return mask


def stack_action_masks(infos: list[dict[str, Any]], actions: int) -> np.ndarray | None:
    """Returns the masks in `infos` as one bool array [batch, actions], or None if no `info` has a mask."""
    if not any("action_mask" in info for info in infos):
        return None
    return np.array([info.get("action_mask", np.ones(actions)) for info in infos], bool)

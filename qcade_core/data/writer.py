"""Records the episodes played in an environment as a Minari dataset, compressed without loss.

Minari's own writer is not used, because it stores images either as lossy JPEG or uncompressed, and needs JAX.
"""

import contextlib
import copy
import dataclasses
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array

from qcade_core.action_masks import MaskFinder
from qcade_core.adapter import Adapter
from qcade_core.errors import RunError, SpaceError, UserError, require_extra
from qcade_core.gym_spaces import spaces_of
from qcade_core.spaces import Spaces
from qcade_core.storage.files import write_atomically
from qcade_core.wrappers import layers

STEPS_FILE, METADATA_FILE = "main_data.hdf5", "metadata.json"
MINARI_VERSION = "0.6.0"  # of the format that is written
SECONDS_BETWEEN_FLUSHES = 5
SMALLEST_COMPRESSED = 2**14  # bytes; a smaller array gains less than its chunk index costs
CHUNK_BYTES = 2**20


@dataclasses.dataclass
class _Episode:
    seed: int | None
    observations: list[Any] = dataclasses.field(default_factory=list)  # one more than there are steps
    action_masks: list[np.ndarray | None] = dataclasses.field(default_factory=list)
    actions: list[Any] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)
    terminated: bool = False
    truncated: bool = False


class DatasetWriter:
    """Records episodes into a new Minari dataset. Use it in a `with` block, and play in `writer.record(env)`.

    An episode that is broken off is stored as truncated.

    Args:
        folder: The folder to write, which must be new or empty.
        description: Text for the dataset's metadata.
        frame_stack: The number of frames that the environment stacks into an observation. Each frame is stored once.
    """

    def __init__(self, folder: str | Path, description: str = "", frame_stack: int = 1) -> None:
        require_extra("data", "Recording", "minari", "h5py")
        self.folder, self.episodes, self.steps = Path(folder), 0, 0
        if self.folder.exists() and (self.folder.is_file() or any(self.folder.iterdir())):
            raise UserError(f"{self.folder} already exists, and is never overwritten. Name a new folder.")
        self._description, self._frame_stack = description, frame_stack
        self._recorders: list[_Recorder] = []
        self._file: Any = None
        self._mask_shape: tuple[int, ...] = ()  # known once a mask has been seen
        self._flushed_at = -float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def record(self, env: gym.Env) -> gym.Env:
        """Returns `env` in a wrapper that stores its episodes. One writer can record several copies at once."""
        recorder = _Recorder(env, self, self._frame_stack)
        if not self._recorders:
            self._spaces = recorder.stored_spaces
            self._metadata = self._describe()
        elif recorder.stored_spaces != self._spaces:
            raise UserError("One dataset holds one kind of observation and action. Record this one in another folder.")
        self._recorders.append(recorder)
        return recorder

    def close(self) -> None:
        try:
            for recorder in self._recorders:
                recorder.store_episode()
        finally:
            if self._file:
                self._flush()
                self._file.close()

    def add(self, episode: _Episode) -> None:
        import h5py

        steps = len(episode.actions)
        is_last = np.arange(steps) == steps - 1
        arrays = {
            "observations": _stack(self._spaces[0], episode.observations),
            "actions": _stack(self._spaces[1], episode.actions),
            "rewards": np.array(episode.rewards),
            "terminations": is_last & episode.terminated,
            "truncations": is_last & (episode.truncated or not episode.terminated),
        }
        try:
            if self._file is None:
                (self.folder / "data").mkdir(parents=True)
                self._file = h5py.File(self.folder / "data" / STEPS_FILE, "x")
            group = self._file.create_group(f"episode_{self.episodes}")
            seed = {} if episode.seed is None else {"seed": episode.seed}
            group.attrs.update(id=self.episodes, total_steps=steps, **seed)
            for name, array in leaves(arrays):
                group.create_dataset(name, data=array, **_compression(array))
            self._write_masks(group, episode.action_masks)
            self.episodes, self.steps = self.episodes + 1, self.steps + steps
            if time.monotonic() - self._flushed_at > SECONDS_BETWEEN_FLUSHES:
                self._flush()
        except OSError as error:
            raise RunError(f"Cannot write {self.folder}: {error}. Check the folder and its free space.") from None

    def _write_masks(self, group: Any, masks: list[np.ndarray | None]) -> None:
        """Writes an episode's action masks. Once any step has a mask, steps without one get a mask of all ones."""
        unwritten: dict[str, Any] = {group.name: masks}
        if not self._mask_shape:
            self._mask_shape = next((mask.shape for mask in masks if mask is not None), ())
            if not self._mask_shape:
                return
            unwritten = {each.name: [None] * (len(each["rewards"]) + 1) for each in self._file.values()} | unwritten
        for name, rows in unwritten.items():
            array = np.stack([np.ones(self._mask_shape, bool) if mask is None else mask for mask in rows])
            self._file[name].create_dataset("infos/action_mask", data=array, **_compression(array))

    def _describe(self) -> dict[str, Any]:
        from minari.serialization import serialize_space

        name = re.sub(r"[^-\w]", "_", self.folder.resolve().name)
        return {
            "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
            "minari_version": MINARI_VERSION,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "observation_space": serialize_space(self._spaces[0]),
            "action_space": serialize_space(self._spaces[1]),
            "description": self._description,
            "frame_stack": self._frame_stack,
        }

    def _flush(self) -> None:
        """Flushes the episodes to disk and then updates the metadata, so that it never counts unwritten episodes."""
        self._file.flush()
        counts = {"total_episodes": self.episodes, "total_steps": self.steps}
        write_atomically(self.folder / "data" / METADATA_FILE, json.dumps(self._metadata | counts).encode())
        self._flushed_at = time.monotonic()


class _Recorder(gym.Wrapper):
    """Wraps an environment, collects each episode's steps, and hands the episode to the writer at the next reset.

    It does not write at the last step, because steps may be taken on several threads.
    """

    def __init__(self, env: gym.Env, writer: DatasetWriter, frame_stack: int) -> None:
        super().__init__(env)
        self._writer = writer
        self._episode = _Episode(None)
        self._adapter = next((layer for layer in layers(env) if isinstance(layer, Adapter)), None)
        own = self._adapter.env if self._adapter else env  # as the user wrote it
        stacks = (layer for layer in layers(own) if isinstance(layer, gym.wrappers.FrameStackObservation))
        self._stack = next(stacks) if frame_stack > 1 else None
        frame_space = (self._stack.env if self._stack else own).observation_space
        self.stored_spaces = numeric_parts(frame_space), own.action_space
        self._own, self._spaces = own, _discrete_spaces(own)
        self._mask_finder: MaskFinder | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.store_episode()
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = _Episode(seed)
        self._observe(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        episode, taken = self._episode, self._adapter.own_action(action) if self._adapter else copy.deepcopy(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not (episode.terminated or episode.truncated):
            self._observe(observation, info, terminated)
            episode.rewards.append(float(reward))
            episode.actions.append(taken)
            episode.terminated, episode.truncated = bool(terminated), bool(truncated)
        return observation, reward, terminated, truncated, info

    def store_episode(self) -> None:
        episode, self._episode = self._episode, _Episode(None)
        if steps := len(episode.actions):  # Ctrl-C may have come between a step's appends
            del episode.observations[steps + 1 :], episode.action_masks[steps + 1 :], episode.rewards[steps:]
            self._writer.add(episode)

    def _observe(self, observation: Any, info: dict[str, Any], terminated: bool = False) -> None:
        """Stores a copy of the observation and its action mask, because an environment may reuse its arrays."""
        self._episode.action_masks.append(self._mask(observation, info, terminated))
        if self._stack:
            observation = self._stack.obs_queue[-1]
        elif self._adapter:
            observation = self._adapter.raw_observation
        self._episode.observations.append(copy.deepcopy(observation))

    def _mask(self, observation: Any, info: dict[str, Any], terminated: bool) -> np.ndarray | None:
        """Returns the mask of legal actions for this observation, or None if the environment gives no mask."""
        if self._spaces is None:
            return None
        if self._adapter:
            mask = info.get("action_mask")
        else:
            self._mask_finder = self._mask_finder or MaskFinder(self._spaces, self._own)
            try:
                mask = self._mask_finder(observation, info)
            except SpaceError:
                if not terminated:  # no action follows a true ending
                    raise
                return None
        return None if mask is None else np.array(mask, bool).reshape(self._spaces.action.sizes or -1)


def _discrete_spaces(env: gym.Env) -> Spaces | None:
    """Returns the environment's `Spaces`, or None if they are unsupported, as continuous actions are."""
    with contextlib.suppress(UserError):
        return spaces_of(env)
    return None


def numeric_parts(space: gym.Space) -> gym.Space:
    """Returns an observation space without any parts of a `Dict` that are not numbers, such as a text mission."""
    if not isinstance(space, Dict):
        return space
    numeric = (Dict, Tuple, Discrete, MultiDiscrete, MultiBinary, Box)
    return Dict([(key, numeric_parts(part)) for key, part in space.items() if isinstance(part, numeric)])


def _stack(space: gym.Space, values: list[Any]) -> Any:
    stacked: Any = create_empty_array(space, len(values))
    return concatenate(space, values, stacked)


def leaves(parts: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields (path, array) for each array in nested dicts and tuples, with the path that Minari stores it under."""
    if isinstance(parts, tuple):
        parts = {f"_index_{place}": part for place, part in enumerate(parts)}
    if isinstance(parts, dict):
        for name, part in parts.items():
            yield from leaves(part, f"{prefix}/{name}" if prefix else name)
    else:
        yield prefix, parts


def _compression(array: np.ndarray) -> dict[str, Any]:
    if array.nbytes < SMALLEST_COMPRESSED:
        return {}
    rows = min(len(array), max(1, CHUNK_BYTES // array[0].nbytes))
    return {"chunks": (rows, *array.shape[1:]), "compression": "gzip"}

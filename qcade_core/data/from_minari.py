"""Reads a log from the folder of a Minari dataset."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from qcade_core.action_masks import MASK_NAMES
from qcade_core.data.raw_log import RawLog
from qcade_core.data.writer import METADATA_FILE, STEPS_FILE, leaves, numeric_parts
from qcade_core.errors import UserError, require_extra
from qcade_core.gym_spaces import read_spaces
from qcade_core.machine import available_memory, gigabytes

ATARI_SCREEN, ATARI_FRAME, ATARI_STACK = (210, 160, 3), (84, 84), 4

# Returns one of an episode's arrays, or an HDF5 handle on it, by a path such as "observations/x". Raises KeyError.
EpisodeReader = Callable[[str], Any]


def read_minari(path: Path) -> RawLog:
    folder = next((folder for folder in (path / "data", path) if (folder / METADATA_FILE).is_file()), None)
    if folder is None:
        raise UserError(f"{path} has no data/{METADATA_FILE}. Name a folder that qcade record or Minari wrote.")
    require_extra("data", "A Minari dataset", "minari", "h5py")
    try:
        return _read(path, folder)
    except UserError:
        raise
    except ImportError as error:
        raise UserError(f"{path}: {error}") from None
    except (OSError, ValueError, KeyError, TypeError, AssertionError, NotImplementedError) as error:
        raise UserError(f"Cannot read {path}: {error}. If it is damaged, copy or record it again.") from None


def _read(path: Path, folder: Path) -> RawLog:
    from minari.dataset.minari_storage import MinariStorage

    metadata = MinariStorage.read_raw_metadata(folder)
    if not {"observation_space", "action_space"} <= metadata.keys():  # Minari would run the code that the file names
        raise UserError(f"{path} does not state its spaces. Save it again with a current Minari.")
    storage = MinariStorage.read(folder)
    seen, action, episodes = storage.observation_space, storage.action_space, metadata["total_episodes"]
    try:
        read_spaces(spaces.Discrete(1), action)
    except UserError:
        raise UserError(f"{path} has the actions {action}. Use a dataset with a few discrete choices.") from None
    is_raw_atari = seen.shape == ATARI_SCREEN and seen.dtype == np.uint8 and "frame_stack" not in metadata
    seen = spaces.Box(0, 255, ATARI_FRAME, np.uint8) if is_raw_atari else numeric_parts(seen)
    if not metadata["total_steps"]:
        raise UserError(f"{path} has no steps. Record some.")
    count = metadata["total_steps"] + episodes
    needed = count * sum(np.asarray(part).nbytes for _, part in leaves(create_empty_array(seen, 1)))
    free = available_memory()
    if needed > free:
        raise UserError(f"{path} needs {gigabytes(needed)}, and {gigabytes(free)} is free. Use fewer episodes.")

    observations, actions = create_empty_array(seen, count), create_empty_array(action, count)
    rewards, terminated, is_final = np.zeros(count), np.zeros(count, bool), np.zeros(count, bool)
    each_row = dict(leaves({"observations": observations}))
    each_step = dict(leaves({"actions": actions, "rewards": rewards, "terminations": terminated}))
    first, masks = 0, None
    for number, episode in enumerate(_episodes(storage, folder, episodes)):
        steps = episode("rewards").shape[0]
        for arrays, length in (each_row, steps + 1), (each_step, steps):
            for name, array in arrays.items():
                source = _grey_frames(episode(name)) if is_raw_atari and arrays is each_row else episode(name)
                _copy(source, array[first : first + length], f"{path}, episode {number}: {name}")
        given = _masks(episode)
        if given is not None:
            masks = np.ones((count, *given.shape[1:]), bool) if masks is None else masks
            _place_masks(given, masks[first : first + steps + 1], f"{path}, episode {number}")
        first += steps + 1
        is_final[first - 1] = True
    if first != count:
        raise ValueError("it has fewer steps than its metadata says")

    def place(row: int) -> str:
        finals = np.flatnonzero(is_final[:row])
        return f"episode {len(finals)}, step {row - finals.max(initial=-1) - 1}"

    stack = min(max(int(metadata.get("frame_stack", ATARI_STACK if is_raw_atari else 1)), 1), 255)
    taken = np.stack(actions, 1) if isinstance(actions, tuple) else np.asarray(actions)
    return RawLog(
        path, place, observations, taken, rewards, ~is_final, terminated, is_final, masks, (seen, action), stack
    )


def _episodes(storage: Any, folder: Path, count: int) -> Iterator[EpisodeReader]:
    """Yields a function for each episode that returns that episode's arrays by their paths.

    Plain HDF5 is read with h5py's low-level calls, which is many times faster than Minari when episodes are short.
    """
    import h5py
    from minari.dataset.minari_storage import is_image_space

    seen = storage.observation_space
    may_hold_jpeg = storage.jpeg_encoding and (seen.shape is None or is_image_space(seen))
    if storage.FORMAT != "hdf5" or may_hold_jpeg:
        for episode in storage.get_episodes(range(count)):
            yield dict(leaves(episode)).__getitem__
        return
    with h5py.File(folder / STEPS_FILE, "r") as file:
        for number in range(count):
            group = h5py.h5g.open(file.id, f"episode_{number}".encode())
            yield functools.partial(lambda group, name: h5py.h5d.open(group, name.encode()), group)


def _masks(episode: EpisodeReader) -> np.ndarray | None:
    for name in MASK_NAMES:
        with contextlib.suppress(KeyError):
            return _loaded(episode(f"infos/{name}"), bool)
    return None


def _place_masks(given: np.ndarray, masks: np.ndarray, where: str) -> None:
    """Copies an episode's action masks into `masks` [T + 1, …]. The last observation's mask may be missing."""
    if given.shape[1:] != masks.shape[1:] or len(masks) - len(given) not in (0, 1):
        raise UserError(f"{where}: the action masks have shape {given.shape}. Give one for each observation.")
    masks[: len(given)] = given


def _grey_frames(screens: Any) -> np.ndarray:
    """Converts Atari's raw colour screens to the grey 84×84 frames that qcade's Atari environments give."""
    from PIL import Image

    images = (Image.fromarray(screen).convert("L") for screen in _loaded(screens, np.uint8))
    return np.stack([np.asarray(image.resize(ATARI_FRAME, Image.Resampling.BOX)) for image in images])


def _loaded(source: Any, dtype: type) -> np.ndarray:
    array: np.ndarray = np.empty(source.shape, dtype)
    _copy(source, array, "")
    return array


def _copy(source: Any, target: np.ndarray, name: str) -> None:
    import h5py

    if source.shape != target.shape:  # a low-level read would not check
        raise UserError(f"{name} has shape {source.shape}, not {target.shape}. Copy or record the dataset again.")
    if isinstance(source, np.ndarray):
        target[...] = source
    else:
        source.read(h5py.h5s.ALL, h5py.h5s.ALL, target.view(np.uint8) if target.dtype == bool else target)

"""Reads a Minari dataset's folder."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from qcade_core.data.rows import Rows
from qcade_core.data.writer import METADATA_FILE, STEPS_FILE, leaves
from qcade_core.errors import UserError, require_extra
from qcade_core.machine import available_memory, gigabytes

MASKS = "infos/action_mask"

Episode = Callable[[str], Any]
"""Gives an episode's array by its path, such as "observations/stock", or an HDF5 handle on it. Raises KeyError."""


def read_minari(path: Path) -> Rows:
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


def _read(path: Path, folder: Path) -> Rows:
    from minari.dataset.minari_storage import MinariStorage

    metadata = MinariStorage.read_raw_metadata(folder)
    if not {"observation_space", "action_space"} <= metadata.keys():  # Minari would run the code that the file names
        raise UserError(f"{path} does not state its spaces. Save it again with a current Minari.")
    storage = MinariStorage.read(folder)
    seen, action, episodes = storage.observation_space, storage.action_space, metadata["total_episodes"]
    if not isinstance(action, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise UserError(f"{path} has {type(action).__name__} actions. Use a dataset whose actions are discrete.")
    if not metadata["total_steps"]:
        raise UserError(f"{path} has no steps. Record some.")
    count = metadata["total_steps"] + episodes
    needed = count * sum(np.asarray(part).nbytes for _, part in leaves(create_empty_array(seen, 1)))
    if needed > (free := available_memory()):
        raise UserError(f"{path} needs {gigabytes(needed)}, and {gigabytes(free)} is free. Use fewer episodes.")

    observations, actions = create_empty_array(seen, count), np.zeros((count, *np.shape(action.sample())), np.int64)
    rewards, terminated, is_final = np.zeros(count), np.zeros(count, bool), np.zeros(count, bool)
    each_row = dict(leaves({"observations": observations}))
    each_step = {"actions": actions, "rewards": rewards, "terminations": terminated}
    first = 0
    for number, episode in enumerate(_episodes(storage, folder, episodes)):
        steps = episode("rewards").shape[0]
        if number == 0 and (shape := _mask_shape(episode))[:1] == (steps + 1,):
            each_row[MASKS] = np.zeros((count, *shape[1:]), bool)
        for arrays, length in (each_row, steps + 1), (each_step, steps):
            for name, array in arrays.items():
                _copy(episode(name), array[first : first + length], f"{path}, episode {number}: {name}")
        first += steps + 1
        is_final[first - 1] = True
    if first != count:
        raise ValueError("it has fewer steps than its metadata says")

    def place(row: int) -> str:
        finals = np.flatnonzero(is_final[:row])
        return f"episode {len(finals)}, step {row - finals.max(initial=-1) - 1}"

    described = {"spaces": (seen, action), "frame_stack": min(max(int(metadata.get("frame_stack", 1)), 1), 255)}
    masks = each_row.get(MASKS)
    return Rows(path, place, observations, actions, rewards, ~is_final, terminated, is_final, masks, **described)  # type: ignore[arg-type]


def _episodes(storage: Any, folder: Path, count: int) -> Iterator[Episode]:
    """Plain HDF5 is read by h5py's low-level calls, which is many times quicker where episodes are short."""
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


def _mask_shape(episode: Episode) -> tuple[int, ...]:
    try:
        return episode(MASKS).shape
    except KeyError:
        return ()


def _copy(source: Any, target: np.ndarray, name: str) -> None:
    import h5py

    if source.shape != target.shape:  # a low-level read would not check
        raise UserError(f"{name} has shape {source.shape}, not {target.shape}. Copy or record the dataset again.")
    if isinstance(source, np.ndarray):
        target[...] = source
    else:
        source.read(h5py.h5s.ALL, h5py.h5s.ALL, target.view(np.uint8) if target.dtype == bool else target)

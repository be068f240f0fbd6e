"""Reads a log from an .npz file that has one row for each step, as d3rlpy and D4RL lay it out."""

import dataclasses
import zipfile
import zlib
from pathlib import Path

import numpy as np

from qcade_core.action_masks import MASK_NAMES
from qcade_core.data.raw_log import RawLog
from qcade_core.errors import UserError

REQUIRED = ("observations", "actions", "rewards", "terminals")
OPTIONAL = ("timeouts", "next_observations", "action_masks")
MISNAMED = {
    **dict.fromkeys(("timeout", "truncated", "truncations"), "timeouts"),
    **dict.fromkeys(("next_observation", "next_obs", "next_states"), "next_observations"),
    **dict.fromkeys((*MASK_NAMES, *(f"infos/{name}" for name in MASK_NAMES), "masks"), "action_masks"),
}


def read_npz(path: Path, needs_rewards: bool) -> RawLog:
    arrays = _load(path)
    if missing := [name for name in REQUIRED if name not in arrays and (needs_rewards or name != "rewards")]:
        raise UserError(f"{path} has no array {missing[0]}. It needs {', '.join(REQUIRED)}, each with a row a step.")
    steps = len(np.atleast_1d(arrays["actions"]))
    if not steps:
        raise UserError(f"{path} has no steps. Save some.")
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise UserError(f"{path}: {name} holds {array.dtype}, not numbers. Save numbers, or use a CSV log.")
        if array.shape[:1] != (steps,):
            raise UserError(
                f"{path}: {name} has shape {array.shape}, and there are {steps:,} actions. Give a row each."
            )
    observations, next_observations = arrays["observations"], arrays.get("next_observations")
    if next_observations is not None and next_observations.shape != observations.shape:
        raise UserError(f"{path}: next_observations must have the shape of observations, {observations.shape}.")

    def column(name: str) -> np.ndarray:
        array = arrays.get(name, np.zeros(steps))
        if array.size != steps:
            raise UserError(f"{path}: {name} has shape {array.shape}. Give one number a step.")
        return array.ravel()

    def marks(name: str) -> np.ndarray:
        values = column(name)
        wrong = ~np.isin(values, (0, 1))
        if wrong.any():
            raise UserError(f"{path}, row {wrong.argmax()}: {name} is {values[wrong][0]}. Make it 0 or 1.")
        return values.astype(bool)

    raw = RawLog.from_steps(
        path,
        lambda step: f"row {step}",
        observations,
        arrays["actions"],
        column("rewards"),
        marks("terminals"),
        marks("timeouts"),
        next_observations,
        arrays.get("action_masks"),
    )
    return dataclasses.replace(raw, has_rewards="rewards" in arrays)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:  # which unpickles nothing
            for name, meant in MISNAMED.items():
                if name in file and meant not in file:
                    raise UserError(f"{path}: the array {name} would be ignored. Call it {meant}.")
            return {name: file[name] for name in (*REQUIRED, *OPTIONAL) if name in file}
    except UserError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. Save arrays of numbers with numpy.savez.") from None

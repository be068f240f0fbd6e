"""Reads the log that --data names, with the reader that suits its format."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from qcade_core.config import DataSettings
from qcade_core.data.from_minari import read_minari
from qcade_core.data.from_npz import read_npz
from qcade_core.data.raw_log import RawLog
from qcade_core.errors import UserError
from qcade_core.settings import flag


def is_table(source: Any) -> bool:
    return not isinstance(source, str | os.PathLike) or not (Path(source).is_dir() or _is_npz(Path(source)))


def read_log(source: Any, settings: DataSettings, needs_rewards: bool = True) -> RawLog:
    """Reads a log from a recorded folder, an .npz file, a table's file or a DataFrame."""
    if isinstance(source, str | os.PathLike):
        source = Path(source)
        if not source.exists():
            raise UserError(
                f"There is no {source}. Give --data the path of a table, a recorded folder or an .npz file."
            )
        if source.suffix.lower() == ".hdf5" or source.name == "metadata.json":
            raise UserError(f"{source} is one file of a dataset. Give --data its folder.")
    if is_table(source):
        from qcade_core.data.from_table import read_table_log  # pandas takes a while to import

        return read_table_log(source, settings, needs_rewards)
    for name, default in dataclasses.asdict(DataSettings()).items():
        if getattr(settings, name) != default:
            raise UserError(f"{flag(name)} is for tables, and {source} is not one. Leave it out.")
    return read_npz(source, needs_rewards) if _is_npz(source) else read_minari(source)


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"

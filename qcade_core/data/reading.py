"""Picks the reader for what --data names."""

from pathlib import Path

from qcade_core.data.from_csv import read_csv
from qcade_core.data.from_minari import read_minari
from qcade_core.data.from_npz import read_npz
from qcade_core.data.rows import Rows
from qcade_core.errors import UserError


def read_rows(path: Path) -> Rows:
    if not path.exists():
        raise UserError(f"There is no {path}. Give --data the path of a recorded folder, an .npz file or a CSV log.")
    if path.is_dir():
        return read_minari(path)
    if path.suffix.lower() in (".hdf5", ".json"):
        raise UserError(f"{path} is one file of a dataset. Give --data its folder.")
    return read_npz(path) if path.suffix.lower() == ".npz" else read_csv(path)

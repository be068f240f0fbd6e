"""Writes the files that a user asks a command for, such as a video or a report, either whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from qcade_core.errors import UserError
from qcade_core.storage.files import atomically


def output_path(file: str | os.PathLike[str], *suffixes: str) -> Path:
    """Checks that an output file's name has one of these suffixes, so that a typo cannot overwrite another file."""
    path = Path(file)
    if path.suffix.lower() not in suffixes:
        raise UserError(f"Cannot write {str(file)!r}: give a name that ends in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file.")
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary file's path, and moves that file to `path` if the `with` block succeeds."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix=".qcade-", dir=path.parent, ignore_cleanup_errors=True) as scratch,
            atomically(path, Path(scratch, "partial" + path.suffix.lower()).absolute()) as partial,
        ):
            yield partial
    except OSError as error:
        reason = error.strerror or str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot write {path}: {reason}. Check the folder and its free space.") from None

"""Files that a command writes for the user: whole, or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from qcade_core.errors import UserError
from qcade_core.storage.files import atomically


def output_path(file: str | os.PathLike[str], *suffixes: str) -> Path:
    """Checked before the work. Insisting on the suffix keeps a slip from overwriting some other file."""
    path = Path(file)
    if path.suffix.lower() not in suffixes:
        raise UserError(f"Cannot write {str(file)!r}: give a name that ends in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file.")
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes `path`'s place if all goes well."""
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

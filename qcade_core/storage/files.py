"""Writes that survive a crash: a reader sees the old file or the new one, whole."""

import contextlib
import os
from pathlib import Path

import filelock

from qcade_core.errors import UserError


def write_synced(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        write_synced(partial, content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def lock(file: Path, when_taken: str) -> contextlib.AbstractContextManager[object]:
    """Takes the right to write in the file's folder. The system frees it when its holder dies."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"{when_taken} Wait for it, or stop it.") from None
    except OSError as error:
        raise UserError(f"Cannot write in {file.parent}: {error.strerror}. Use another folder.") from None

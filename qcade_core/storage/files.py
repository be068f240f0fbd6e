"""Writes that survive a crash: a reader sees the old file or the new one, whole."""

import contextlib
import errno
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from qcade_core.errors import RunError, UserError

RENAME_PAUSES = (0.01, 0.03, 0.1, 0.3, 1, 2, 4)  # seconds


@contextlib.contextmanager
def atomically(path: Path, partial: Path) -> Iterator[Path]:
    """Yields `partial`, to be made as a file or a folder of files. If all goes well, it takes `path`'s place."""
    remove(partial)
    try:
        yield partial
        for written in (*partial.iterdir(), partial) if partial.is_dir() else (partial,):
            sync(written)
        rename(partial, path)
        sync(path.parent)
    finally:
        remove(partial)


def write_atomically(path: Path, content: bytes) -> None:
    with atomically(path, path.with_name(f".{path.name}.partial")) as partial:
        partial.write_bytes(content)


def sync(path: Path) -> None:
    """Waits until a file or folder is on the disk, where the system can: Windows and some mounts cannot."""
    folder = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not folder and error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EACCES):
            raise


def rename(source: Path, target: Path) -> None:
    """Windows refuses for a moment while a virus scanner or a reader holds either file."""
    for pause in RENAME_PAUSES:
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def remove(path: Path) -> None:
    """Deletes a file or folder if it can. What is held open now goes another time."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


@contextlib.contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Turns a failed write into a RunError with its cause. No code of the user's may run inside."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "To go on, free some disk space." if full else "Check the disk, and your right to write there."
        raise RunError(f"Cannot write in {folder}: {error.strerror or error}. {cure}") from error


def lock(file: Path, when_taken: str) -> contextlib.AbstractContextManager[object]:
    """Takes the right to write in the file's folder. The system frees it when its holder dies."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"{when_taken} Wait for it, or stop it.") from None
    except OSError as error:
        raise UserError(f"Cannot write in {file.parent}: {error.strerror}. Use another folder.") from None

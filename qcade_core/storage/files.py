"""Writes files so that they survive a crash: a reader sees either the whole old file or the whole new one."""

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
    """Yields the path `partial` to write a file or folder at, and renames it to `path` if the block succeeds."""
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
    """Replaces the file's content in one step."""
    with atomically(path, path.with_name(f".{path.name}.partial")) as partial:
        partial.write_bytes(content)


def sync(path: Path) -> None:
    """Waits until a file or folder is on the disk. Does nothing on file systems that cannot tell."""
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
    """Renames a file, trying again for a few seconds while Windows refuses because another program has it open."""
    for pause in RENAME_PAUSES:
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def remove(path: Path) -> None:
    """Deletes a file or folder, and ignores a failure to do so."""
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


@contextlib.contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Turns an OSError inside the `with` block into a RunError that names the folder. Run no user's code inside."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "To go on, free some disk space." if full else "Check the disk, and your right to write there."
        raise RunError(f"Cannot write in {folder}: {error.strerror or error}. {cure}") from error


def lock(file: Path, when_taken: str) -> contextlib.AbstractContextManager[object]:
    """Locks the file, or raises UserError with `when_taken`. The system frees the lock if this process dies."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"{when_taken} Wait for it, or stop it.") from None
    except OSError as error:
        raise UserError(f"Cannot write in {file.parent}: {error.strerror}. Use another folder.") from None

"""Stores the replay buffer as compressed pieces, named by their checksums, so that checkpoints can share them."""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import zstandard

from qcade_core.machine import usable_cores
from qcade_core.storage.files import atomically, remove


@dataclasses.dataclass(frozen=True)
class Pieces:
    """A large array to be saved in parts, each given as a function that returns it.

    A part is written only once, so its key must change whenever its content does.
    """

    parts: dict[str, Callable[[], np.ndarray]]


@dataclasses.dataclass(frozen=True)
class StoredPiece:
    """One part of a saved `Pieces`, which has been found undamaged on the disk."""

    path: Path

    def read_into(self, array: np.ndarray) -> None:
        """Decompresses the piece into `array`. Reading stops at the array's size, whatever the file claims to hold."""
        with zstandard.open(self.path, "rb") as stream:
            content = stream.read(array.nbytes + 1)
        array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)


class PieceStore:
    """The folder of a run's replay pieces."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._whole: dict[tuple[str, str], tuple[str, object]] = {}  # by array and key: its digest and `_stamp`

    def write(self, name: str, pieces: Pieces, scratch: Path, cores: int) -> dict[str, str]:
        """Writes the parts that are not yet on the disk, and returns every part's checksum by its key."""
        self.folder.mkdir(exist_ok=True)

        def write(number: int, key: str) -> str:
            digest, stamp = self._whole.get((name, key), ("", None))
            if stamp is None or stamp != self._stamp(digest):
                packed = zstandard.compress(np.ascontiguousarray(pieces.parts[key]()).data, level=1)
                digest = hashlib.sha256(packed).hexdigest()
                with atomically(self.path(digest), scratch / f"piece-{number}") as partial:
                    partial.write_bytes(packed)
                self._whole[name, key] = digest, self._stamp(digest)
            return digest

        with ThreadPoolExecutor(cores or usable_cores()) as pool:  # a GPU renews gigabytes of replay between saves
            return dict(zip(pieces.parts, pool.map(write, itertools.count(), pieces.parts), strict=True))

    def find(self, name: str, key: str, digest: str) -> StoredPiece | None:
        """Returns the piece with this checksum, or None if its file is missing or damaged."""
        try:
            with self.path(digest).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                    return None
        except OSError:
            return None
        self._whole[name, key] = digest, self._stamp(digest)
        return StoredPiece(self.path(digest))

    def keep_only(self, digests: set[str]) -> None:
        """Deletes every piece whose checksum is not among these."""
        self._whole = {key: known for key, known in self._whole.items() if known[0] in digests}
        for path in self.folder.glob("*.zst"):
            if path.stem not in digests:
                remove(path)

    def path(self, digest: str) -> Path:
        return self.folder / f"{digest}.zst"

    def _stamp(self, digest: str) -> object:
        """Returns the file's size and time of change, which reveal a change without reading the file."""
        try:
            status = self.path(digest).stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns

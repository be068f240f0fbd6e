"""Checkpoints on disk: atomic, checksummed, and made of JSON, safetensors and zstd alone.

docs/run-folder.md gives the format.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
import zstandard

from qcade_core.errors import UserError
from qcade_core.learner import State
from qcade_core.machine import usable_cores
from qcade_core.storage.files import sync_folder, write_synced

FORMAT = 1
KEPT = 2  # of each kind, so that a damaged checkpoint has one to fall back to
MANIFEST, POLICY, TRAINING = "checkpoint.json", "policy.safetensors", "training.safetensors"
LARGEST_MANIFEST = 64 * 2**20

Kind = Literal["last", "best"]


@dataclasses.dataclass(frozen=True)
class Pieces:
    """A large array in parts, each fetched and written once: a key must always stand for the same content."""

    parts: dict[str, Callable[[], np.ndarray]]


@dataclasses.dataclass(frozen=True)
class StoredPiece:
    """What each part of a `Pieces` is read back as."""

    path: Path

    def read_into(self, array: np.ndarray) -> None:
        """The reader supplies the array, so the file's own claim about its size allocates nothing."""
        with zstandard.open(self.path, "rb") as stream:
            content = stream.read(array.nbytes + 1)
        array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    kind: Kind
    metadata: dict[str, Any]  # step, config, spaces, and what else the session noted
    policy: dict[str, np.ndarray]
    training: State  # empty unless asked for

    @contextlib.contextmanager
    def being_read(self) -> Iterator[None]:
        """Checksums catch damage, but a stranger can write nonsense with a right checksum."""
        try:
            yield
        except UserError:
            raise
        except (
            LookupError,
            ValueError,
            TypeError,
            AttributeError,
            RuntimeError,
            zstandard.ZstdError,
        ) as error:
            reason = f"{type(error).__name__}: {str(error).splitlines()[0][:100] if str(error) else ''}"
            raise UserError(f"{self.path} is not a checkpoint that qcade wrote ({reason}).") from error


class Damaged(UserError):
    def __init__(self, path: Path, fault: str = "is truncated or altered") -> None:
        super().__init__(f"{path} {fault}")


class CheckpointStore:
    def __init__(self, run: Path) -> None:
        self.folder, self.pieces_folder = run / "checkpoints", run / "replay"
        self._piece_digests: dict[str, str] = {}

    def paths(self, kind: Kind) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob(f"{kind}-" + "[0-9]" * 9), reverse=True)

    def save(self, kind: Kind, metadata: dict[str, Any], policy: dict[str, np.ndarray], training: State) -> None:
        partial = self.folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            leaves = dict(_flatten(training))
            arrays = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, np.ndarray)}
            pieces = {name: self._write_pieces(name, leaf) for name, leaf in leaves.items() if isinstance(leaf, Pieces)}
            content = {
                **metadata,
                "values": {name: leaf for name, leaf in leaves.items() if name not in {*arrays, *pieces}},
                "pieces": pieces,
                "files": {
                    name: _write_arrays(partial / name, tensors)
                    for name, tensors in ((POLICY, policy), (TRAINING, arrays))
                    if tensors
                },
            }
            manifest = {"format": FORMAT, "sha256": _digest_of_json(content), "content": content}
            write_synced(partial / MANIFEST, json.dumps(manifest, indent=1).encode())
            sync_folder(partial)
            number = max((int(path.name[-9:]) for path in self.paths(kind)), default=0) + 1
            partial.rename(self.folder / f"{kind}-{number:09d}")
            sync_folder(self.folder)
            sync_folder(self.folder.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        for old in self.paths(kind)[KEPT:]:
            self.discard(old)
        if pieces:
            self._remember(pieces)
            self._delete_unused_pieces()

    def discard(self, checkpoint: Path) -> None:
        """Renamed first, so that a crash cannot leave half a checkpoint under a real name."""
        doomed = self.folder / ".discarded"
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(checkpoint.rename(doomed))

    def load(self, kind: Kind, warn: Callable[[str], None], *, training: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint of this kind, or None where none was ever saved."""
        paths = self.paths(kind)
        faults = []
        for path in paths:
            try:
                checkpoint = self._read(path, kind, training)
            except Damaged as fault:
                if self.paths(kind) != paths:  # a live run has moved on
                    return self.load(kind, warn, training=training)
                faults.append(str(fault))
            else:
                if faults:
                    warn(f"{'; '.join(faults)}. Falling back to {path.name}, at step {checkpoint.metadata['step']:,}.")
                return checkpoint
        if faults:
            raise UserError(f"{faults[0]}, and no earlier checkpoint is whole. Restore it from a copy of the run.")
        return None

    def _read(self, path: Path, kind: Kind, training: bool) -> Checkpoint:
        metadata = _read_manifest(path / MANIFEST)
        files, leaves, pieces = metadata.pop("files"), metadata.pop("values"), metadata.pop("pieces")
        policy = _read_arrays(path / POLICY, files.get(POLICY))
        if not training:
            return Checkpoint(path, kind, metadata, policy, {})
        if TRAINING in files:
            leaves |= _read_arrays(path / TRAINING, files[TRAINING])
        for name, digests in pieces.items():
            leaves[name] = {key: self._verified_piece(digest) for key, digest in digests.items()}
        self._remember(pieces)
        return Checkpoint(path, kind, metadata, policy, _nest(leaves))

    def _remember(self, pieces: dict[str, dict[str, str]]) -> None:
        self._piece_digests = {f"{name}/{key}": d for name, part in pieces.items() for key, d in part.items()}

    def _write_pieces(self, name: str, pieces: Pieces) -> dict[str, str]:
        self.pieces_folder.mkdir(exist_ok=True)

        def write(number: int, key: str) -> str:
            if (digest := self._piece_digests.get(f"{name}/{key}")) is None:
                packed = zstandard.compress(np.ascontiguousarray(pieces.parts[key]()).data, level=1)
                digest = hashlib.sha256(packed).hexdigest()
                write_synced(partial := self.folder / ".partial" / f"piece-{number}", packed)
                partial.replace(self.pieces_folder / f"{digest}.zst")
            return digest

        with ThreadPoolExecutor(usable_cores()) as pool:  # a GPU renews gigabytes of replay between saves
            digests = dict(zip(pieces.parts, pool.map(write, itertools.count(), pieces.parts), strict=True))
        sync_folder(self.pieces_folder)
        return digests

    def _verified_piece(self, digest: str) -> StoredPiece:
        if not re.fullmatch("[0-9a-f]{64}", str(digest)):
            raise Damaged(self.folder, "names a replay file outside the run")
        path = self.pieces_folder / f"{digest}.zst"
        _verify(path, digest)
        return StoredPiece(path)

    def _delete_unused_pieces(self) -> None:
        used: set[str] = set()
        for path in self.paths("last"):
            try:
                used.update(*(part.values() for part in _read_manifest(path / MANIFEST)["pieces"].values()))
            except Damaged:
                continue
        for path in self.pieces_folder.glob("*.zst"):
            if path.stem not in used:
                path.unlink()


def _digest_of_json(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> str:
    content = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    write_synced(path, content)
    return hashlib.sha256(content).hexdigest()


def _verify(path: Path, digest: str | None) -> None:
    try:
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                raise Damaged(path)
    except FileNotFoundError:
        raise Damaged(path, "is missing") from None


def _read_arrays(path: Path, digest: str | None) -> dict[str, np.ndarray]:
    _verify(path, digest)
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError, KeyError):  # KeyError: a dtype that NumPy lacks
        raise Damaged(path) from None


def _read_manifest(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST_MANIFEST:
            raise Damaged(path, "is absurdly large")
        manifest = json.loads(path.read_bytes())
        newer, content = manifest["format"] > FORMAT, manifest["content"]
        whole = manifest["format"] == FORMAT and manifest["sha256"] == _digest_of_json(content)
        whole = whole and all(isinstance(content[key], dict) for key in ("files", "values", "pieces", "config"))
        whole = whole and isinstance(content["step"], int)
    except Damaged:
        raise
    except FileNotFoundError:
        raise Damaged(path, "is missing") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Damaged(path) from None
    if newer:
        raise UserError(f"{path} has format {manifest['format']}, and this qcade reads {FORMAT}. Upgrade qcade.")
    if not whole:
        raise Damaged(path)
    return content


def _flatten(state: State, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in state.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def _nest(leaves: dict[str, Any]) -> State:
    state: State = {}
    for name, leaf in leaves.items():
        *parents, key = name.split("/")
        node = state
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = leaf
    return state

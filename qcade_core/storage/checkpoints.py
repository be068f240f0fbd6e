"""Saves and loads checkpoints. Each is written in one step, has checksums, and holds only JSON, safetensors and zstd.

Loading changes nothing on the disk, and only a save deletes. docs/run-folder.md gives the format.
"""

import contextlib
import dataclasses
import hashlib
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
import zstandard

from qcade_core.errors import UserError
from qcade_core.learner import Log, State
from qcade_core.storage.files import atomically, remove, sync, writing_in
from qcade_core.storage.pieces import Pieces, PieceStore

FORMAT = 1  # of a checkpoint's files
SCHEMA = 2  # of the settings, here and in config.toml; qcade/runs/migrations.py upgrades older ones
MANIFEST, POLICY, TRAINING = "checkpoint.json", "policy.safetensors", "training.safetensors"
LARGEST_MANIFEST = 64 * 2**20

Kind = Literal["last", "best"]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The contents of one checkpoint, as read from the disk."""

    path: Path
    kind: Kind
    metadata: dict[str, Any]  # step, config, spaces, and what else the session noted
    policy: dict[str, np.ndarray]
    training: State  # what a resume needs beyond the policy; empty unless it was asked for

    @contextlib.contextmanager
    def being_read(self) -> Iterator[None]:
        """Turns an error inside the `with` block into a UserError that blames the checkpoint.

        Checksums catch damage, but not a hand-made file whose contents are wrong.
        """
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
    """Raised where a checkpoint's file is missing or fails its checksum."""

    def __init__(self, path: Path | str, fault: str = "is truncated or altered") -> None:
        super().__init__(f"{path} {fault}")


class CheckpointStore:
    """The checkpoints of one run. The two newest of each kind are kept."""

    def __init__(self, run: Path) -> None:
        self.folder, self.pieces = run / "checkpoints", PieceStore(run / "replay")
        self._whole: dict[Kind, Path] = {}  # the newest checkpoint of each kind that is known to be undamaged

    def paths(self, kind: Kind) -> list[Path]:
        """Returns the folders of the checkpoints of this kind, newest first."""
        return sorted(self.folder.glob(f"{kind}-" + "[0-9]" * 9), reverse=True)

    def save(
        self, kind: Kind, metadata: dict[str, Any], policy: dict[str, np.ndarray], training: State, cores: int = 0
    ) -> None:
        """Writes a checkpoint, compressing on `cores` threads (0: all), then deletes those that it replaces."""
        earlier = self.paths(kind)
        path = self.folder / f"{kind}-{int(earlier[0].name[-9:]) + 1 if earlier else 1:09d}"
        leaves = dict(_flatten(training))
        arrays = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, np.ndarray)}
        parted = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Pieces)}
        with writing_in(self.folder.parent), atomically(path, self.folder / ".partial") as partial:
            self.folder.mkdir(exist_ok=True)
            partial.mkdir(exist_ok=True)
            content = {
                **metadata,
                "config": {"schema": SCHEMA} | metadata["config"],
                "values": {name: leaf for name, leaf in leaves.items() if name not in arrays | parted},
                "pieces": {name: self.pieces.write(name, leaf, partial, cores) for name, leaf in parted.items()},
                "files": {
                    name: _write_arrays(partial / name, tensors)
                    for name, tensors in ((POLICY, policy), (TRAINING, arrays))
                    if tensors
                },
            }
            manifest = {"format": FORMAT, "sha256": _digest_of_json(content), "content": content}
            (partial / MANIFEST).write_bytes(json.dumps(manifest, indent=1).encode())
        sync(self.folder.parent)
        fallback = self._whole.get(kind)
        if fallback not in earlier:
            fallback = next(iter(earlier), None)
        self._whole[kind] = path
        self._delete_replaced([old for old in earlier if old != fallback], metadata["step"])
        if parted:
            named = (part for kept in self._manifests(self.paths(kind)).values() for part in kept["pieces"].values())
            self.pieces.keep_only({digest for part in named for digest in part.values()})

    def load(self, kind: Kind, warn: Log, *, training: bool = False) -> Checkpoint | None:
        """Returns the newest undamaged checkpoint of this kind, or None if the run has none of this kind.

        Raises Damaged if all are damaged. A lost replay file does not count as damage: its piece is read as None.
        """
        paths = self.paths(kind)
        faults = []
        for path in paths:
            try:
                checkpoint = self._read(path, kind, training, warn)
            except Damaged as fault:
                if self.paths(kind) != paths:  # a live run has moved on
                    return self.load(kind, warn, training=training)
                faults.append(str(fault))
            else:
                if faults:
                    warn(f"{'; '.join(faults)}. Falling back to {path.name}, at step {checkpoint.metadata['step']:,}.")
                self._whole[kind] = path
                return checkpoint
        if faults:
            raise Damaged(f"{faults[0]},", "and no earlier checkpoint is whole. Restore it from a copy of the run.")
        return None

    def load_default(self, warn: Log) -> Checkpoint | None:
        """Returns the `best` checkpoint, or the `last` one where later training has made `best` out of date."""
        found: list[Checkpoint] = []
        faults = []
        for kind in ("best", "last"):
            try:
                found += filter(None, [self.load(kind, warn)])
            except Damaged as fault:
                faults.append(fault)
        if faults and not found:
            raise faults[0]
        if faults:
            warn(f"{faults[0]} Using {found[0].path.name}.")
        if len(found) == 2:
            best, last = found
            with last.being_read():
                return last if self._left_behind(best.metadata, last.metadata) else best
        return found[0] if found else None

    def _left_behind(self, best: dict[str, Any], last: dict[str, Any]) -> bool:
        """Returns whether `last` should be used in place of `best`. docs/resume.md lists the cases."""
        if best["step"] >= last["step"]:
            return False
        state = last["tally"]
        judged, score = state["evaluated_step"], state["evaluated_score"]
        if score is None or not math.isfinite(score + best["score"]):
            return True
        if last["step"] > judged and not (last["config"].get("eval_episodes") and _trails(last, best)):
            return True
        if "best_step" in state:
            return best["step"] < state["best_step"]  # the true best is lost
        # Before `best_step`, a resume did not score `best` anew. If its environment changed, the final episodes tell.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            final = json.loads((self.folder.parent / "summary.json").read_bytes())["evaluation"]
            return bool(final["step"] == best["step"] and max(final["returns"]) < score)
        return False

    def _read(self, path: Path, kind: Kind, training: bool, warn: Log) -> Checkpoint:
        metadata = _read_manifest(path / MANIFEST)
        files, leaves, pieces = metadata.pop("files"), metadata.pop("values"), metadata.pop("pieces")
        policy = _read_arrays(path / POLICY, files.get(POLICY))
        if not training:
            return Checkpoint(path, kind, metadata, policy, {})
        if TRAINING in files:
            leaves |= _read_arrays(path / TRAINING, files[TRAINING])
        for name, digests in pieces.items():
            if not all(re.fullmatch("[0-9a-f]{64}", str(digest)) for digest in digests.values()):
                raise Damaged(path, "names a replay file outside the run")
            leaves[name] = {key: self.pieces.find(name, key, digest) for key, digest in digests.items()}
            if lost := [digests[key] for key, piece in leaves[name].items() if piece is None]:
                warn(
                    f"Replay has lost {len(lost):,} of its {len(digests):,} files: {self.pieces.path(lost[0])} is "
                    "missing, truncated or altered. Going on from the same weights, without those rows."
                )
        return Checkpoint(path, kind, metadata, policy, _nest(leaves))

    def _delete_replaced(self, paths: list[Path], step: int) -> None:
        """Deletes those of the checkpoints that are at or before `step`. A later one may still be arriving by sync."""
        for path, content in self._manifests(paths).items():
            if content["step"] <= step:
                discarded = self.folder / ".discarded"
                remove(discarded)
                with contextlib.suppress(OSError):  # held open on Windows: the next save tries again
                    remove(path.rename(discarded))  # so that a half-deleted one never has a checkpoint's name

    def _manifests(self, paths: list[Path]) -> dict[Path, dict[str, Any]]:
        """Returns the contents of each checkpoint.json that can be read, by the checkpoint's folder."""
        readable = {}
        for path in paths:
            with contextlib.suppress(UserError, OSError):
                readable[path] = _read_manifest(path / MANIFEST)
        return readable


def _trails(last: dict[str, Any], best: dict[str, Any]) -> bool:
    """Returns whether a run that stopped between two evaluations seems worse than its best checkpoint.

    It does if a later evaluation scored less than `best`, or if the training score has fallen since `best`.
    It never does if the training score, which includes exploration, is above the score of `best`.
    """
    now, then = last.get("training_score"), best.get("training_score")
    was_outscored = best["step"] < last["tally"]["evaluated_step"]
    if now is None:
        return bool(was_outscored)
    return bool((was_outscored or (then is not None and now < then)) and now <= best["score"])


def _digest_of_json(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> str:
    """Writes the arrays as a safetensors file, and returns the file's checksum."""
    content = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
    path.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


def _read_arrays(path: Path, digest: str | None) -> dict[str, np.ndarray]:
    try:
        _verify(path, digest)
        return safetensors.numpy.load(path.read_bytes())
    except FileNotFoundError:
        raise Damaged(path, "is missing") from None
    except (safetensors.SafetensorError, KeyError):  # KeyError: a dtype that NumPy lacks
        raise Damaged(path) from None


def _verify(path: Path, digest: str | None) -> None:
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != digest:
            raise Damaged(path)


def _read_manifest(path: Path) -> dict[str, Any]:
    """Reads and checks a checkpoint.json, and returns its `content`."""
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
    """Yields each value in a nested dict with its path, such as `learner/steps`."""
    for key, value in state.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def _nest(leaves: dict[str, Any]) -> State:
    """Rebuilds a nested dict from the paths and values that `_flatten` gave."""
    state: State = {}
    for name, leaf in leaves.items():
        *parents, key = name.split("/")
        node = state
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = leaf
    return state

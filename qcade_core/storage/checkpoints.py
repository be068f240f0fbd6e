"""Checkpoints on disk: atomic, checksummed, and made of JSON, safetensors and zstd alone.

Reading changes nothing, and only a save deletes. docs/run-folder.md gives the format.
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

FORMAT = 1
MANIFEST, POLICY, TRAINING = "checkpoint.json", "policy.safetensors", "training.safetensors"
LARGEST_MANIFEST = 64 * 2**20

Kind = Literal["last", "best"]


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
    def __init__(self, path: Path | str, fault: str = "is truncated or altered") -> None:
        super().__init__(f"{path} {fault}")


class CheckpointStore:
    def __init__(self, run: Path) -> None:
        self.folder, self.pieces = run / "checkpoints", PieceStore(run / "replay")
        self._whole: dict[Kind, Path] = {}  # the latest that was saved or loaded

    def paths(self, kind: Kind) -> list[Path]:
        """Newest first."""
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
        spare, self._whole[kind] = self._whole.get(kind), path
        spare = spare if spare in earlier else next(iter(earlier), None)  # to fall back on
        self._delete_replaced([old for old in earlier if old != spare], metadata["step"])
        if parted:
            named = (part for kept in self._manifests(self.paths(kind)).values() for part in kept["pieces"].values())
            self.pieces.keep_only({digest for part in named for digest in part.values()})

    def load(self, kind: Kind, warn: Log, *, training: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint of this kind, or None where there is none. Raises Damaged if all are.

        Lost replay does not make a checkpoint damaged: each piece that is lost is None.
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
        """The policy that stands for the run: `best`, unless later training has left it behind, else `last`."""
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
        """One from beyond `step`, or that cannot say its step, stays: its missing files may only be late."""
        for path, content in self._manifests(paths).items():
            if content["step"] <= step:
                remove(doomed := self.folder / ".discarded")
                with contextlib.suppress(OSError):  # held open on Windows: the next save tries again
                    remove(path.rename(doomed))  # renamed first, so that no half keeps a real name

    def _manifests(self, paths: list[Path]) -> dict[Path, dict[str, Any]]:
        readable = {}
        for path in paths:
            with contextlib.suppress(UserError, OSError):
                readable[path] = _read_manifest(path / MANIFEST)
        return readable


def _trails(last: dict[str, Any], best: dict[str, Any]) -> bool:
    """Whether a run that stopped between two evaluations shows signs of being worse than its best checkpoint.

    Either an evaluation has found that already, or the training score has fallen since `best`. But exploring costs
    reward, so training episodes that reach the score of `best` outweigh both.
    """
    now, then = last.get("training_score"), best.get("training_score")
    was_outscored = best["step"] < last["tally"]["evaluated_step"]
    if now is None:
        return bool(was_outscored)
    return bool((was_outscored or (then is not None and now < then)) and now <= best["score"])


def _digest_of_json(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> str:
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

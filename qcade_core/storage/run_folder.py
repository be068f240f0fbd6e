"""The folder that holds one run."""

import contextlib
import itertools
import json
import os
import re
import stat
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import psutil
import tomli_w

from qcade_core.errors import UserError
from qcade_core.storage.checkpoints import CheckpointStore
from qcade_core.storage.files import lock, write_atomically, writing_in

ESSENTIALS = ("config.toml", "model.csv", "provenance.json")  # with a checkpoint, they make a whole run
ESTIMATE_FILE = "estimate.csv"  # the model that a log's counts give
LARGEST_SETTINGS_FILE = 2**20
LARGEST_SUMMARY = 64 * 2**20


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST_SETTINGS_FILE:
            raise UserError(f"{path} is over 1 MB, too large for a settings file.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}. Lines look like: lr = 1e-4") from None


def _require_plain(entry: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # a live run deletes old checkpoints
        mode = entry.lstat().st_mode
        if stat.S_ISDIR(mode):
            for child in entry.iterdir():
                _require_plain(child)
        elif not stat.S_ISREG(mode):
            raise UserError(f"{entry} is a link or a special file. Put a plain copy in its place.")


def _claim(stem: Path, first: int) -> Path:
    for number in itertools.count(first):
        path = Path(f"{stem}-{number}")
        try:
            path.mkdir(parents=True)
            break
        except OSError as error:
            if not path.exists():
                raise UserError(f"Cannot make {path}: {error.strerror}. Name another folder with --out.") from None
    return path


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self._point_at(Path(path))
        self._held = contextlib.ExitStack()
        self._essentials: dict[str, bytes] = {}  # by name, in case the folder is deleted

    def _point_at(self, path: Path) -> None:
        self.path = path
        self.config_file = self.path / "config.toml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.summary_file = self.path / "summary.json"
        self.model_file = self.path / "model.csv"
        self.checkpoints = CheckpointStore(self.path)

    @classmethod
    def numbered(cls, env: str) -> Self:
        """Claims the first free runs/ENV-N."""
        stem = re.sub(r"[^\w.-]+", "-", re.sub(r"(?i)\.(csv|tsv|parquet|xlsx?|jsonl)(\.gz)?$", "", env)).strip("-.")
        return cls(_claim(Path("runs", stem[:80] or "run"), first=1))

    @classmethod
    def beside(cls, taken: str | Path) -> Self:
        """Claims the first free TAKEN-N, from 2."""
        return cls(_claim(Path(taken), first=2))

    @classmethod
    def existing(cls, path: str | Path) -> Self:
        """Opens a run, perhaps a stranger's: nothing in it may lead elsewhere."""
        folder = cls(path)
        if not folder.holds_run():
            raise UserError(f"{path} holds no run. Name the folder that has config.toml in it.")
        ours = (*ESSENTIALS, "metrics*.jsonl", "summary.json", "run.lock", ".*.partial")
        for pattern in (*ours, "events.out.*", "checkpoints", "replay"):
            for entry in folder.path.glob(pattern):
                _require_plain(entry)
        return folder

    def holds_run(self) -> bool:
        return self.config_file.exists() or bool(self.checkpoints.paths("last") or self.checkpoints.paths("best"))

    def require_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give --out a folder.")
        if self.holds_run():
            raise UserError(f"{self.path} already holds a run. Choose another --out, or go on with --resume.")
        ours = self.metrics_file, self.summary_file, self.path / ESTIMATE_FILE, self.path / "provenance.json"
        for taken in (*ours, *self.path.glob("events.out.*.qcade*")):
            if taken.exists():
                raise UserError(f"{taken} would be overwritten. Choose another --out.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self._held:
            self._lock()
            yield

    def _lock(self) -> None:
        self._held.enter_context(lock(self.path / "run.lock", f"Another process is training in {self.path}."))
        self._anchor = self._held.enter_context((self.path / "run.lock").open("rb")).fileno()
        self._identity = self.path.stat()

    def follow(self) -> bool:
        """Finds a locked folder again if it was renamed, or makes it anew if it was deleted. Returns whether it was."""
        with contextlib.suppress(OSError):
            if os.path.samestat(self.path.stat(), self._identity):
                return False
        home = next((Path(f.path).parent for f in psutil.Process().open_files() if f.fd == self._anchor), None)
        if home == self.path.resolve():  # a mount that renumbers its files
            return False
        if home:
            self._point_at(home)
            self._identity = home.stat()
        else:
            self._point_at(_claim(self.path, first=2) if self.holds_run() else self.path)
            self._lock()
            for name, content in self._essentials.items():
                self.write(self.path / name, content)
        return True

    def write(self, file: Path, content: bytes) -> None:
        with writing_in(self.path):
            write_atomically(file, content)

    def keep_model(self, content: bytes) -> None:
        """A run carries its CSV file with it, so that it can move."""
        if self.model_file.exists() and self.model_file.read_bytes() != content:
            raise UserError(f"{self.model_file} would be overwritten. Choose another --out.")
        self.write(self.model_file, content)

    def read_config(self) -> dict[str, Any]:
        return read_toml(self.config_file)

    def write_config(self, values: dict[str, Any]) -> None:
        self.write(self.config_file, tomli_w.dumps(values).encode())
        self._essentials = {file.name: file.read_bytes() for name in ESSENTIALS for file in self.path.glob(name)}

    def read_summary(self) -> dict[str, Any]:
        """Empty until the run first stops or is resumed."""
        try:
            if self.summary_file.stat().st_size <= LARGEST_SUMMARY:
                return {**json.loads(self.summary_file.read_bytes())}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, RecursionError):
            pass
        raise UserError(f"{self.summary_file} is truncated or altered. Delete it; --resume writes it anew.")

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.write(self.summary_file, json.dumps(summary, indent=1).encode())

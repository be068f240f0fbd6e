"""Finds, locks, reads and writes the folder that holds one run. docs/run-folder.md lists its files."""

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

import tomli_w

from qcade_core.errors import RunError, UserError
from qcade_core.storage.checkpoints import SCHEMA, CheckpointStore
from qcade_core.storage.files import lock, write_atomically, writing_in

OWN_FILES = (
    *("config.toml", "model.csv", "provenance.json", "metrics*.jsonl", "summary.json", "run.lock"),
    *(".*.partial", "events.out.*", "checkpoints", "replay"),
)
ESTIMATE_FILE = "estimate.csv"  # the model that a log's counts give
LARGEST_SETTINGS_FILE = 2**20
LARGEST_SUMMARY = 64 * 2**20


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a TOML file of settings. Raises UserError if it is missing, too large or malformed."""
    try:
        if path.stat().st_size > LARGEST_SETTINGS_FILE:
            raise UserError(f"{path} is over 1 MB, too large for a settings file.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}. Lines look like: lr = 1e-4") from None


def _require_plain(entry: Path) -> None:
    """Raises UserError if the entry, or anything inside it, is a link or a special file."""
    with contextlib.suppress(FileNotFoundError):  # a live run deletes old checkpoints
        mode = entry.lstat().st_mode
        if stat.S_ISDIR(mode):
            for child in entry.iterdir():
                _require_plain(child)
        elif not stat.S_ISREG(mode):
            raise UserError(f"{entry} is a link or a special file. Put a plain copy in its place.")


def _claim(stem: Path, first: int) -> Path:
    """Makes the first free folder named STEM-N, counting from `first`, and returns its path."""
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
    """The paths of one run's files, with the methods that lock, read and write them."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.toml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.summary_file = self.path / "summary.json"
        self.model_file = self.path / "model.csv"
        self.given_file = self.path / "given.toml"
        self._start = Path.cwd()  # an environment may change the working folder while the run trains
        self.checkpoints = CheckpointStore(self._start / path)

    @classmethod
    def numbered(cls, env: str) -> Self:
        """Makes the first free folder named runs/ENV-N."""
        stem = re.sub(r"[^\w.-]+", "-", re.sub(r"(?i)\.(csv|tsv|parquet|xlsx?|jsonl)(\.gz)?$", "", env)).strip("-.")
        return cls(_claim(Path("runs", stem[:80] or "run"), first=1))

    @classmethod
    def beside(cls, taken: str | Path) -> Self:
        """Makes the first free folder named TAKEN-N, counting from 2."""
        return cls(_claim(Path(taken), first=2))

    @classmethod
    def existing(cls, path: str | Path) -> Self:
        """Opens a stored run. Links in it are refused, since a stranger's run could point at the user's files."""
        folder = cls(path)
        if not folder.holds_run():
            raise UserError(f"{path} holds no run. Name the folder that has config.toml in it.")
        for pattern in OWN_FILES:
            for entry in folder.path.glob(pattern):
                _require_plain(entry)
        return folder

    def holds_run(self) -> bool:
        return self.config_file.exists() or bool(self.checkpoints.paths("last") or self.checkpoints.paths("best"))

    def require_unused(self) -> None:
        """Raises UserError if a new run in this folder would overwrite anything."""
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
        """Keeps other processes from training in this folder for the length of a `with` block."""
        file = self.path / "run.lock"
        with lock(file, f"Another process is training in {self.path}."), file.open("rb") as self._lock_file:
            yield

    def require_in_place(self) -> None:
        """Raises RunError if the locked folder has been moved or deleted, since another run may take its name."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self._lock_file.fileno()), (self._start / self.path / "run.lock").stat()):
                return
        raise RunError(f"{self.path} was moved or deleted during training. If it was moved, resume it where it is now.")

    def write(self, file: Path, content: bytes) -> None:
        """Replaces a file in one step, so that a crash leaves either the old file or the new one."""
        with writing_in(self.path):
            write_atomically(self._start / file, content)

    def keep_model(self, content: bytes) -> None:
        """Stores a copy of the environment's CSV file in the run, so that the run can move without it."""
        if self.model_file.exists() and self.model_file.read_bytes() != content:
            raise UserError(f"{self.model_file} would be overwritten. Choose another --out.")
        self.write(self.model_file, content)

    def read_config(self) -> dict[str, Any]:
        return read_toml(self.config_file)

    def write_config(self, values: dict[str, Any]) -> None:
        self.write(self.config_file, tomli_w.dumps({"schema": SCHEMA} | values).encode())

    def read_given(self) -> dict[str, Any]:
        """Returns what a sweep recorded of this run, if any: the user's `settings` and `code`, and its `position`."""
        return read_toml(self.given_file) if self.given_file.is_file() else {}

    def read_summary(self) -> dict[str, Any]:
        """Reads summary.json. The result is empty until the run first stops or is resumed."""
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

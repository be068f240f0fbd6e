"""One run of a sweep: how it is trained, and what its folder says about its progress."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import tomli_w

import tabular
from qcade.runs.configuration import config_from_dict
from qcade.runs.environments import is_own_code
from qcade.runs.resuming import LIMITS
from qcade.sweeps.user_code import PackedCode
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import Needs
from qcade_core.machine import MACHINE_SETTINGS
from qcade_core.progress import ERROR_PREFIX
from qcade_core.settings import flag
from qcade_core.storage.files import write_atomically
from qcade_core.storage.run_folder import RunFolder

PLAN = "planned.toml"
TAIL_BYTES = 8192


@dataclasses.dataclass(frozen=True)
class Job:
    """One planned run of a sweep."""

    name: str  # the run's folder, within the sweep's folder
    out: Path
    config: RunConfig
    needs: Needs
    code: PackedCode
    given: tuple[str, ...] = ()  # the settings that the user gave
    kept: tuple[str, ...] = ()  # the settings that stay as the sweep began, although the preset has changed since
    position: int = 0  # of its variant among the sweep's, which reports keep

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.out / self.name)

    @property
    def plan_file(self) -> Path:
        return self.folder.path / PLAN

    @property
    def log_file(self) -> Path:
        return self.folder.path / "train.log"

    def is_finished(self) -> bool:
        """Returns whether the folder holds this run, finished. Raises UserError if it holds a different run."""
        if not self.folder.holds_run():
            self.folder.require_unused()
            return False
        stored = config_from_dict(RunFolder.existing(self.folder.path).read_config())
        if difference := self._difference_from(stored):
            raise UserError(
                f"{self.folder.path} holds a run with {difference}. "
                "Repeat the sweep as it was, delete the old runs, or choose another --out."
            )
        return bool(self.folder.read_summary().get("finished")) and not self._extends(stored)

    def prepare(self) -> None:
        """Makes the run's folder and writes its planned settings there, so that later edits to presets miss it."""
        given = {"settings": self.given, "code": self.code.fingerprints, "position": self.position}
        try:
            self.folder.path.mkdir(parents=True, exist_ok=True)
            if self.log_file.is_symlink():
                self.log_file.unlink()
            self.log_file.touch()
            write_atomically(self.folder.given_file, tomli_w.dumps(given).encode())
            write_atomically(self.plan_file, tomli_w.dumps(self.config.to_dict()).encode())
        except OSError as error:
            raise UserError(f"Cannot write in {self.folder.path}: {error.strerror}. Use another --out.") from None

    def train(self) -> None:
        """Trains the run in this process, resuming it if its folder holds an earlier attempt."""
        from qcade.runs.training import train

        train(**self.keywords() | self.code.unpack())

    def keywords(self) -> dict[str, Any]:
        """Returns the keywords for `qcade.train` that start or resume the run, apart from the user's code."""
        config, folder = self.config, self.folder
        keywords: dict[str, Any] = {"wrapper": config.wrapper or None}
        if not folder.holds_run():
            return keywords | {"env": config.env or None, "config": self.plan_file, "out": folder.path}
        names = ["device", "cores"]
        if is_own_code(config.env):
            names.append("env")
        if self._extends(config_from_dict(folder.read_config())):
            names += LIMITS
        return keywords | {"resume": folder.path} | {name: getattr(config, name) for name in names}

    def latest_metrics(self) -> dict[str, float]:
        """Returns the last point that the run has logged, or nothing if that line is still being written."""
        try:
            return json.loads(_last_lines(self.folder.metrics_file)[-1])
        except ValueError:
            return {}

    def failure(self) -> str:
        """Returns the line of the run's log that says why it failed."""
        lines = _last_lines(self.log_file)
        errors = [line.removeprefix(ERROR_PREFIX) for line in lines if line.startswith(ERROR_PREFIX)]
        return (errors or lines)[-1].strip()

    def _extends(self, stored: RunConfig) -> bool:
        """Returns whether this job asks for more steps than the stored run did or, if that stops when level, took."""
        steps = stored.steps
        if stored.stop_if_level_after and not self.config.stop_if_level_after:
            steps = self.folder.read_summary().get("steps", 1)
        return bool(steps and self.config.steps and self.config.steps > steps)

    def _difference_from(self, stored: RunConfig) -> str | None:
        """Describes how the stored run differs from this job's run, or returns None if they are the same."""
        env, old, new = self.config.env, stored.to_dict(), self.config.to_dict()
        may_differ = MACHINE_SETTINGS | ({"steps", "stop_if_level_after"} if self._extends(stored) else set())
        if not is_own_code(env):  # "pong" and "Pong" share a folder
            may_differ.add("env")
        for name in new | old:
            if name not in may_differ and old.get(name) != new.get(name):
                return f"{flag(name)} {old.get(name, 'unset')}, not {new.get(name, 'unset')}"
        old_code, new_code = self.folder.read_given().get("code", {}), self.code.fingerprints
        for name in new_code | old_code:
            if old_code.get(name) != new_code.get(name):
                return f"other code for {name}"
        kept = self.folder.model_file
        if tabular.is_model_file(env) and not (kept.is_file() and kept.read_bytes() == Path(env).read_bytes()):
            return f"another model than {env}"
        return None


def _last_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return file.read().decode(errors="replace").strip().split("\n")
    except OSError:
        return [""]

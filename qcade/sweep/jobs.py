"""One run of a sweep, and what its folder says about it."""

import dataclasses
import json
import os
import re
from pathlib import Path

import tomli_w

import tabular
from qcade.runs.configuration import config_from_dict
from qcade.runs.environments import is_own_code, wrapper_options
from qcade.runs.resuming import LIMITS
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import Needs
from qcade_core.machine import MACHINE_SETTINGS
from qcade_core.settings import flag
from qcade_core.storage.files import write_atomically
from qcade_core.storage.run_folder import RunFolder

PLAN, GIVEN = "planned.toml", "given.toml"
TAIL_BYTES = 8192
_REASON = re.compile(r"^(?:error: |  File .*\n(?: .*\n)*)(\S.*)", re.MULTILINE)  # ours, or a traceback's exception


@dataclasses.dataclass(frozen=True)
class Job:
    name: str  # its folder, within the sweep's
    out: Path
    config: RunConfig
    needs: Needs
    given: tuple[str, ...] = ()  # the settings that the user gave
    kept: tuple[str, ...] = ()  # those that stay as the sweep began, though today's presets say otherwise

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
        """Refuses a folder that holds some other run, which would otherwise pass for this one."""
        if not self.folder.holds_run():
            self.folder.require_unused()
            return False
        stored = config_from_dict(RunFolder.existing(self.folder.path).read_config())
        if difference := self._difference_from(stored):
            raise UserError(
                f"{self.folder.path} holds a run with {difference}. "
                "Repeat the sweep with its own settings, or choose another --out."
            )
        return bool(self.folder.read_summary().get("finished")) and not self._extends(stored.steps)

    def prepare(self) -> None:
        """The run gets every setting as planned, whatever happens to presets and files meanwhile."""
        try:
            self.folder.path.mkdir(parents=True, exist_ok=True)
            if self.log_file.is_symlink():
                self.log_file.unlink()
            self.log_file.touch()
            write_atomically(self.folder.path / GIVEN, tomli_w.dumps({"settings": self.given}).encode())
            write_atomically(self.plan_file, tomli_w.dumps(self.config.to_dict()).encode())
        except OSError as error:
            raise UserError(f"Cannot write in {self.folder.path}: {error.strerror}. Use another --out.") from None

    def arguments(self) -> list[str]:
        """For the `qcade` command. Asked anew for each attempt, so that a second one resumes the first."""
        config, folder = self.config, self.folder
        wrappers = wrapper_options(config.wrapper)
        if not folder.holds_run():
            return ["train", f"--env={config.env}", *wrappers, f"--config={self.plan_file}", f"--out={folder.path}"]
        names = ["device", "cores"]
        if is_own_code(config.env):
            names.append("env")
        if self._extends(folder.read_config().get("steps")):
            names += sorted(LIMITS)
        values = config.to_dict()
        return [
            "train",
            f"--resume={folder.path}",
            *wrappers,
            *(f"{flag(n)}={values[n]}" for n in names if n in values),
        ]

    def latest_metrics(self) -> dict[str, float]:
        try:
            return json.loads(_tail(self.folder.metrics_file).rpartition("\n")[2] or "{}")
        except ValueError:  # the line is being written
            return {}

    def failure(self) -> str:
        """The line of its log that says why it failed."""
        log = _tail(self.log_file)
        reasons = _REASON.findall(log)
        return reasons[-1].strip() if reasons else log.rpartition("\n")[2]

    def _extends(self, steps: int | None) -> bool:
        return bool(steps and self.config.steps and self.config.steps > steps)

    def _difference_from(self, stored: RunConfig) -> str | None:
        env, old, new = self.config.env, stored.to_dict(), self.config.to_dict()
        free = MACHINE_SETTINGS | ({"steps"} if self._extends(stored.steps) else set())
        if not is_own_code(env):  # the folder's name vouches for it, however it was spelled
            free.add("env")
        for name in new | old:
            if name not in free and old.get(name) != new.get(name):
                return f"{flag(name)} {old.get(name, 'unset')}, not {new.get(name, 'unset')}"
        kept = self.folder.model_file
        if tabular.is_model_file(env) and not (kept.is_file() and kept.read_bytes() == Path(env).read_bytes()):
            return f"another model than {env}"
        return None


def _tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""

"""Records what made a run, beyond its settings: the versions of packages, and fingerprints of the user's code."""

import contextlib
import dataclasses
import importlib.metadata
import inspect
import json
import pkgutil
import platform
from pathlib import Path
from typing import Any

import gymnasium as gym

from qcade import __version__
from qcade.runs.fingerprints import INCIDENTAL_NAMES, OUR_PACKAGES, fingerprint, package_of
from qcade_core.errors import UserError
from qcade_core.learner import Log, UserCode
from qcade_core.redaction import redact
from qcade_core.storage.run_folder import RunFolder
from qcade_core.task import Task
from qcade_core.wrappers import layers

LIBRARIES = ("torch", "ale-py", "gymnasium", "numpy")
PACKAGES = ("qcade", *LIBRARIES)
ROUTINE_WRAPPERS = (gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing, gym.wrappers.TimeLimit)
FILE = "provenance.json"


@dataclasses.dataclass(frozen=True)
class Provenance:
    """The versions and code that a run had from one step on. A resume that changes them adds another."""

    env: str
    protocol: str
    versions: dict[str, str]
    environment: dict[str, Any]  # the arguments and fingerprint of an environment that the user's code makes
    code: dict[str, str]  # a fingerprint for each keyword that was given as a function
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)  # a digest of the log, or of the first weights
    step: int = 0

    @property
    def entries(self) -> dict[str, Any]:
        """The versions and fingerprints in one table, under the names that reports show."""
        return self.versions | self.environment | {f"{name}.code": digest for name, digest in self.code.items()}


def describe(task: Task, env: object, code: UserCode) -> Provenance:
    """Returns the provenance of a run that starts now. `env` is what the user gave as the environment, if anything."""
    versions = {"python": platform.python_version(), "qcade": __version__}  # pip's record of a clone goes stale
    for package in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    digests = {name: fingerprint(function) for name, function in code.items()}
    return Provenance(task.name, task.protocol, versions, _describe_environment(task, env), digests)


def record(folder: RunFolder, now: Provenance, step: int, log: Log) -> None:
    """Writes that `now` holds from `step` on, and logs what a resume has changed."""
    try:
        stages = [stage for stage in read(folder) if stage.step < step]
    except UserError as error:
        stages = []
        log(f"{error} It starts anew at this step.")
    before = stages[-1] if stages else now
    changed = [name for name in before.entries | now.entries if before.entries.get(name) != now.entries.get(name)]
    if changed:
        log(f"Changed since this run last trained: {', '.join(changed)}. It goes on, and reports will tell it apart.")
    if changed or not stages:
        stages.append(dataclasses.replace(now, inputs=before.inputs | now.inputs, step=step))
    folder.write(folder.path / FILE, json.dumps(list(map(dataclasses.asdict, stages)), indent=1).encode())


def changed_code(folder: RunFolder, code: UserCode, step: int) -> list[str]:
    """Returns the keywords for which `code` has another function than the run had at `step`, as far as is known."""
    with contextlib.suppress(UserError, IndexError):
        then = [stage for stage in read(folder) if stage.step < step][-1]
        # Another version of Python or qcade may give the same function another fingerprint.
        if (then.versions.get("python"), then.versions.get("qcade")) == (platform.python_version(), __version__):
            return [name for name, digest in then.code.items() if name in code and fingerprint(code[name]) != digest]
    return []


def read(folder: RunFolder) -> list[Provenance]:
    """Returns the run's provenances, oldest first. A run from before version 0.3 has none."""
    file = folder.path / FILE
    if not file.exists():
        return []
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        stages = [Provenance(**stage) for stage in json.loads(file.read_bytes())]
        if all(stage.entries | stage.inputs and stage.step >= 0 for stage in stages):
            return stages
    raise UserError(f"{file} is truncated or altered.")


def _describe_environment(task: Task, env: object) -> dict[str, Any]:
    """Makes one copy of the environment, and returns its arguments and a fingerprint unless it is a standard one."""
    sources = [each for each in task.sources or [env] if not isinstance(each, str | Path | None)]
    if not task.has_environment or task.is_built_in_game:
        return {}
    with task.make_raw() as made:
        parts = [layer for layer in layers(made) if package_of(type(layer)) not in OUR_PACKAGES]
        parts = [layer for layer in parts if not isinstance(layer, ROUTINE_WRAPPERS)]
        maker = made.unwrapped.spec and made.unwrapped.spec.entry_point
        maker = pkgutil.resolve_name(maker) if isinstance(maker, str) else maker
        arguments = {
            f"{type(layer).__name__}.{name}": value
            for layer in parts
            for name, value in redact(_arguments(layer)).items()
        }
    code = [*map(type, parts), *([maker] if maker else [])]
    if not sources and all(package_of(each) in ("gymnasium", *OUR_PACKAGES) for each in code):
        return {}
    return arguments | {"env.code": fingerprint([sources, code])}


def _arguments(layer: gym.Env) -> dict[str, Any]:
    """Returns the numbers and text that a layer was made with, where its spec or its attributes show them."""
    found = {name: vars(layer).get(name) for name in inspect.signature(type(layer).__init__).parameters}
    if not isinstance(layer, gym.Wrapper) and layer.spec:
        found |= layer.spec.kwargs
    plain = {name: value for name, value in found.items() if isinstance(value, int | float | str)}
    return {name: value for name, value in plain.items() if name not in INCIDENTAL_NAMES and value == value}  # no NaN

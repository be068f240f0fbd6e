"""What made a run, beyond its settings: the versions, the environment's parts, and the user's code."""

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
import numpy as np

from qcade import __version__
from qcade.runs.fingerprints import INCIDENTAL_NAMES, OUR_PACKAGES, fingerprint, package_of
from qcade_core.errors import UserError
from qcade_core.learner import Log, UserCode
from qcade_core.redaction import redact
from qcade_core.storage.files import write_atomically
from qcade_core.storage.run_folder import RunFolder
from qcade_core.task import Task
from qcade_core.wrappers import layers

LIBRARIES = ("torch", "ale-py", "gymnasium", "numpy")
PACKAGES = ("qcade", *LIBRARIES)
ROUTINE_WRAPPERS = (gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing, gym.wrappers.TimeLimit)
LARGEST_FILE = 2**24


@dataclasses.dataclass(frozen=True)
class Provenance:
    """Holds no secret: arguments are redacted, and code is a digest."""

    env: str
    protocol: str
    versions: dict[str, str]
    environment: dict[str, Any]  # its wrappers and arguments; with the user's code in it, a fingerprint too
    code: dict[str, str]  # a fingerprint for each setting that was given as a function
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)  # a digest of what a setting's path held
    step: int = 0  # from which this holds

    @property
    def facts(self) -> dict[str, Any]:
        return self.versions | self.environment | {f"{name}.code": digest for name, digest in self.code.items()}


def describe(task: Task, env: object, code: UserCode) -> Provenance:
    """`env` is what the user gave, if anything. This makes and closes one copy of the environment."""
    versions = {"python": platform.python_version(), "qcade": __version__}  # pip's record of a clone goes stale
    for package in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    source = [each for each in task.sources or [env] if not isinstance(each, str | Path | None)] or None
    has_own_parts = task.has_environment and not (task.family and source is None)
    environment = _describe_environment(task, source) if has_own_parts else {}
    digests = {name: fingerprint(function) for name, function in code.items()}
    return Provenance(task.name, task.protocol, versions, environment, digests)


def record(folder: RunFolder, now: Provenance, step: int, log: Log) -> None:
    """Notes that `now` holds from `step` on, and says what a resume has changed."""
    try:
        stages = [stage for stage in read(folder) if stage.step < step]
    except UserError as error:
        stages = []
        log(f"{error} It starts anew at this step.")
    before = stages[-1] if stages else now
    changed = [name for name in before.facts | now.facts if before.facts.get(name) != now.facts.get(name)]
    if changed:
        log(f"Changed since this run last trained: {', '.join(changed)}. It goes on, and reports will tell it apart.")
    if changed or not stages:
        stages.append(dataclasses.replace(now, inputs=before.inputs | now.inputs, step=step))
    write_atomically(_file(folder), json.dumps(list(map(dataclasses.asdict, stages)), indent=1).encode())


def changed_code(folder: RunFolder, code: UserCode, step: int) -> list[str]:
    """The settings for which `code` has another function than the run had at `step`, as far as that is known."""
    with contextlib.suppress(UserError, IndexError):
        then = [stage for stage in read(folder) if stage.step < step][-1]
        # Each minor version of Python has a bytecode of its own.
        if then.versions.get("python", "").split(".")[:2] == [*platform.python_version_tuple()[:2]]:
            return [name for name, digest in then.code.items() if name in code and fingerprint(code[name]) != digest]
    return []


def read(folder: RunFolder) -> list[Provenance]:
    """Oldest first. Empty for a run from before these were recorded."""
    file = _file(folder)
    if not file.exists():
        return []
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        if file.is_file() and file.stat().st_size <= LARGEST_FILE:
            stages = [Provenance(**stage) for stage in json.loads(file.read_bytes())]
            if all(stage.facts | stage.inputs and stage.step >= 0 for stage in stages):
                return stages
    raise UserError(f"{file} is truncated or altered.")


def _file(folder: RunFolder) -> Path:
    return folder.path / "provenance.json"


def _describe_environment(task: Task, source: object) -> dict[str, Any]:
    with task.make_raw() as env:
        parts = [layer for layer in layers(env) if type(layer) not in ROUTINE_WRAPPERS]
        parts = [layer for layer in reversed(parts) if package_of(type(layer)) not in OUR_PACKAGES]
        stock = all(layer is env.unwrapped and package_of(type(layer)) == "gymnasium" for layer in parts)
        maker, kwargs = None, {}
        if spec := env.unwrapped.spec:
            maker = pkgutil.resolve_name(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
            registered = gym.registry.get(spec.id)
            kwargs = registered.kwargs if registered else {}
        if stock and source is None:  # a user may have registered one of Gymnasium's classes with other arguments
            return {f"registered.{name}": value for name, value in json.loads(json.dumps(redact(kwargs))).items()}
        facts: dict[str, Any] = {"wrappers": [type(layer).__name__ for layer in parts if layer is not env.unwrapped]}
        for layer in parts:
            facts |= {f"{type(layer).__name__}.{name}": value for name, value in redact(_arguments(layer)).items()}
    return facts | {"env.code": fingerprint([source, maker, kwargs, *map(type, parts)])}


def _arguments(layer: gym.Env) -> dict[str, Any]:
    """The plain arguments that it was made with, where its spec or an attribute of the same name shows them."""
    parameters = inspect.signature(type(layer).__init__).parameters
    found = {name: vars(layer)[name] for name in parameters if name in vars(layer)}
    if not isinstance(layer, gym.Wrapper) and layer.spec:
        found |= layer.spec.kwargs
    arguments = {name: value.item() if isinstance(value, np.generic) else value for name, value in found.items()}
    return {
        name: value if value == value else "nan"
        for name, value in arguments.items()
        if isinstance(value, int | float | str) and name not in INCIDENTAL_NAMES
    }

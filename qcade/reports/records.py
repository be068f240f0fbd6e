"""Finds runs, and reads what a report needs of each. It loads no checkpoint and makes no environment."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import tabular
from dqn.envs.atari import STEP_LIMIT
from qcade.algorithms import algorithm
from qcade.runs import provenance
from qcade.runs.configuration import config_from_dict
from qcade.runs.environments import find_game, is_own_code
from qcade.runs.fingerprints import INCIDENTAL_NAMES
from qcade.runs.reference_scores import REFERENCES
from qcade.runs.run import LARGEST_NUMBER, Curve, read_curves
from qcade.runs.shipped import find_run
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.estimation.estimate import Estimate
from qcade_core.machine import MACHINE_SETTINGS
from qcade_core.redaction import redact_location, redact_run_path, redact_settings, redacted_pairs
from qcade_core.storage.run_folder import RunFolder

INCIDENTAL = MACHINE_SETTINGS | {"seed", "log_every"}  # runs that differ in these alone are repeats
UNRECORDED = {"qcade": "unrecorded"}  # what made a run from before provenance.json


@dataclasses.dataclass(frozen=True)
class Record:
    """What a report needs of one run. Its path, settings and stored protocol may hold secrets."""

    path: Path
    env: str
    atari: bool
    stored_protocol: str | None  # may be unknown until the run first stops
    seed: int
    settings: dict[str, Any]
    made_by: dict[str, Any]  # the versions of packages, and fingerprints of the user's code
    inputs: dict[str, str]  # digests of what `data` and `init_from` pointed to
    stopped: bool  # by a callback, short of its budget
    standard_env: bool  # the environment is the one that published scores refer to
    finished: bool
    score: float | None  # of the fresh episodes that end a finished run
    verdict: str | None
    references: dict[str, float]  # the scores of random play and of the user's rule, by their keys in the summary
    cut_short: bool  # a lowered time limit ended some of those episodes, in an Atari game
    steps: float | None
    seconds: float | None
    estimate: Estimate | None  # of its score, from the log that it learned from
    show: Collection[str]  # the arguments whose text the user has asked to see

    @property
    def state(self) -> str:
        if not self.finished:
            return "unfinished"
        return "not evaluated" if self.score is None else "scored"

    @property
    def shareable_path(self) -> str:
        return redact_run_path(self.path, self.settings, self.show)

    @property
    def shareable_settings(self) -> dict[str, Any]:
        return redact_settings({name: value for name, value in self.settings.items() if value is not None}, self.show)

    @functools.cached_property
    def position(self) -> int:
        """The place of the run's variant in the sweep that trained it, or 0."""
        return int(RunFolder(self.path).read_given().get("position", 0))

    @functools.cached_property
    def curves(self) -> dict[str, Curve]:
        """A curve for each logged tag."""
        file = RunFolder(self.path).metrics_file
        return read_curves(file) if file.is_file() else {}

    def arguments(self, left_out: Collection[str] = ()) -> dict[str, Any]:
        """Returns the environment's arguments, without those in `left_out` and those that differ between seeds."""
        return {
            name: value
            for name, value in sorted(self.settings["env_kwargs"].items())
            if not (name in INCIDENTAL_NAMES or name in left_out or f"env_kwargs.{name}" in left_out)
        }

    def protocol(self, left_out: Collection[str] = ()) -> str | None:
        """Returns the stored protocol with the environment's arguments redacted again, as old runs show them all."""
        text = self.stored_protocol
        if text is None or not text.startswith(tuple(f"{name}=" for name in self.settings["env_kwargs"])):
            return text
        rules = re.fullmatch(r".*, (episodes of at most .*)", text, re.DOTALL)
        arguments = redacted_pairs(self.arguments(left_out), self.show)
        return ", ".join([*arguments, rules[1]] if rules else arguments)


def read_records(
    folders: list[str | os.PathLike[str]], show: Collection[str], warn: Callable[[str], None]
) -> list[Record]:
    """Reads every run under these folders. A run that cannot be read is named in a warning and left out."""
    if not folders:
        raise UserError("There are no runs to report. Name a run's folder, or a folder of runs.")
    paths: dict[Path, Path] = {}
    for folder in folders:
        found = list(_runs_under(find_run(folder)))
        if not found:
            raise UserError(f"There is no run in {folder}. Name a run's folder, or a folder of runs.")
        paths |= {path.resolve(): path for path in found}
    records, faults = [], []
    begun = [path for path in paths.values() if RunFolder(path).config_file.exists()]
    if len(begun) < len(paths):
        waiting = f"{len(paths) - len(begun)} of the {len(paths)} planned runs have not started."
        if not begun:
            raise UserError(f"{waiting} Wait for the sweep, or repeat it.")
        warn(waiting)
    for path in begun:
        try:
            records.append(_read(path, show, warn))
        except (UserError, OSError) as error:
            faults.append(f"Cannot read the run in {path}: {error}")
    if not records:
        raise UserError(faults[0])
    for fault in faults:
        warn(f"{fault} It is left out.")
    return records


def _runs_under(top: Path) -> Iterator[Path]:
    """Yields each folder under `top` that holds a run, or a sweep's plan for one."""
    for path, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if "planned.toml" in files or (
            "config.toml" in files and {"metrics.jsonl", "summary.json", "run.lock"} & {*files}
        ):
            yield Path(path)


def _read(path: Path, show: Collection[str], warn: Callable[[str], None]) -> Record:
    folder = RunFolder.existing(path)
    config, summary = config_from_dict(folder.read_config()), folder.read_summary()
    try:
        stages = provenance.read(folder)
    except UserError as error:
        stages = []
        warn(f"{error} Until you restore it from a copy, the run's versions and code count as unrecorded.")
    settings = {name: value for name, value in dataclasses.asdict(config).items() if name not in INCIDENTAL}
    if not is_own_code(config.env):  # Pong is one game however it is spelled; its rules are settings
        del settings["env"]
    if tabular.is_model_file(config.env):  # two files may share a name
        with folder.model_file.open("rb") as file:
            settings["model"] = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    if stages:
        summary = {"env": stages[-1].env, "protocol": stages[-1].protocol} | summary
    game, finished = find_game(config.env), summary.get("finished") is True
    typed_name = Path(config.env).name if tabular.is_model_file(config.env) else config.env
    evaluation = summary.get("evaluation")
    truncated = evaluation.get("truncated") if isinstance(evaluation, dict) else None
    lowered_limit = bool(game) and (config.max_episode_steps or STEP_LIMIT) < STEP_LIMIT
    made_by = _made_by(stages, config, atari=bool(game))
    return Record(
        path,
        env=game.title if game else redact_location(str(summary.get("env", typed_name))),
        atari=bool(game),
        stored_protocol=str(summary["protocol"]) if "protocol" in summary else None,
        seed=config.seed,
        settings=settings,
        made_by=made_by,
        inputs=stages[-1].inputs if stages else {},
        stopped=finished and summary.get("stopped_by_callback") is True,
        standard_env=not (config.env_kwargs or is_own_code(config.env) or "env.code" in made_by),
        finished=finished,
        score=_number(summary.get("score")) if finished else None,
        verdict=str(summary["verdict"]) if finished and summary.get("verdict") else None,
        references={key: score for key in REFERENCES if (score := _number(summary.get(key))) is not None},
        cut_short=lowered_limit and isinstance(truncated, list) and any(truncated),
        steps=_number(summary.get("steps")),
        seconds=_number(summary.get("seconds")),
        estimate=_estimate(summary.get("data")) if finished else None,
        show=show,
    )


def _estimate(figures: Any) -> Estimate | None:
    """Returns the estimate in a summary's `data` entry, or None if it has none."""
    with contextlib.suppress(TypeError, AttributeError):  # no log, or an altered summary
        estimate = Estimate.from_summary(figures)
        if estimate and None not in map(_number, (estimate.score, estimate.low, estimate.high, estimate.log_score)):
            return estimate
    return None


def _made_by(stages: list[provenance.Provenance], config: RunConfig, *, atari: bool) -> dict[str, Any]:
    """Returns the versions and fingerprints that affect this run. One that a resume changed reads "old then new"."""
    history = []
    if not stages or stages[0].step > 0:
        history.append(UNRECORDED)
    for stage in stages:  # torch 2.13+cpu and 2.13+cu130 are one version, on two machines
        history.append(stage.entries | {name: str(text).partition("+")[0] for name, text in stage.versions.items()})
    unused = {"python", "numpy"}
    if not atari:
        unused.add("ale-py")
    if not algorithm(config.algo).uses_torch:
        unused.add("torch")
    made_by = {}
    for name in dict.fromkeys(name for stage in history for name in stage if name not in unused):
        values = [value for value, _ in itertools.groupby(stage[name] for stage in history if name in stage)]
        made_by[name] = values[0] if len(values) == 1 else " then ".join(map(str, values))
    return made_by


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < LARGEST_NUMBER else None

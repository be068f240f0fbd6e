"""Finds runs, and reads what a report needs of each. It loads no checkpoint and makes no environment."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dqn.envs.atari import STEP_LIMIT
from qcade.runs.configuration import config_from_dict
from qcade.runs.environments import find_game, is_csv, is_own_code
from qcade.sweep.jobs import MACHINE_SETTINGS, PLAN
from qcade_core.errors import UserError
from qcade_core.storage.logger import read_metrics
from qcade_core.storage.run_folder import RunFolder

INCIDENTAL = MACHINE_SETTINGS | {"seed", "log_every"}  # runs that differ in these alone are repeats
LARGEST_NUMBER = 1e100  # so that sums and squares stay finite


@dataclasses.dataclass(frozen=True)
class Record:
    path: Path
    env: str
    atari: bool
    protocol: str | None  # unknown until the run first stops
    seed: int
    settings: dict[str, Any]
    finished: bool
    score: float | None  # of the fresh episodes that end a finished run
    cut_short: bool  # some of those were Atari games that a lowered time limit ended
    steps: float | None
    seconds: float | None

    @property
    def state(self) -> str:
        return "unfinished" if not self.finished else "not evaluated" if self.score is None else "scored"

    def curves(self, *tags: str) -> list[np.ndarray]:
        """For each tag, rows of step, seconds and value."""
        points: list[list[list[float | None]]] = [[] for _ in tags]
        with contextlib.suppress(OSError):
            for row in read_metrics(RunFolder(self.path).metrics_file):
                for tag, curve in zip(tags, points, strict=True):
                    if None not in (point := [_number(row.get(key)) for key in ("step", "seconds", tag)]):
                        curve.append(point)
        return [np.array(curve, float).reshape(-1, 3) for curve in points]


def read_records(folders: list[str], warn: Callable[[str], None]) -> list[Record]:
    """Each run under these folders, once. One that cannot be read is named and left out."""
    paths: dict[Path, Path] = {}
    for folder in folders:
        if not (found := list(_runs_under(Path(folder)))):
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
            records.append(_read(path))
        except (UserError, OSError) as error:
            faults.append(f"Cannot read the run in {path}: {error}")
    if not records:
        raise UserError(faults[0])
    for fault in faults:
        warn(f"{fault} It is left out.")
    return records


def _runs_under(top: Path) -> Iterator[Path]:
    for path, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if PLAN in files or ("config.toml" in files and {"metrics.jsonl", "summary.json", "run.lock"} & {*files}):
            yield Path(path)


def _read(path: Path) -> Record:
    folder = RunFolder.existing(path)
    config, summary = config_from_dict(folder.read_config()), folder.read_summary()
    settings = {name: value for name, value in config.to_dict().items() if name not in INCIDENTAL}
    if not is_own_code(config.env):  # Pong is one game however it is spelled; its rules are settings
        del settings["env"]
    if is_csv(config.env):  # two files may share a name
        with folder.model_file.open("rb") as file:
            settings["model"] = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    game, finished = find_game(config.env), summary.get("finished") is True
    typed_name = Path(config.env).name if is_csv(config.env) else config.env
    evaluation = summary.get("evaluation")
    truncated = evaluation.get("truncated") if isinstance(evaluation, dict) else None
    lowered_limit = bool(game) and (config.max_episode_steps or STEP_LIMIT) < STEP_LIMIT
    return Record(
        path,
        env=game.title if game else str(summary.get("env", typed_name)),
        atari=bool(game),
        protocol=str(summary["protocol"]) if "protocol" in summary else None,
        seed=config.seed,
        settings=settings,
        finished=finished,
        score=_number(summary.get("score")) if finished else None,
        cut_short=lowered_limit and isinstance(truncated, list) and any(truncated),
        steps=_number(summary.get("steps")),
        seconds=_number(summary.get("seconds")),
    )


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < LARGEST_NUMBER else None

"""The task of a run that learns from --data: the log, with an environment to evaluate in or with none."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from qcade.runs.environments import Environment, TaskMaker, open_environment
from qcade_core.config import RunConfig
from qcade_core.data.checking import make_dataset
from qcade_core.data.dataset import Dataset
from qcade_core.data.inferred_spaces import infer_spaces
from qcade_core.data.reading import read_rows
from qcade_core.data.rows import Rows
from qcade_core.errors import UserError
from qcade_core.spaces import Spaces
from qcade_core.task import Fixed, Task
from tabular.models.gymnasium_names import action_names


def open_data(env: Environment | None, settings: RunConfig) -> TaskMaker:
    """Reads `settings.data`. As `open_environment`, for a task that has the log as its `dataset`."""
    rows = read_rows(Path(settings.data or ""))
    stack = settings.frame_stack or (rows.frame_stack if rows.frame_stack > 1 else None)
    implied: dict[str, Any] = {"frame_stack": stack} if stack else {}
    side = _side_of_grey_frames(rows)
    if env is None:
        spaces = infer_spaces(rows, settings.image_layout, settings.algo == "model-based").stacked(stack or 1)
        alone = task_without_environment(settings, spaces)
    else:
        in_environment = open_environment(env, dataclasses.replace(settings, **implied))

    def make_task(config: RunConfig, trained_on: Spaces | None) -> Task:
        task = alone if env is None else in_environment(dataclasses.replace(config, **implied), trained_on)
        frame_size = {"frame_size": side} if side and task.family == "atari" else {}
        load = functools.cache(lambda: _dataset(rows, task))
        return dataclasses.replace(task, settings=task.settings | implied | frame_size, load_data=load)

    return make_task


def with_stored_data(task: Task, config: RunConfig, digest: str | None) -> Task:
    """For a resume. `digest` is that of the data which the run has learned from."""
    path = Path(config.data or "")
    if not path.exists():
        raise UserError(f"This run's data is no longer at {path}. Add --data with its new place.")
    dataset = _dataset(read_rows(path), task)
    if digest not in (None, dataset.digest):
        raise UserError(
            f"{path} has changed since this run learned from it. "
            "Give --data the original, or start a new run on the new data."
        )
    return dataclasses.replace(task, load_data=lambda: dataset)


def task_without_environment(config: RunConfig, spaces: Spaces) -> Task:
    cure = "Name one with --env (env= in Python)."

    def refuse(render_mode: str | None = None) -> NoReturn:
        raise UserError(f"This run learned from data alone, and has no environment to play in. {cure}")

    fixed = {"eval_episodes": Fixed(0, f"A log is no environment to evaluate in. {cure}")}
    stacks_grey_squares = spaces.dtype == "uint8" and spaces.shape == (spaces.frames, *[spaces.shape[-1]] * 2)
    family = "atari" if stacks_grey_squares and spaces.frames > 1 else ""  # as `qcade record` stores a game
    name = Path(config.data or "").name
    return Task(name, "no environment", spaces, refuse, fixed=fixed, has_environment=False, family=family)


def _dataset(rows: Rows, task: Task) -> Dataset:
    if rows.spaces and task.has_environment:
        logged = infer_spaces(rows, "auto", for_table=False)
        if not (task.spaces.fits(logged) or task.spaces.unstacked().fits(logged) or _is_flat(logged, task.spaces)):
            raise UserError(
                f"{rows.path} was recorded with other observations or actions than {task.name} has. "
                "Name the environment that it came from, with the same settings, or leave out --env."
            )
    return make_dataset(rows, task.spaces, *_names(task))


def _is_flat(logged: Spaces, played: Spaces) -> bool:
    return bool(played.parts) and logged.kind == "vector" and logged.actions == played.actions


def _names(task: Task) -> tuple[Sequence[Any], Sequence[Any]]:
    """Of the states and of the actions."""
    if not task.has_environment or task.family:
        return task.spaces.state_names, task.spaces.action_names
    with task.make() as env:
        actions = action_names(env)
        states = getattr(getattr(env.unwrapped, "mdp", None), "states", ())
    return states, actions if len(actions) == task.spaces.actions else ()


def _side_of_grey_frames(rows: Rows) -> int | None:
    frames = rows.observations
    if not isinstance(frames, np.ndarray) or frames.dtype != np.uint8 or frames.ndim not in (3, 4):
        return None
    return frames.shape[-1] if 16 <= frames.shape[-2] == frames.shape[-1] <= 160 else None

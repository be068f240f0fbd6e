"""The task of a run that learns from --data: the log, with an environment to evaluate in or with none."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from qcade.runs.environments import Environment, TaskMaker, open_environment
from qcade_core.columns import Column, NameIndex
from qcade_core.config import RunConfig
from qcade_core.data.checking import make_dataset
from qcade_core.data.dataset import Dataset
from qcade_core.data.inferred_spaces import infer_spaces, with_levels
from qcade_core.data.reading import is_table, read_rows
from qcade_core.data.rows import Rows
from qcade_core.errors import UserError
from qcade_core.settings import CUSTOM
from qcade_core.spaces import Spaces
from qcade_core.tables.names import IN_MEMORY
from qcade_core.task import Fixed, Task
from tabular.models.gymnasium_names import action_names


def take_frame(settings: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Takes a DataFrame out of `data`, as settings hold only what a file can. Returns the settings, and it or None."""
    data = settings.get("data")
    if data is None or isinstance(data, str | os.PathLike):
        return settings, None
    return settings | {"data": IN_MEMORY}, data


def open_data(env: Environment | None, settings: RunConfig, frame: Any = None) -> TaskMaker:
    """Reads `frame`, or else `settings.data`. As `open_environment`, for a task that has the log as its `dataset`."""
    rows = _read(settings, frame)
    stack = settings.frame_stack or (rows.frame_stack if rows.frame_stack > 1 else None)
    implied: dict[str, Any] = {"frame_stack": stack} if stack else {}
    side = _side_of_grey_frames(rows)
    if env is None:
        spaces = infer_spaces(rows, settings.image_layout, settings.algo == "model-based").stacked(stack or 1)
        alone = task_without_environment(settings, spaces)
    else:
        in_environment = open_environment(env, dataclasses.replace(settings, **implied))
    datasets: dict[Spaces, Dataset] = {}

    def load(task: Task) -> Dataset:
        if task.spaces not in datasets:
            datasets[task.spaces] = _dataset(rows, task)
        return datasets[task.spaces]

    def make_task(config: RunConfig, trained_on: Spaces | None) -> Task:
        task = alone if env is None else in_environment(dataclasses.replace(config, **implied), trained_on)
        task = dataclasses.replace(task, spaces=_with_columns(task, rows, getattr(config, "torso", "") != CUSTOM))
        frame_size = {"frame_size": side} if side and task.family == "atari" else {}
        own = {name: value for name, value in task.settings.items() if name != "gamma"}  # it only evaluates
        load_data = functools.cache(lambda: load(task))
        return dataclasses.replace(task, settings=own | implied | frame_size, load_data=load_data)

    return make_task


def with_stored_data(task: Task, config: RunConfig, digest: str | None, frame: Any) -> Task:
    """For a resume. `digest` is that of the data which the run has learned from."""
    path = Path(config.data or "")
    if config.data != IN_MEMORY and not path.exists():
        raise UserError(f"This run's data is no longer at {path}. Add --data with its new place.")
    if digest and is_table(path) and not task.spaces.headings:
        from qcade.runs.unnamed_columns import read_unnamed_columns  # pandas takes a while to import

        rows = read_unnamed_columns(path if frame is None else frame)
    else:
        rows = _read(config, frame)
    if digest is None and task.has_environment:
        task = dataclasses.replace(task, spaces=_with_columns(task, rows, getattr(config, "torso", "") != CUSTOM))
    dataset = _dataset(rows, task)
    if digest not in (None, dataset.digest):
        raise UserError(
            f"{path} has changed since this run learned from it. "
            "Give --data the original, or start a new run on the new data."
        )
    return dataclasses.replace(task, load_data=lambda: dataset)


def settings_before_named_columns(log: Path) -> dict[str, Any]:
    """What a config.toml from before 0.4 left unsaid of its table."""
    if not (log.is_file() and is_table(log)):
        return {}
    from qcade.runs.unnamed_columns import implied_settings  # pandas takes a while to import

    return implied_settings(log)


def task_without_environment(config: RunConfig, spaces: Spaces) -> Task:
    cure = "Name one with --env (env= in Python)."

    def refuse(render_mode: str | None = None) -> NoReturn:
        raise UserError(f"This run learned from data alone, and has no environment to play in. {cure}")

    fixed = {"eval_episodes": Fixed(0, f"A log is no environment to evaluate in. {cure}")}
    stacks_grey_squares = spaces.dtype == "uint8" and spaces.shape == (spaces.frames, *[spaces.shape[-1]] * 2)
    family = "atari" if stacks_grey_squares and spaces.frames > 1 else ""  # they get the network that Atari gets
    name = Path(config.data or "").name
    return Task(name, "no environment", spaces, refuse, fixed=fixed, has_environment=False, family=family)


def require_same_names(learned: Spaces, task: Task) -> None:
    """A log that was read without an environment numbers its states and actions in an order of its own."""
    if not task.has_environment or not (learned.state_names or learned.action_names):
        return
    own = learned.state_names, learned.action_names
    for kind, logged, played in zip(("states", "actions"), own, names_in(task), strict=True):
        if list(map(NameIndex(played).find, logged)) != list(range(len(logged))):
            raise UserError(
                f"The policy knows its {kind} by the log's names, such as {logged[0]!r}, and {task.name} numbers them "
                "in its own way. Train on the log again with it as --env, which matches the two."
            )


def _read(config: RunConfig, frame: Any) -> Rows:
    if frame is None and config.data == IN_MEMORY:
        raise UserError(
            "This run learned from a DataFrame, which it does not keep. Give it again, or its file, as --data."
        )
    needs_rewards = "cloning" not in (config.algo.lower(), config.preset.lower())
    return read_rows(config.data or "" if frame is None else frame, config, needs_rewards)


def _with_columns(task: Task, rows: Rows, may_add_inputs: bool) -> Spaces:
    """The task's spaces, with what the log calls its columns and its actions."""
    spaces, columns, labels = task.spaces, rows.columns, list[str]()
    if task.has_environment and rows.columns:
        for column in (column for column in columns if column.categories or column.has_blanks):
            raise UserError(
                f"{rows.path} has words or blanks in {column.name}, and {task.name} gives numbers. "
                "List its observation's columns with --features, or leave out --env."
            )
        states, actions = names_in(task)
        if states and rows.state_names and None not in map(NameIndex(states).find, rows.state_names):
            columns = (Column(columns[0].name, tuple(states)),)
        if rows.action_names and None not in map(NameIndex(actions).find, rows.action_names):
            labels = list(actions)
            for name in rows.action_names:
                labels[NameIndex(actions).find(name) or 0] = name
    if spaces.kind == "vector" and may_add_inputs:
        columns = with_levels(columns, rows, spaces.unstacked())
    return dataclasses.replace(spaces, columns=columns, action_labels=tuple(labels))


def _dataset(rows: Rows, task: Task) -> Dataset:
    if rows.spaces and task.has_environment:
        logged = infer_spaces(rows, "auto", for_table=False)
        if not (task.spaces.fits(logged) or task.spaces.unstacked().fits(logged) or _is_flat(logged, task.spaces)):
            raise UserError(
                f"{rows.path} was recorded with other observations or actions than {task.name} has. "
                "Name the environment that it came from, with the same settings, or leave out --env."
            )
    return make_dataset(rows, task.spaces, *names_in(task))


def _is_flat(logged: Spaces, played: Spaces) -> bool:
    return bool(played.parts) and logged.kind == "vector" and logged.actions == played.actions


def names_in(task: Task) -> tuple[Sequence[Any], Sequence[Any]]:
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

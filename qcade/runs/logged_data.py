"""Builds the `Task` of a run that learns from --data, with or without an environment to evaluate in."""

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
from qcade_core.data.raw_log import RawLog
from qcade_core.data.reading import is_table, read_log
from qcade_core.errors import UserError
from qcade_core.settings import CUSTOM
from qcade_core.spaces import Spaces
from qcade_core.tables.names import IN_MEMORY
from qcade_core.task import AtariFrames, Fixed, Task
from tabular.models.gymnasium_names import action_names


def take_frame(settings: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Replaces a DataFrame in `settings["data"]` with a placeholder, so that the settings can be saved.

    Returns the settings, and the DataFrame or None.
    """
    data = settings.get("data")
    if data is None or isinstance(data, str | os.PathLike):
        return settings, None
    return settings | {"data": IN_MEMORY}, data


def open_data(env: Environment | None, settings: RunConfig, frame: Any = None) -> TaskMaker:
    """Reads the log from `frame`, or else from `settings.data`, and returns a function that builds the run's task."""
    raw = _read(settings, frame)
    stack = settings.frame_stack or (raw.frame_stack if raw.frame_stack > 1 else None)
    implied: dict[str, Any] = {"frame_stack": stack} if stack else {}
    if env is None:
        spaces = infer_spaces(raw, settings.image_layout, settings.algo == "model-based").stacked(stack or 1)
        alone = task_without_environment(settings, spaces)
    else:
        in_environment = open_environment(env, dataclasses.replace(settings, **implied))
    datasets: dict[Spaces, Dataset] = {}

    def load(task: Task) -> Dataset:
        if task.spaces not in datasets:
            datasets[task.spaces] = _dataset(raw, task)
        return datasets[task.spaces]

    def make_task(config: RunConfig, trained_on: Spaces | None) -> Task:
        task = alone if env is None else in_environment(dataclasses.replace(config, **implied), trained_on)
        task = dataclasses.replace(task, spaces=_with_columns(task, raw, config))
        frames = _settings_of_frames(raw) if task.atari else {}
        own = {
            name: value for name, value in task.settings.items() if name != "gamma"
        }  # the environment only evaluates
        load_data = functools.cache(lambda: load(task))
        return dataclasses.replace(task, settings=own | implied | frames, load_data=load_data)

    return make_task


def with_stored_data(task: Task, config: RunConfig, digest: str | None, frame: Any) -> Task:
    """Returns the task with its log read again, for resuming a run. Refuses a log whose hash is not `digest`."""
    path = Path(config.data or "")
    if config.data != IN_MEMORY and not path.exists():
        raise UserError(f"This run's data is no longer at {path}. Add --data with its new place.")
    if digest and is_table(path) and not task.spaces.headings:
        from qcade.runs.unnamed_columns import read_unnamed_columns  # pandas takes a while to import

        raw = read_unnamed_columns(path if frame is None else frame)
    else:
        raw = _read(config, frame)
    if digest is None and task.has_environment:
        task = dataclasses.replace(task, spaces=_with_columns(task, raw, config))
    dataset = _dataset(raw, task)
    if digest not in (None, dataset.digest):
        raise UserError(
            f"{path} has changed since this run learned from it. "
            "Give --data the original, or start a new run on the new data."
        )
    return dataclasses.replace(task, load_data=lambda: dataset)


def settings_before_named_columns(log: Path) -> dict[str, Any]:
    """Returns the --columns and --features that read the table `log` as versions before 0.4 read it."""
    if not (log.is_file() and is_table(log)):
        return {}
    from qcade.runs.unnamed_columns import implied_settings  # pandas takes a while to import

    return implied_settings(log)


def task_without_environment(config: RunConfig, spaces: Spaces) -> Task:
    cure = "Name one with --env (env= in Python)."

    def refuse(render_mode: str | None = None) -> NoReturn:
        raise UserError(f"This run learned from data alone, and has no environment to play in. {cure}")

    fixed = {"eval_episodes": Fixed(0, f"A log is no environment to evaluate in. {cure}")}
    seen = spaces.observation
    is_square_stack = seen.frames > 1 and seen.dtype == "uint8" and _square_frame(seen.shape[1:])
    atari = AtariFrames() if is_square_stack else None  # they get the network that Atari gets
    name = Path(config.data or "").name
    return Task(name, "no environment", spaces, refuse, fixed=fixed, has_environment=False, atari=atari)


def require_same_names(learned: Spaces, task: Task) -> None:
    """Raises an error if the environment numbers its states or actions differently from the policy's log."""
    if not task.has_environment or not (learned.observation.state_names or learned.action.names):
        return
    own = learned.observation.state_names, learned.action.names
    for kind, logged, played in zip(("states", "actions"), own, names_in(task), strict=True):
        if list(map(NameIndex(played).find, logged)) != list(range(len(logged))):
            raise UserError(
                f"The policy knows its {kind} by the log's names, such as {logged[0]!r}, and {task.name} numbers them "
                "in its own way. Train on the log again with it as --env, which matches the two."
            )


def _read(config: RunConfig, frame: Any) -> RawLog:
    if frame is None and config.data == IN_MEMORY:
        raise UserError(
            "This run learned from a DataFrame, which it does not keep. Give it again, or its file, as --data."
        )
    needs_rewards = "cloning" not in (config.algo.lower(), config.preset.lower())
    return read_log(config.data or "" if frame is None else frame, config, needs_rewards)


def _with_columns(task: Task, raw: RawLog, config: RunConfig) -> Spaces:
    """Returns the task's spaces with the log's column names and action names added."""
    spaces, columns, labels = task.spaces, raw.columns, list[str]()
    if task.has_environment and raw.columns:
        unfit = [column.name for column in columns if column.categories or column.has_blanks]
        if unfit:
            raise UserError(
                f"{raw.path} has words or blanks in {unfit[0]}, and {task.name} gives numbers. "
                "List its observation's columns with --features, or leave out --env."
            )
        states, actions = names_in(task)
        if states and raw.state_names and None not in map(NameIndex(states).find, raw.state_names):
            columns = (Column(columns[0].name, tuple(states)),)
        if raw.action_names and None not in map(NameIndex(actions).find, raw.action_names):
            labels = list(actions)
            for name in raw.action_names:
                labels[NameIndex(actions).find(name) or 0] = name
    if (
        spaces.observation.kind == "vector" and getattr(config, "torso", "") != CUSTOM
    ):  # a user's torso expects the plain inputs
        columns = with_levels(columns, raw, spaces.unstacked().observation)
    return spaces.with_observation(columns=columns).with_action(labels=tuple(labels))


def _dataset(raw: RawLog, task: Task) -> Dataset:
    if raw.spaces and task.has_environment:
        logged = infer_spaces(raw, "auto", for_table=False)
        if not (task.spaces.fits(logged) or task.spaces.unstacked().fits(logged) or _is_flat(logged, task.spaces)):
            raise UserError(
                f"{raw.path} was recorded with other observations or actions than {task.name} has. "
                "Name the environment that it came from, with the same settings, or leave out --env."
            )
    return make_dataset(raw, task.spaces, *names_in(task))


def _is_flat(logged: Spaces, played: Spaces) -> bool:
    return (
        bool(played.observation.parts)
        and logged.observation.kind == "vector"
        and logged.action.count == played.action.count
    )


def names_in(task: Task) -> tuple[Sequence[Any], Sequence[Any]]:
    """Returns the names of a task's states and the names of its actions. Either may be empty."""
    if not task.has_environment or task.atari:
        return task.spaces.observation.state_names, task.spaces.action.names
    with task.make() as env:
        actions = action_names(env)
        states = getattr(getattr(env.unwrapped, "mdp", None), "states", ())
    return states, actions if len(actions) == task.spaces.action.count else ()


def _settings_of_frames(raw: RawLog) -> dict[str, Any]:
    """Returns the Atari settings that give the log's frames, or none if those are not squares of bytes."""
    frames = raw.observations
    if not isinstance(frames, np.ndarray) or frames.dtype != np.uint8:
        return {}
    colour = frames.shape[-1] == 3
    frame = frames.shape[1:][-3 if colour else -2 :]
    return {"frame_size": frame[0], "colour": colour} if _square_frame(frame) and 16 <= frame[0] <= 160 else {}


def _square_frame(shape: tuple[int, ...]) -> bool:
    """Returns whether this is the shape of one square frame, in grey or in colour."""
    return len(shape) > 1 and shape[0] == shape[1] and shape[2:] in ((), (3,))

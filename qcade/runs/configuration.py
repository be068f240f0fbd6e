"""Works out a new run's settings. Flags override a config file, which overrides the preset and the defaults."""

import dataclasses
import types
from pathlib import Path
from typing import Any

import tabular
from qcade.algorithms import ALGORITHMS, algorithm, all_settings, default_algorithm
from qcade.runs import environments
from qcade.runs.environments import Environment
from qcade.runs.logged_data import open_data, settings_before_named_columns, take_frame
from qcade.runs.migrations import is_stored, migrated
from qcade.runs.presets import read_preset
from qcade.runs.shipped import find_run
from qcade.runs.spelling import setting_hint
from qcade.runs.warm_start import NAMES_THE_TASK, inherited_settings, over_preset
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import Needs
from qcade_core.settings import flag
from qcade_core.storage.run_folder import RunFolder, read_toml
from qcade_core.tables.names import IN_MEMORY
from qcade_core.task import Task


@dataclasses.dataclass(frozen=True)
class Plan:
    """Holds the checked settings and the task of a run that has not started yet."""

    config: RunConfig
    task: Task
    model_file: Path | None = None  # a CSV file, which the run keeps a copy of
    unused: tuple[str, ...] = ()  # flags that mean nothing for this task

    @property
    def needs(self) -> Needs:
        return algorithm(self.config.algo).needs(self.config, self.task)


def config_from_dict(values: dict[str, Any]) -> RunConfig:
    return algorithm(RunConfig.parse("algo", values.get("algo", "dqn"))).config.from_dict(migrated(values))


def plan_run(
    env: Environment | None,
    flags: dict[str, Any],
    config_file: str | Path | None = None,
    *,
    strict: bool = True,
) -> Plan:
    """Works out and checks a run's settings and task, without building a learner or writing anything.

    A flag that would have no effect is an error if `strict`, and is otherwise listed as unused. A run's own
    config.toml holds every setting, so it takes nothing from its preset, which may have changed since.
    """
    flags, frame = take_frame(flags)
    file_values = _read_settings(Path(config_file)) if config_file else {}
    unknown = [name for name in file_values | flags if name not in all_settings()]
    if unknown:
        raise UserError(f"Unknown setting {flag(unknown[0])}.{setting_hint(unknown[0]) or ' See: qcade train --help'}")
    if is_stored(file_values) and flags.get("preset", file_values["preset"]) != file_values["preset"]:
        raise UserError(f"--preset has no effect on {config_file}, which holds every setting. Leave one of them out.")
    stored = is_stored(file_values)
    inherited = {} if stored else _inherited_settings(file_values | flags, env)
    file_values = {name: inherited[name] for name in NAMES_THE_TASK if name in inherited} | file_values
    kept_model = None
    data = RunConfig.parse("data", (file_values | flags).get("data"))
    if stored and data and frame is None and not {"columns", "features"} & {*file_values, *flags}:
        file_values |= settings_before_named_columns(Path(data))
    if env is None and (file_values.get("env") or not data):
        env = _env_from_file(file_values)
        kept_model = _model_beside(config_file) if tabular.is_model_file(env) else None
    if env is not None and "wrapper" not in flags and (stored or "wrapper" in inherited):
        environments.require_wrappers_named(RunConfig.parse("wrapper", file_values.get("wrapper", ())), env)
    user_values = file_values | flags | {"env": "" if env is None else environments.env_name(env)}
    if data and data != IN_MEMORY:  # so that a resume finds it from any folder
        user_values["data"] = str(Path(data).absolute())
    so_far = RunConfig.from_dict({name: value for name, value in user_values.items() if name in RunConfig.fields()})
    source = kept_model or env
    make_task = (
        open_data(source, so_far, frame) if data or source is None else environments.open_environment(source, so_far)
    )
    task = make_task(so_far, None)

    algo, preset, preset_values = _choose_learner(task, user_values, inherited, stored)
    config_type = algorithm(algo).config
    unused = {name: reason for name in flags if (reason := _other_algorithms_setting(name, algo))}
    fixed = {"algo": algo, "preset": preset} | _fixed_by_task(task, config_type, flags)

    def settle() -> RunConfig:
        used = {name: value for name, value in user_values.items() if name not in unused}
        replaced = replaced_settings(config_type, used)
        beneath = {name: value for name, value in preset_values.items() if name not in replaced}
        return config_type.from_dict(used | fixed if stored else beneath | task.settings | used | fixed)

    inactive = {name: reason for name, reason in settle().inactive_settings(task).items() if name in flags}
    unused |= {name: why for name, why in inactive.items() if not (strict and _turns_off(config_type, name, flags))}
    if unused and strict:
        raise UserError(next(iter(unused.values())))
    config = settle()
    model_file = kept_model or (Path(config.env) if tabular.is_model_file(config.env) else None)
    return Plan(config, make_task(config, None), model_file, tuple(unused))


def replaced_settings(config: type[RunConfig], user_values: dict[str, Any]) -> set[str]:
    """Returns the names of the preset's settings that must be dropped because they conflict with the user's."""
    return {
        replaced
        for name, field in config.fields().items()
        if name in user_values and config.parse(name, user_values[name]) is not False
        for replaced in field.metadata["replaces"]
    }


def _turns_off(config: type[RunConfig], name: str, flags: dict[str, Any]) -> bool:
    """Returns whether the flag only switches off something that is off by default, which is always allowed."""
    is_off_by_default = config.fields()[name].default == 0
    return is_off_by_default and config.parse(name, flags[name]) == 0


def _read_settings(file: Path) -> dict[str, Any]:
    return migrated({key.replace("-", "_"): value for key, value in read_toml(file).items()})


def _env_from_file(file_values: dict[str, Any]) -> str:
    name = RunConfig.parse("env", file_values.get("env", ""))
    if not name:
        raise UserError("Name an environment, such as: --env Pong. To learn from a log, give --data.")
    environments.require_named_by_user(name)
    return name


def _model_beside(config_file: str | Path | None) -> Path | None:
    """Returns the model.csv stored in a run folder, if `config_file` is that run's config.toml."""
    folder = RunFolder(Path(config_file or "").parent)
    in_run = config_file and Path(config_file) == folder.config_file and folder.metrics_file.exists()
    return folder.model_file if in_run and folder.model_file.exists() else None


def _inherited_settings(user_values: dict[str, Any], env: Environment | None) -> dict[str, Any]:
    run = user_values.get("init_from")
    if not run:
        return {}
    if user_values.get("data"):
        raise UserError("A run that learns from --data cannot start from another run's policy. Drop --init-from.")
    earlier = config_from_dict(RunFolder.existing(find_run(run)).read_config())
    return inherited_settings(earlier, None if env is None else environments.env_name(env))


def _fixed_by_task(task: Task, config_type: type[RunConfig], flags: dict[str, Any]) -> dict[str, Any]:
    fixed = {name: setting for name, setting in task.fixed.items() if name in config_type.fields()}
    for name, (value, why) in fixed.items():
        if name in flags and config_type.parse(name, flags[name]) != value:
            typed = flag(name if value else f"no_{name}") if isinstance(value, bool) else f"{flag(name)} {value}"
            raise UserError(f"This {task.name} means {typed}. {why}")
    return {name: setting.value for name, setting in fixed.items()}


def _choose_learner(
    task: Task, user_values: dict[str, Any], inherited: dict[str, Any], stored: bool
) -> tuple[str, str, dict[str, Any]]:
    """Chooses the algorithm and the preset. Returns the algorithm's name, the preset's name and its values."""
    preset = RunConfig.parse("preset", user_values.get("preset", "")).lower()
    preset_values = read_preset(preset, task) if preset and not stored else {}
    if "preset" in inherited and not preset:
        preset, preset_values = inherited["preset"], inherited
    algo = (
        user_values.get("algo")
        or preset_values.get("algo")
        or inherited.get("algo")
        or default_algorithm(task, user_values)
    )
    algo = RunConfig.parse("algo", algo).lower()
    record = algorithm(algo)
    if algorithm(preset_values.get("algo", algo)).config is not record.config:
        raise UserError(
            f"The preset {preset} is for --algo {preset_values['algo']}, not {algo}. Leave one of them out."
        )
    if task.load_data and "data" not in record.learns_from:
        raise UserError(f"--algo {algo} learns by playing. With --data, use cloning, offline-q or model-based.")
    if not task.load_data and "play" not in record.learns_from:
        raise UserError(
            f"--algo {algo} learns from a log. Add --data, with a table, a recorded folder or an .npz file."
        )
    if task.against and algo != "dqn":
        raise UserError(
            f"{task.name} has two players, and only --algo dqn learns by self-play, without --data. Use that."
        )
    if task.spaces.observation.kind not in record.observations:
        raise UserError(
            f"--algo {algo} takes {' or '.join(record.observations)} observations, and {task.name} has "
            f"{task.spaces.observation.kind} observations. Use {default_algorithm(task, user_values)}."
        )
    if not (preset or stored):
        # Not a config, whose checks could fail for want of the preset.
        so_far = {name: field.default for name, field in record.config.fields().items()}
        so_far |= {name: record.config.parse(name, value) for name, value in user_values.items() if name in so_far}
        preset = record.default_preset(types.SimpleNamespace(**so_far | {"algo": algo}), task)
        preset_values = read_preset(preset, task)
    if inherited and "preset" not in inherited:  # the policy was learned from a log
        preset_values = over_preset(inherited, preset_values, record.config)
    return algo, preset, preset_values | record.sized_to(task)


def _other_algorithms_setting(name: str, algo: str) -> str | None:
    if name in algorithm(algo).config.fields():
        return None
    owners = [f"--algo {other}" for other, record in ALGORITHMS.items() if name in record.config.fields()]
    return f"{flag(name)} is a setting of {' or '.join(owners)}, and this run uses {algo}. Leave it out."

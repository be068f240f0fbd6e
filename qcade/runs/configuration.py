"""Settles a new run's settings: defaults < preset < file < flags."""

import dataclasses
from pathlib import Path
from typing import Any

from dqn.config import DQNConfig
from dqn.envs import atari
from qcade.algorithms import ALGORITHMS, algorithm
from qcade.runs import environments
from qcade.runs.environments import Environment
from qcade.runs.presets import read_preset
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import Needs
from qcade_core.settings import flag
from qcade_core.storage.run_folder import RunFolder, read_toml
from qcade_core.task import Task

LARGEST_DEFAULT_TABLE = 10**7
DISPLACES = {  # a user's setting: the preset's setting that would cut it short or put it off
    "minutes": "steps",
    "n_step": "early_n_step",
    "priority_beta_steps": "priority_beta_from",
}
SCOPES = {"atari": "Atari games", "image": "image observations", "flat": "vector and discrete observations"}


@dataclasses.dataclass(frozen=True)
class Plan:
    config: RunConfig
    task: Task
    model_file: Path | None = None  # a CSV file, which the run keeps a copy of
    unused: tuple[str, ...] = ()  # flags that mean nothing for this task

    @property
    def needs(self) -> Needs:
        return algorithm(self.config.algo).needs(self.config, self.task)


def config_from_dict(values: dict[str, Any]) -> RunConfig:
    return algorithm(RunConfig.parse("algo", values.get("algo", "dqn"))).config.from_dict(values)


def plan_run(
    env: Environment | None,
    flags: dict[str, Any],
    config_file: str | Path | None = None,
    *,
    strict: bool = True,
) -> Plan:
    """Checks everything that can be checked without a learner, and writes nothing.

    A flag for another learner or kind of task is refused; unless `strict`, it is listed as unused.
    """
    filed = {key.replace("-", "_"): v for key, v in read_toml(Path(config_file)).items()} if config_file else {}
    if env is None:
        env = _env_from_file(filed, config_file)
    name = environments.env_name(env)
    chosen = filed | flags | {"env": name}
    common = RunConfig.from_dict({key: chosen[key] for key in ("env_kwargs", "max_episode_steps") if key in chosen})

    game = environments.find_game(env)
    model = None if game else environments.load_model(env, common.env_kwargs)
    if game:
        task = atari.atari_task(game, DQNConfig())
    elif model:
        task = environments.model_task(name, model, common.max_episode_steps)
    else:
        task = environments.gymnasium_task(env, common.env_kwargs, common.max_episode_steps)

    algo, preset_name = _algo_and_preset(chosen, task)
    unused = {key: reason for key in flags if (reason := _why_unused(key, flags[key], algo, task))}
    beneath = read_preset(preset_name) | ({"gamma": model.gamma} if model else {})
    for key, displaced in DISPLACES.items():
        if key in chosen:
            beneath.pop(displaced, None)
    for one, other in (("double", "munchausen"), ("munchausen", "double")):  # asking for one replaces the other
        if one in chosen and DQNConfig.parse(one, chosen[one]):
            beneath.pop(other, None)
    above = {"algo": algo, "preset": preset_name} | (_protocol_of_spelling(name, game, flags) if game else {})
    if environments.is_csv(name) and "env" in filed and env == _model_beside(config_file):
        above["env"] = filed["env"]
        task = dataclasses.replace(task, name=Path(filed["env"]).name)

    def settled() -> RunConfig:
        return config_from_dict(beneath | {key: value for key, value in chosen.items() if key not in unused} | above)

    for key, need in settled().dormant().items():
        if key in flags:
            unused[key] = f"{flag(key)} has no effect without {need}. Add that, or leave it out."
    if unused and strict:
        raise UserError(next(iter(unused.values())))
    config = settled()
    if game and isinstance(config, DQNConfig):
        task = atari.atari_task(game, config)
    return Plan(config, task, Path(name) if environments.is_csv(name) else None, tuple(unused))


def _protocol_of_spelling(name: str, game: atari.Game, flags: dict[str, Any]) -> dict[str, Any]:
    if (sticky := game.sticky_actions) is None:
        return {}
    if DQNConfig.parse("sticky_actions", flags.get("sticky_actions", sticky)) != sticky:
        raise UserError(f"{name} means --sticky-actions {sticky:g}. To set it, use --env {game.title}.")
    return {"sticky_actions": sticky}


def _env_from_file(filed: dict[str, Any], config_file: str | Path | None) -> Environment:
    if not (name := RunConfig.parse("env", filed.get("env", ""))):
        raise UserError("Name an environment, such as: --env Pong")
    environments.require_named_by_user(name)
    return (environments.is_csv(name) and _model_beside(config_file)) or name


def _model_beside(config_file: str | Path | None) -> Path | None:
    """The copy that a run keeps, where the file is that run's config.toml."""
    folder = RunFolder(Path(config_file or "").parent)
    in_run = config_file and Path(config_file) == folder.config_file and folder.metrics_file.exists()
    return folder.model_file if in_run and folder.model_file.exists() else None


def _algo_and_preset(chosen: dict[str, Any], task: Task) -> tuple[str, str]:
    preset = RunConfig.parse("preset", chosen.get("preset", "")).lower()
    presets_algo = read_preset(preset).get("algo", "dqn") if preset else None
    discrete = task.spaces.kind == "discrete"
    small = discrete and task.spaces.states * task.spaces.actions <= LARGEST_DEFAULT_TABLE
    by_spaces = "q-learning" if small and "torso" not in chosen else "dqn"
    algo = RunConfig.parse("algo", chosen.get("algo") or presets_algo or by_spaces)
    if presets_algo and algorithm(presets_algo).config is not algorithm(algo).config:
        raise UserError(f"The preset {preset} is for --algo {presets_algo}, not {algo}. Leave one of them out.")
    if algo != "dqn" and not discrete:
        raise UserError(f"--algo {algo} keeps a table, and {task.name} has {task.spaces.kind} observations. Use dqn.")
    return algo, preset or _default_preset(algo, task, chosen)


def _default_preset(algo: str, task: Task, chosen: dict[str, Any]) -> str:
    record = algorithm(algo)
    hints = {name: chosen[name] for name in ("device", "compiled") if name in chosen and name in record.config.fields()}
    return record.default_preset(record.config.from_dict(hints | {"algo": algo}), task)


def _why_unused(name: str, value: Any, algo: str, task: Task) -> str | None:
    fields = algorithm(algo).config.fields()
    if name not in fields:
        owner = next((other for other, record in ALGORITHMS.items() if name in record.config.fields()), None)
        return owner and f"{flag(name)} is a setting of --algo {owner}, and this run uses {algo}. Leave it out."
    scope = fields[name].metadata["only"]
    image = task.spaces.kind == "image"
    if scope and value != "custom" and not {"atari": task.family == "atari", "image": image, "flat": not image}[scope]:
        return f"{flag(name)} acts on {SCOPES[scope]} only, so not on {task.name}. Leave it out."
    return None

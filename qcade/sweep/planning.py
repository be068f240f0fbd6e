"""Environments × presets × a grid × seeds, as jobs. Every one is checked, and nothing is written."""

import dataclasses
import itertools
import math
import re
from pathlib import Path
from typing import Any

from qcade.algorithms import all_settings
from qcade.report.published import suites
from qcade.runs.configuration import Plan, plan_run
from qcade.runs.environments import find_game, parse_env_kwargs
from qcade.runs.spelling import setting_hint
from qcade.sweep.jobs import Job
from qcade.sweep.repeating import settings_to_keep, settings_to_keep_for_new_runs
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.settings import flag
from qcade_core.storage.run_folder import read_toml

MOST_JOBS = 10_000
OWN_FLAGS = {"env": "--envs", "seed": "--seeds", "preset": "--presets", "wrapper": "--wrapper"}
ARGUMENT = "env_kwargs."  # begins the name of an axis that varies one of the environment's arguments


def parse_grid(axes: list[str]) -> dict[str, list[str]]:
    """From NAME=A,B. A value that is itself a list is written 64x64."""
    grid: dict[str, list[str]] = {}
    for axis in axes:
        name, _, text = axis.partition("=")
        name, values = name.replace("-", "_"), [value.strip() for value in text.split(",")]
        if not all(values):
            raise UserError(f"--grid takes NAME=VALUE,VALUE, such as lr=1e-4,3e-4, not {axis!r}.")
        if name in OWN_FLAGS:
            raise UserError(f"{name} cannot be in --grid. Use {OWN_FLAGS[name]}.")
        if name == "env_kwargs" or not (name in all_settings() or name.startswith(ARGUMENT)):
            own = (
                f" For an argument of the environment, write env-kwargs.{'NAME' if name == 'env_kwargs' else name}=A,B"
            )
            raise UserError(f"Unknown setting {name!r} in --grid.{setting_hint(name)}{own}")
        grid.setdefault(name, []).extend(v.replace("x", ",") if name == "mlp_layers" else v for v in values)
    return grid


def plan_jobs(
    envs: list[str],
    seeds: list[str],
    presets: list[str],
    grid: dict[str, list[str]],
    flags: dict[str, Any],
    config_file: str | None,
    out: Path,
    cluster_device: str | None = None,
) -> list[Job]:
    """In order of seed, so that a sweep cut short has covered everything once.

    Default presets suit `cluster_device`, "cuda" or "cpu", if the runs train on other machines than this.
    """
    envs = [env for name in envs for env in suites().get(name.lower(), [name])]
    axes = ({"preset": presets} if presets else {}) | grid
    if twice := axes.keys() & flags.keys():
        raise UserError(f"{flag(min(twice))} is both fixed and swept. Leave one of them out.")
    if (count := len(envs) * len(seeds) * math.prod(map(len, axes.values()))) > MOST_JOBS:
        raise UserError(f"That makes {count:,} runs, and a sweep takes {MOST_JOBS:,} at most. Split it.")
    numbers = dict.fromkeys(RunConfig.parse("seed", seed) for seed in seeds)

    plans: dict[str, Plan] = {}
    idle = {*flags, *axes} - {axis for axis in axes if axis.startswith(ARGUMENT)}
    file_values = read_toml(Path(config_file)) if config_file else {}
    for env, *values in itertools.product(envs, *axes.values()):
        point = _with_arguments(flags | dict(zip(axes, values, strict=True)), file_values)
        plan = _plan(env, point, config_file, cluster_device)
        idle &= set(plan.unused)
        name = _folder_name(env, plan, [axis for axis in axes if axis not in plan.unused])
        if not _same_run(plans.setdefault(name, plan), plan):
            raise UserError(f"{plans[name].config.env} and {env} would share the folder {name}. Rename one.")
    if idle:
        raise UserError(f"{flag(min(idle))} applies to none of these runs. Leave it out.")

    given = tuple(sorted({*flags, *axes, *(name.replace("-", "_") for name in file_values)}))
    inherited = settings_to_keep_for_new_runs(out, {name: plan.config for name, plan in plans.items()}, given)
    jobs = []
    for seed, (name, plan) in itertools.product(numbers, plans.items()):
        run = f"{name}/seed-{seed}"
        if (kept := settings_to_keep(out / run, plan.config, given)) is None:
            kept = inherited[name]
        plan = dataclasses.replace(plan, config=dataclasses.replace(plan.config, seed=seed, **kept))
        jobs.append(Job(run, out, plan.config, plan.needs, given, tuple(kept)))
    return jobs


def _with_arguments(flags: dict[str, Any], file_values: dict[str, Any]) -> dict[str, Any]:
    """Moves the values of ARGUMENT axes into `env_kwargs`."""
    pairs = [f"{name.removeprefix(ARGUMENT)}={text}" for name, text in flags.items() if name.startswith(ARGUMENT)]
    if not pairs:
        return flags
    kwargs = flags.get("env_kwargs", file_values.get("env_kwargs", {})) | parse_env_kwargs(pairs)
    return {name: value for name, value in flags.items() if not name.startswith(ARGUMENT)} | {"env_kwargs": kwargs}


def _plan(env: str, flags: dict[str, Any], config_file: str | None, cluster_device: str | None) -> Plan:
    try:
        if flags.get("device") in ("cuda", "mps") and not find_game(env):
            plan = plan_run(env, flags | {"device": "cpu"}, config_file, strict=False)
            if not plan.needs.network:  # a table refuses any other device
                return dataclasses.replace(plan, unused=(*plan.unused, "device"))
        plan = plan_run(env, flags, config_file, strict=False)
        if cluster_device and plan.needs.network and plan.config.device == "auto":
            plan = plan_run(env, flags | {"device": cluster_device}, config_file, strict=False)
            plan = dataclasses.replace(plan, config=dataclasses.replace(plan.config, device="auto"))
    except UserError as error:
        raise UserError(str(error) if env in str(error) else f"{env}: {error}") from None
    return plan


def _folder_name(env: str, plan: Plan, axes: list[str]) -> str:
    """From resolved values, so that pong with lr=1e-4 finds the folder of Pong with lr=0.0001."""
    game = find_game(env)
    parts = [plan.task.name + ("-sticky" if game and game.sticky_actions else "")]
    for axis in axes:
        if axis.startswith(ARGUMENT):
            axis = axis.removeprefix(ARGUMENT)
            value = plan.config.env_kwargs[axis]
        else:
            value = getattr(plan.config, axis)
        text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
        parts.append(text if axis == "preset" else f"{axis}={text}")
    return "/".join(re.sub(r"[^\w.=+-]+", "-", part).lstrip(".-")[:80] or "env" for part in parts)


def _same_run(first: Plan, second: Plan) -> bool:
    """Suites overlap, and an axis that does not apply gives one run several times."""
    respelled = dataclasses.replace(second.config, env=first.config.env)
    same_code = first.config.env.rpartition(":")[0] == second.config.env.rpartition(":")[0]
    return first.config == respelled and first.model_file == second.model_file and same_code

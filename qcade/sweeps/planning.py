"""Turns environments × variants × presets × a grid × seeds into jobs. Each job is checked, and nothing is written."""

import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qcade.algorithms import all_settings
from qcade.reports.published import suites
from qcade.runs.configuration import Plan, plan_run
from qcade.runs.environments import Environment, env_name, find_game, parse_env_kwargs, with_wrapper_functions
from qcade.runs.rules import find_rule
from qcade.runs.spelling import setting_hint
from qcade.sweeps.jobs import Job
from qcade.sweeps.repeating import settings_to_keep
from qcade.sweeps.user_code import PackedCode
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.settings import CUSTOM, flag
from qcade_core.storage.run_folder import read_toml

MOST_JOBS = 10_000
OWN_FLAGS = {"env": "--envs", "seed": "--seeds", "preset": "--presets", "wrapper": "--wrapper"}
SET_BY_THE_SWEEP = {"env": "Use envs", "seed": "Use seeds", "out": "Give the sweep one out", "resume": "Repeat it"}
ARGUMENT = "env_kwargs."  # begins the name of a grid axis that varies one of the environment's arguments


class Experiment(NamedTuple):
    """What the runs of one folder share. They differ only in their seed."""

    plan: Plan
    code: PackedCode
    given: tuple[str, ...]  # the names of the settings that the user gave


def parse_grid(axes: list[str]) -> dict[str, list[Any]]:
    """Reads the command line's NAME=A,B pairs. A value that is itself a list is written 64x64."""
    grid: dict[str, list[Any]] = {}
    for axis in axes:
        name, _, text = axis.partition("=")
        name, values = name.replace("-", "_"), [value.strip() for value in text.split(",")]
        if not all(values):
            raise UserError(f"--grid takes NAME=VALUE,VALUE, such as lr=1e-4,3e-4, not {axis!r}.")
        if name == "mlp_layers":
            values = [value.replace("x", ",") for value in values]
        elif name.startswith(ARGUMENT):
            values = [parse_env_kwargs([f"value={value}"])["value"] for value in values]
        grid.setdefault(name, []).extend(values)
    return grid


def plan_jobs(
    envs: Sequence[Environment | None],
    seeds: Sequence[Any],
    presets: Sequence[str],
    grid: Mapping[str, Sequence[Any]],
    settings: dict[str, Any],
    config_file: str | Path | None,
    out: Path,
    cluster_device: str | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[Job]:
    """Returns a job for every combination, ordered by seed, so that a sweep cut short has tried everything once.

    `cluster_device`, "cuda" or "cpu", chooses the default presets where the runs train on other machines.
    """
    envs = [env for name in envs for env in suites().get(str(name).lower(), [name])]
    _check_grid(grid)
    axes = ({"preset": presets} if presets else {}) | dict(grid)
    variants = variants or {"": {}}
    count = len(envs) * len(variants) * len(seeds) * math.prod(map(len, axes.values()))
    if count > MOST_JOBS:
        raise UserError(f"That makes {count:,} runs, and a sweep takes {MOST_JOBS:,} at most. Split it.")

    experiments: dict[str, Experiment] = {}
    unused_by_all = {*settings, *axes}
    for label, variant in variants.items():
        keywords = _keywords({"config": config_file, **settings, **variant}, label, axes)
        unused_by_variant = {*settings, *variant, *axes}
        for env, *values in itertools.product(envs, *axes.values()):
            experiment = _plan_experiment(env, keywords, dict(zip(axes, values, strict=True)), cluster_device)
            unused = experiment.plan.unused
            unused_by_variant &= set(unused)
            name = _folder_name(experiment.plan, label, [axis for axis in axes if axis not in unused])
            _add_experiment(experiments, name, experiment)
        if idle := unused_by_variant & variant.keys():
            raise UserError(f"{flag(min(idle))} has no effect on any run of the variant {label!r}. Leave it out.")
        unused_by_all &= unused_by_variant
    if unused_by_all:
        raise UserError(f"{flag(min(unused_by_all))} applies to none of these runs. Leave it out.")

    _require_one_default_learner(experiments.values())

    kept = settings_to_keep(out, {name: (each.plan.config, each.given) for name, each in experiments.items()})
    jobs = []
    for seed in dict.fromkeys(RunConfig.parse("seed", seed) for seed in seeds):
        for name, (plan, code, given) in experiments.items():
            plan = dataclasses.replace(plan, config=dataclasses.replace(plan.config, seed=seed, **kept[name]))
            position = list(variants).index(plan.config.label) if plan.config.label in variants else 0
            jobs.append(
                Job(f"{name}/seed-{seed}", out, plan.config, plan.needs, code, given, tuple(kept[name]), position)
            )
    return jobs


def _require_one_default_learner(experiments: Iterable[Experiment]) -> None:
    """Refuses variants that would get different learners by default, as where only one passes code for a network."""
    first: dict[str, RunConfig] = {}
    for plan, _, given in experiments:
        if not {"algo", "preset"} & set(given):
            config, other = plan.config, first.setdefault(plan.task.name, plan.config)
            if other.label != config.label and other.algo != config.algo:
                network = config.algo if plan.needs.network else other.algo
                raise UserError(
                    f"On {plan.task.name}, the variant {other.label!r} would use {other.algo}, and {config.label!r} "
                    f"would use {config.algo}. To compare like with like, add --algo {network} to the sweep."
                )


def _check_grid(grid: Mapping[str, Sequence[Any]]) -> None:
    for name, values in grid.items():
        if name in OWN_FLAGS:
            raise UserError(f"{name} cannot be in --grid. Use {OWN_FLAGS[name]}.")
        if name == "env_kwargs" or not (name in all_settings() or name.startswith(ARGUMENT)):
            raise UserError(
                f"Unknown setting {name!r} in --grid.{setting_hint(name)} "
                "For an argument of the environment, write env_kwargs.NAME"
            )
        if any(map(callable, values)):
            raise UserError(f"A function cannot be in a grid, which names folders by value. Put {name} in variants.")


def _keywords(given: dict[str, Any], label: str, axes: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the keywords of one variant, and returns them with its label and with paths as text."""
    keywords = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in given.items()
        if value is not None and name != "quiet"
    }
    for name, cure in SET_BY_THE_SWEEP.items():
        if name in keywords:
            raise UserError(f"A sweep sets each run's {name} itself. {cure} instead.")
    if label and "label" in {*keywords, *axes}:
        raise UserError("A variant's name is the label of its runs. Leave the label out.")
    if twice := axes.keys() & keywords.keys():
        raise UserError(f"{flag(min(twice))} is both fixed and swept. Leave one of them out.")
    return keywords | ({"label": label} if label else {})


def _plan_experiment(
    env: Environment | None, keywords: dict[str, Any], point: dict[str, Any], cluster_device: str | None
) -> Experiment:
    """Plans the runs of one environment, with one variant's keywords, at one point of the grid."""
    flags = keywords | {name: value for name, value in point.items() if not name.startswith(ARGUMENT)}
    config_file = flags.pop("config", None)
    file_values = read_toml(Path(config_file)) if config_file else {}
    arguments = {name.removeprefix(ARGUMENT): value for name, value in point.items() if name.startswith(ARGUMENT)}
    if arguments:
        flags["env_kwargs"] = flags.get("env_kwargs", file_values.get("env_kwargs", {})) | arguments
    env, wrapper = with_wrapper_functions(env, flags.pop("wrapper", None))
    if wrapper is not None:
        flags["wrapper"] = wrapper

    code = {name: value for name, value in flags.items() if callable(value)}
    flags |= dict.fromkeys(code, CUSTOM)
    if flags.pop("callback", None) and "callback" not in code:
        raise UserError("callback must be a function of one event.")
    baseline = flags.pop("baseline", None)
    plan = _plan(env, flags, config_file, cluster_device)
    if baseline:
        code["baseline"] = find_rule(code.get("baseline", baseline), "--baseline")
    objects = {name: value for name, value in code.items() if name not in plan.unused}
    if not isinstance(env, str | Path | None):
        objects["env"] = env
    if not isinstance(flags.get("data"), str | None):
        objects["data"] = flags["data"]
    packed = PackedCode.pack(objects, plan.config.env)
    if "data" in objects:
        packed.fingerprints["data"] = plan.task.dataset.digest
    given = {*flags, *(name.replace("-", "_") for name in file_values)}
    return Experiment(plan, packed, tuple(sorted(given)))


def _plan(env: Environment | None, flags: dict[str, Any], config_file: str | None, cluster_device: str | None) -> Plan:
    """Settles a run's settings. An error names the environment and the label, since a sweep has many."""
    try:
        if flags.get("device") in ("cuda", "mps") and not (env and find_game(env)):
            plan = plan_run(env, flags | {"device": "cpu"}, config_file, strict=False)
            if not plan.needs.network:  # a table refuses any other device
                return dataclasses.replace(plan, unused=(*plan.unused, "device"))
        plan = plan_run(env, flags, config_file, strict=False)
        if cluster_device and plan.needs.network and plan.config.device == "auto":
            plan = plan_run(env, flags | {"device": cluster_device}, config_file, strict=False)
            plan = dataclasses.replace(plan, config=dataclasses.replace(plan.config, device="auto"))
    except UserError as error:
        names = [env_name(env or ""), str(flags.get("label", ""))]
        raise UserError("".join(f"{name}: " for name in names if name not in str(error)) + str(error)) from None
    return plan


def _folder_name(plan: Plan, label: str, axes: list[str]) -> str:
    """Names a folder from parsed values, so that pong with lr=1e-4 finds the folder of Pong with lr=0.0001."""
    game = find_game(plan.config.env)
    parts = [plan.task.name + ("-sticky" if game and game.sticky_actions else "")]
    if label:
        parts.append(label)
    for axis in axes:
        name = axis.removeprefix(ARGUMENT)
        value = plan.config.env_kwargs[name] if axis.startswith(ARGUMENT) else getattr(plan.config, name)
        text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
        parts.append(text if axis == "preset" else f"{name}={text}")
    return "/".join(re.sub(r"[^\w.=+-]+", "-", part).lstrip(".-")[:80] or "env" for part in parts)


def _add_experiment(experiments: dict[str, Experiment], name: str, new: Experiment) -> None:
    """Adds an experiment, unless it is there already: suites overlap, and an unused axis repeats a run."""
    old = experiments.setdefault(name, new)
    first, second = old.plan.config, new.plan.config
    same_settings = first == dataclasses.replace(second, env=first.env)
    same_module = first.env.rpartition(":")[0] == second.env.rpartition(":")[0]
    same_code = old.code.fingerprints == new.code.fingerprints and old.plan.model_file == new.plan.model_file
    if not (same_settings and same_module and same_code):
        raise UserError(f"Two different environments or variants would share the folder {name}. Rename one.")

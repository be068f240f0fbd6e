"""Lets a repeated sweep keep the settings that it began with, even if a preset has changed since."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from qcade.runs.configuration import config_from_dict, replaced_settings
from qcade.sweeps.jobs import PLAN
from qcade_core.config import RunConfig
from qcade_core.machine import MACHINE_SETTINGS
from qcade_core.storage.run_folder import RunFolder, read_toml

NOT_FROM_PRESETS = {"env", "wrapper", "init_from", "data", "seed", "label"}
OF_ONE_ENVIRONMENT = {"env_kwargs", "max_episode_steps"}


def settings_to_keep(out: Path, planned: dict[str, tuple[RunConfig, Collection[str]]]) -> dict[str, dict[str, Any]]:
    """Returns, for each folder of seeds, the old values that take the place of today's preset values.

    `planned` holds each folder's settings as planned today, and the names of those that the user gave.
    A new folder keeps the same values as the older folders that have its preset.
    """
    by_folder: dict[str, dict[str, Any]] = {}
    by_preset: dict[str, dict[str, Any]] = {}
    for name, (config, given) in planned.items():
        changes = (_changed_by_presets(seed, config, given) for seed in sorted((out / name).glob("seed-*")))
        kept = next((change for change in changes if change is not None), None)
        if kept is not None:
            by_folder[name] = kept
            if "preset" not in kept:
                by_preset.setdefault(config.preset, {key: kept[key] for key in kept.keys() - OF_ONE_ENVIRONMENT})
    for name, (config, given) in planned.items():
        inherited = by_preset.get(config.preset, {})
        by_folder.setdefault(name, {key: inherited[key] for key in inherited.keys() & _from_presets(config, given)})
    return by_folder


def _changed_by_presets(folder: Path, today: RunConfig, given: Collection[str]) -> dict[str, Any] | None:
    """Returns the settings that an earlier run took from a preset which has since changed, or None without a run."""
    files = [file for file in (folder / PLAN, RunFolder(folder).config_file) if file.exists()]
    if not files:
        return None
    begun = config_from_dict(read_toml(files[0]))
    if type(begun) is not type(today):
        return None
    names = _from_presets(today, {*given, *RunFolder(folder).read_given().get("settings", [])})
    old = dataclasses.asdict(begun)
    return {name: old[name] for name in names if old[name] != getattr(today, name)}


def _from_presets(config: RunConfig, given: Collection[str]) -> set[str]:
    """Returns the names of the settings that the user has left to the preset."""
    values = {name: getattr(config, name) for name in config.fields() if name in given}
    users = values.keys() | replaced_settings(type(config), values)
    return config.fields().keys() - users - NOT_FROM_PRESETS - MACHINE_SETTINGS

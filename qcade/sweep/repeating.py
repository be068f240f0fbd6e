"""A repeated sweep keeps the settings that it began with, whatever the presets have become."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from qcade.runs.configuration import config_from_dict, replaced_settings
from qcade.sweep.jobs import GIVEN, PLAN
from qcade_core.config import RunConfig
from qcade_core.machine import MACHINE_SETTINGS
from qcade_core.storage.run_folder import RunFolder, read_toml

NOT_FROM_PRESETS = {"env", "wrapper", "init_from", "data", "seed", "label"}
OF_ONE_ENVIRONMENT = {"env_kwargs", "max_episode_steps"}


def settings_to_keep(folder: Path, today: RunConfig, given: Collection[str]) -> dict[str, Any] | None:
    """Where the run planned in `folder` differs from `today`'s plan for it, in settings left to the presets.

    None if nothing is planned there. `given` names the settings that the user gives now. Neither they nor those
    given before are kept, so a difference in them is the user's.
    """
    files = [file for file in (folder / PLAN, RunFolder(folder).config_file) if file.exists()]
    if not files or type(begun := config_from_dict(read_toml(files[0]))) is not type(today):
        return None
    users = {*given, *(read_toml(folder / GIVEN).get("settings", []) if (folder / GIVEN).exists() else [])}
    users |= replaced_settings(type(today), {name: getattr(today, name) for name in users & today.fields().keys()})
    from_presets = today.fields().keys() - users - NOT_FROM_PRESETS - MACHINE_SETTINGS
    return {
        name: value
        for name, value in dataclasses.asdict(begun).items()
        if name in from_presets and value != getattr(today, name)
    }


def settings_to_keep_for_new_runs(
    out: Path, configs: dict[str, RunConfig], given: Collection[str]
) -> dict[str, dict[str, Any]]:
    """For each folder of seeds in `configs`: what its other seeds keep, or else what other runs of its preset keep."""
    by_folder: dict[str, dict[str, Any]] = {}
    by_preset: dict[str, dict[str, Any]] = {}
    for name, config in configs.items():
        for seed_folder in sorted((out / name).glob("seed-*")):
            if (kept := settings_to_keep(seed_folder, config, given)) is not None:
                by_folder[name] = kept
                if "preset" not in kept:
                    by_preset.setdefault(config.preset, {key: kept[key] for key in kept.keys() - OF_ONE_ENVIRONMENT})
                break
    return {name: by_folder.get(name, by_preset.get(config.preset, {})) for name, config in configs.items()}

"""Upgrades the settings of a stored run, so that they give the same run today.

A setting that has been added since must default to what the older runs did, or else be filled in here.
"""

from typing import Any

import tabular
from qcade.runs.environments import find_game
from qcade_core.errors import UserError
from qcade_core.spaces import Spaces
from qcade_core.storage.checkpoints import SCHEMA

# Every stored file has these, and nobody would type them all.
_ALWAYS_STORED = {"algo", "preset", "seed", "gamma", "device", "best_margin", "periodic_episodes", "checkpoint_minutes"}


def is_stored(values: dict[str, Any]) -> bool:
    """Returns whether these are all of a run's settings, which leave nothing to a preset."""
    return values.keys() >= _ALWAYS_STORED


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings in today's schema, without the `schema` number itself."""
    values = dict(stored)
    # Runs from before version 0.5 have no number. Of those, only schema 1 lacks the label.
    schema = values.pop("schema", 1 if is_stored(values) and "label" not in values else 2)
    if schema not in range(1, SCHEMA + 1):
        raise UserError(f"These settings have schema {schema!r}, and this qcade reads up to {SCHEMA}. Upgrade qcade.")
    return _from_schema_1(values) if schema == 1 else values


def stored_spaces(metadata: dict[str, Any]) -> Spaces:
    """Returns a checkpoint's spaces. In schema 1, only the settings give the number of stacked frames."""
    return Spaces.from_dict({"frames": migrated(metadata["config"]).get("frame_stack", 1)} | metadata["spaces"])


def _from_schema_1(values: dict[str, Any]) -> dict[str, Any]:
    env = str(values.get("env", ""))
    if not find_game(env):
        values.pop("frame_stack", None)  # it was stored, but had no effect
    if tabular.is_model(env):
        values.setdefault("max_episode_steps", 100)
    if tabular.is_model_file(env):
        values["env_kwargs"] = {"format_1": True}
    return values

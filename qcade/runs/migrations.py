"""Settings as runs have stored them. A setting added since defaults to what those runs did, unless it is named here."""

from typing import Any

import tabular
from qcade.runs.environments import find_game
from qcade_core.spaces import Spaces

# Every stored file has these, and nobody would type them all.
_ALWAYS_STORED = {"algo", "preset", "seed", "gamma", "device", "best_margin", "periodic_episodes", "checkpoint_minutes"}


def is_stored(values: dict[str, Any]) -> bool:
    """Whether these are all of a run's settings, which leave nothing to a preset."""
    return values.keys() >= _ALWAYS_STORED


def migrated(values: dict[str, Any]) -> dict[str, Any]:
    """The settings that give the same run today."""
    if not is_stored(values) or "label" in values:  # which 0.3 added
        return values
    env = str(values.get("env", ""))
    if not find_game(env):  # it was stored, but had no effect
        values = {name: value for name, value in values.items() if name != "frame_stack"}
    if tabular.is_model(env):
        values = {"max_episode_steps": 100} | values
    if tabular.is_model_file(env):
        values |= {"env_kwargs": {"format_1": True}}
    return values


def stored_spaces(metadata: dict[str, Any]) -> Spaces:
    """A checkpoint's. Before 0.3, only the settings told of a stack of frames."""
    return Spaces.from_dict({"frames": migrated(metadata["config"]).get("frame_stack", 1)} | metadata["spaces"])

"""Settings as runs have stored them. A setting added since defaults to what those runs did, unless it is named here."""

from typing import Any

import tabular

# Every stored file has these, and nobody would type them all.
_ALWAYS_STORED = {"algo", "preset", "seed", "gamma", "device", "best_margin", "periodic_episodes", "checkpoint_minutes"}


def is_stored(values: dict[str, Any]) -> bool:
    """Whether these are all of a run's settings, which leave nothing to a preset."""
    return values.keys() >= _ALWAYS_STORED


def migrated(values: dict[str, Any]) -> dict[str, Any]:
    """The settings that give the same run today."""
    before_0_3 = is_stored(values) and "label" not in values
    env = str(values.get("env", ""))
    if not (before_0_3 and tabular.is_model(env)):
        return values
    reader = {"env_kwargs": {"format_1": True}} if tabular.is_model_file(env) else {}
    return {"max_episode_steps": 100} | values | reader

"""Works out the settings that a resumed run goes on with, and checks that its folder is complete."""

import dataclasses
from typing import Any

from qcade.runs import environments
from qcade.runs.configuration import config_from_dict
from qcade.runs.environments import Environment
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import Log
from qcade_core.settings import flag
from qcade_core.shell import command_line
from qcade_core.storage.checkpoints import Checkpoint
from qcade_core.storage.logger import read_metrics
from qcade_core.storage.run_folder import RunFolder
from qcade_core.train_state import TrainState, limits_reached

LIMITS = {"steps", "minutes", "stop_at_score", "stop_if_level_after"}


def resumed_config(folder: RunFolder, checkpoint: Checkpoint | None, flags: dict[str, Any], log: Log) -> RunConfig:
    """Returns the run's stored settings with the user's changes. Raises UserError for one that may not change."""
    stored = _stored_config(folder, checkpoint, log)
    changes = {name: stored.parse(name, value) for name, value in flags.items()}
    if "data" in changes and not stored.data:
        raise UserError("--data says where a run's log has moved, and this run has none. Start a new run with it.")
    if name := _fixed_setting_changed(stored, changes):
        raise UserError(
            f"{flag(name)} cannot change in a resumed run: it is {getattr(stored, name)}. "
            f"Leave it out, or start anew with {command_line(['--config', str(folder.config_file)])}"
        )
    changes = {name: value for name, value in changes.items() if name == "device" or value != getattr(stored, name)}
    if checkpoint and LIMITS & changes.keys():  # a new limit takes over from the one that ended the run
        step, state = checkpoint.metadata["step"], stored_train_state(checkpoint)
        for name, used in (("steps", step), ("minutes", round(state.seconds / 60, 3))):
            if changes.get(name, used) < used:
                raise UserError(
                    f"The run has had {used:,.10g} {name} already, and {flag(name)} is the total. Raise it."
                )
        changes = dict.fromkeys(limits_reached(stored, step, state)) | changes
    if LIMITS & flags.keys():  # as in a new run
        changes["stop_if_level_after"] = stored.parse("stop_if_level_after", flags.get("stop_if_level_after"))
    if "eval_every" in changes:
        changes.setdefault("eval_growth", 0)
    if stored.device != "cpu":  # the run may have moved to a machine without that device
        changes.setdefault("device", "auto")
    return dataclasses.replace(stored, **changes)


def require_same_env(config: RunConfig, env: Environment | None) -> Environment | None:
    """Checks that `env` is the run's environment. Returns it if it is the user's own code, and otherwise None."""
    if env is None or environments.env_name(env) == config.env:
        return env if environments.is_own_code(config.env) else None
    if environments.is_own_code(config.env) and (not isinstance(env, str) or config.env.startswith("<")):
        return env
    raise UserError(f"--env cannot change in a resumed run: it is {config.env or 'none'}.")


def stored_train_state(checkpoint: Checkpoint) -> TrainState:
    """Returns the counters that the checkpoint holds, such as seconds and episodes."""
    with checkpoint.being_read():
        return TrainState(**checkpoint.metadata["tally"])


def stored_summary(folder: RunFolder) -> dict[str, Any]:
    """Returns the run's summary, or an empty one if the file is damaged. The resumed run writes it again."""
    try:
        return folder.read_summary()
    except UserError:
        return {}


def earlier_score(summary: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary's entries about the score, which a resumed run keeps until it has a new score."""
    if summary.get("score") is None:
        return summary.get("earlier", {})
    scored_at = summary.get("scored_at", summary.get("steps"))
    return {"score": summary["score"], "scored_at": scored_at, "evaluation": summary.get("evaluation")}


def require_checkpoints(folder: RunFolder, checkpoint: Checkpoint | None) -> None:
    """Raises UserError if the run's summary or replay files show that a checkpoint is missing."""
    store, reached = folder.checkpoints, stored_summary(folder).get("steps")
    wait = "If the folder is still being copied or synced, wait for that."
    if checkpoint is None:
        only_replay = store.pieces.folder.exists() and not store.folder.exists()
        if only_replay or folder.summary_file.exists():
            anew = command_line(["--config", str(folder.config_file)])
            raise UserError(f"This run's checkpoints are missing from {store.folder}. {wait} Else start anew: {anew}")
        return
    step = checkpoint.metadata["step"]
    if checkpoint.path == store.paths("last")[0] and isinstance(reached, int) and reached > step:
        raise UserError(
            f"This run's checkpoint at step {reached:,} is missing from {store.folder}. {wait} "
            f"Else delete {folder.summary_file}, to go on from step {step:,}."
        )


def keep_abandoned_curves(folder: RunFolder, checkpoint: Checkpoint, log: Log) -> None:
    """Copies metrics.jsonl if the run falls back from a damaged checkpoint, since a resume cuts off later points."""
    if checkpoint.path == folder.checkpoints.paths("last")[0] or not folder.metrics_file.exists():
        return
    logged = max((row["step"] for row in read_metrics(folder.metrics_file)), default=0)
    copy = folder.path / f"metrics-until-{logged}.jsonl"
    if logged > checkpoint.metadata["step"] and not copy.exists():
        folder.write(copy, folder.metrics_file.read_bytes())
        log(f"The curves up to step {logged:,} are kept in {copy}.")


def _stored_config(folder: RunFolder, checkpoint: Checkpoint | None, log: Log) -> RunConfig:
    """Returns the settings in config.toml, or the checkpoint's if the file is damaged or disagrees with them."""
    if checkpoint is None:
        return config_from_dict(folder.read_config())
    saved = config_from_dict(checkpoint.metadata["config"])
    try:
        values = folder.read_config()
        filed = config_from_dict(values)
        complete = checkpoint.metadata["config"].keys() - LIMITS - {"schema"} <= values.keys()
        if complete and not _fixed_setting_changed(saved, dataclasses.asdict(filed)):
            return filed
    except UserError:
        pass
    log(f"{folder.config_file} is missing, truncated or altered. Going on with the checkpoint's settings.")
    return saved


def _fixed_setting_changed(stored: RunConfig, changes: dict[str, Any]) -> str | None:
    """Returns the name of a setting that `changes` would alter although a resume may not, or None."""
    fixed = (name for name, field in stored.fields().items() if not field.metadata["resumable"])
    return next((name for name in fixed if name in changes and changes[name] != getattr(stored, name)), None)

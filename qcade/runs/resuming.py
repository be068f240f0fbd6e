"""Settles a resumed run's settings, and the checkpoint that it goes on from."""

import dataclasses
from collections.abc import Callable
from typing import Any

from qcade.runs import environments
from qcade.runs.configuration import config_from_dict
from qcade.runs.environments import Environment
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.session import TrainState, limits_reached
from qcade_core.settings import flag
from qcade_core.storage.checkpoints import Checkpoint
from qcade_core.storage.run_folder import RunFolder

LIMITS = {"steps", "minutes", "stop_at_score"}


def resumed_config(
    folder: RunFolder, checkpoint: Checkpoint | None, flags: dict[str, Any], log: Callable[[str], None]
) -> RunConfig:
    stored = _stored_config(folder, checkpoint, log)
    changes = {name: stored.parse(name, value) for name, value in flags.items()}
    if name := _fixed_setting_changed(stored, changes):
        raise UserError(
            f"{flag(name)} cannot change in a resumed run: it is {getattr(stored, name)}. "
            f"Leave it out, or start anew with --config {folder.config_file}"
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
    if stored.device != "cpu":  # the run may have moved to a machine without that device
        changes.setdefault("device", "auto")
    return dataclasses.replace(stored, **changes)


def require_same_env(config: RunConfig, env: Environment | None) -> Environment | None:
    """What to make the environment from: the user's own code, or None for what the run has stored."""
    if env is None or environments.env_name(env) == config.env:
        return env if environments.is_own_code(config.env) else None
    if environments.is_own_code(config.env) and (callable(env) or config.env.startswith("<")):
        return env
    raise UserError(f"--env cannot change in a resumed run: it is {config.env}.")


def stored_train_state(checkpoint: Checkpoint) -> TrainState:
    with checkpoint.being_read():
        return TrainState(**checkpoint.metadata["tally"])


def drop_damaged(folder: RunFolder, checkpoint: Checkpoint | None, log: Callable[[str], None]) -> None:
    """Left in place, they would push the whole checkpoints out."""
    store = folder.checkpoints
    try:
        best = store.load("best", log)
    except UserError as error:
        best = None
        log(f"{error} Until then, the next evaluation picks a new best.")
    for whole, paths in ((checkpoint, store.paths("last")), (best, store.paths("best"))):
        for path in paths:
            if whole is None or path > whole.path:
                store.discard(path)


def _stored_config(folder: RunFolder, checkpoint: Checkpoint | None, log: Callable[[str], None]) -> RunConfig:
    """config.toml has the latest budget; the checkpoint vouches for the rest."""
    if checkpoint is None:
        return config_from_dict(folder.read_config())
    vouched = config_from_dict(checkpoint.metadata["config"])
    try:
        values = folder.read_config()
        filed = config_from_dict(values)
        complete = checkpoint.metadata["config"].keys() - LIMITS <= values.keys()
        if complete and not _fixed_setting_changed(vouched, dataclasses.asdict(filed)):
            return filed
    except UserError:
        pass
    log(f"{folder.config_file} is truncated or altered. Going on with the checkpoint's settings.")
    return vouched


def _fixed_setting_changed(stored: RunConfig, changes: dict[str, Any]) -> str | None:
    fixed = (name for name, field in stored.fields().items() if not field.metadata["resumable"])
    return next((name for name in fixed if name in changes and changes[name] != getattr(stored, name)), None)

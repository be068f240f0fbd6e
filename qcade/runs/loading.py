"""Opens a stored run: its policy, and the environment that it was trained in."""

import dataclasses
import functools
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tabular
from qcade.algorithms import algorithm
from qcade.runs import environments
from qcade.runs.configuration import config_from_dict
from qcade.runs.environments import Environment
from qcade.runs.shipped import find_run
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import UserCode
from qcade_core.policy import Policy
from qcade_core.progress import printable
from qcade_core.storage.checkpoints import Checkpoint, Kind
from qcade_core.storage.run_folder import RunFolder
from qcade_core.task import Spaces, Task


class TrainedPolicy(Policy):
    """A learned policy with the run that it came from. It has all that `learned` has, such as `q_values`."""

    def __init__(self, folder: RunFolder, checkpoint: Checkpoint, env: Environment | None, code: UserCode) -> None:
        self.learned = policy_from(checkpoint, code)
        super().__init__(self.learned.spaces)
        self.config = config_from_dict(checkpoint.metadata["config"])
        self.checkpoint, self.step = checkpoint.kind, checkpoint.metadata["step"]
        self._folder, self._metadata, self._env = folder, checkpoint.metadata, env

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "learned"), name)  # `self.learned` would recurse in a copy

    def __repr__(self) -> str:
        return f"<policy for {self.config.env}: the {self.checkpoint} checkpoint, at step {self.step:,}>"

    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        return self.learned.act_batch(observations, action_masks)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.learned.arrays()

    @functools.cached_property
    def task(self) -> Task:
        return stored_task(self._folder, self.config, self._metadata, self._env)

    def make_env(self, render_mode: str | None = None) -> gym.Env:
        """The environment under the run's own rules, with raw rewards and whole games."""
        return self.task.make(render_mode=render_mode)

    def plot(self, show: str | None = None, **options: Any) -> Any:
        """A Matplotlib figure of the values and actions in every discrete state, as `Solution.plot` draws one."""
        from tabular.learning.inspection import plot_policy

        return plot_policy(self.learned, lambda: self.task, self.config, self.step, show, **options)

    @functools.cached_property
    def model(self) -> "tabular.MDP":
        """The model that a model-based run has estimated."""
        from tabular.learning.inspection import estimated_mdp

        return estimated_mdp(self.learned, lambda: self.task, self.config)


def load(
    run: str | os.PathLike[str],
    checkpoint: Kind | None = None,
    *,
    env: Environment | None = None,
    **code: Callable[..., Any],
) -> TrainedPolicy:
    """A run's policy: its "best" checkpoint unless training has left that behind, else its "last".

    `run` is its folder, or a shipped agent's name. It runs on the CPU. `env`, and keywords such as `torso`, hand back
    the user's own code, which a run never stores.
    """
    if checkpoint not in (None, "last", "best"):
        raise UserError(f'checkpoint must be "last" or "best", not {checkpoint!r}.')
    folder = RunFolder.existing(run := find_run(run))
    store = folder.checkpoints
    if found := store.load(checkpoint, _warn) if checkpoint else store.load_default(_warn):
        return TrainedPolicy(folder, found, env, code)
    if checkpoint == "best" and folder.checkpoints.paths("last"):
        raise UserError(f"{run} has no best checkpoint, as it has not been evaluated. Use --checkpoint last.")
    raise UserError(f"{run} has no checkpoint yet. Wait for one, or go on training with --resume {run}")


def policy_from(checkpoint: Checkpoint, code: UserCode, device: str = "cpu") -> Policy:
    config = dataclasses.replace(config_from_dict(checkpoint.metadata["config"]), device=device)  # type: ignore[arg-type]
    with checkpoint.being_read():
        spaces = Spaces.from_dict(checkpoint.metadata["spaces"])
        return algorithm(config.algo).load_policy(config, spaces, checkpoint.policy, code)


def stored_task(folder: RunFolder, config: RunConfig, metadata: dict[str, Any], env: Environment | None) -> Task:
    """The task that a checkpoint was trained on or, under the same rules, the `env` that the user names."""
    if env is None:
        environments.require_named_by_user(config.env)
        source = _own_model_file(folder, metadata) if tabular.is_model_file(config.env) else config.env
        task = environments.make_task(source, config)
    else:
        kwargs = environments.kwargs_for(env, config.env, config.env_kwargs)
        task = environments.make_task(
            env, dataclasses.replace(config, env=environments.env_name(env), env_kwargs=kwargs)
        )
    if "spaces" in metadata and task.spaces != Spaces.from_dict(metadata["spaces"]):
        raise UserError(
            f"{task.name} has other observations or actions than this run's {config.env}. Name one like it."
        )
    return task


def model_note(content: bytes) -> dict[str, str]:
    """What a checkpoint keeps of the run's model.csv."""
    return {"model_sha256": hashlib.sha256(content).hexdigest()}


def _own_model_file(folder: RunFolder, metadata: dict[str, Any]) -> Path:
    file = folder.model_file
    if not file.is_file() or (metadata and not model_note(file.read_bytes()).items() <= metadata.items()):
        raise UserError(f"{file} is missing or altered. Copy the run's original CSV file there.")
    return file


def _warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)

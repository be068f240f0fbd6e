"""Opens a stored run: loads its policy, and makes the environment that it was trained in."""

import copy
import dataclasses
import functools
import hashlib
import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np

import tabular
from qcade.algorithms import algorithm
from qcade.runs import environments, provenance
from qcade.runs.configuration import config_from_dict
from qcade.runs.environments import Environment
from qcade.runs.logged_data import open_data, require_same_names, task_without_environment
from qcade.runs.migrations import stored_spaces
from qcade.runs.predicting import predict
from qcade.runs.shipped import find_run
from qcade_core.action_masks import MaskInInfo
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import UserCode
from qcade_core.policy import NOT_GIVEN, Policy, QPolicy, Recall
from qcade_core.progress import printable
from qcade_core.spaces import Spaces
from qcade_core.storage.checkpoints import Checkpoint, Kind
from qcade_core.storage.run_folder import RunFolder
from qcade_core.task import Task


class TrainedPolicy(Policy):
    """The policy that `qcade.load` returns. It adds the run's settings and environment to the learned policy."""

    def __init__(self, folder: RunFolder, checkpoint: Checkpoint, code: UserCode) -> None:
        self.learned = policy_from(checkpoint, code)
        super().__init__(self.learned.spaces)
        self.can_draw, self.draws, self.mask_use = self.learned.can_draw, self.learned.draws, self.learned.mask_use
        self.has_memory = self.learned.has_memory
        self.config = config_from_dict(checkpoint.metadata["config"])
        self._changes: dict[str, Any] = {}  # to the environment
        self.checkpoint, self.step = checkpoint.kind, checkpoint.metadata["step"]
        self._folder, self._metadata = folder, checkpoint.metadata
        self._env: Environment | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "learned"), name)  # `self.learned` would recurse in a copy

    def __repr__(self) -> str:
        source = self.config.env or self.config.data
        return f"<policy for {source}: the {self.checkpoint} checkpoint, at step {self.step:,}>"

    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        return self.learned.act_batch(observations, action_masks)

    def draw_batch(self, observations: np.ndarray, action_masks: np.ndarray | None, luck: np.ndarray) -> np.ndarray:
        return self.learned.draw_batch(observations, action_masks, luck)

    def step_batch(
        self,
        observations: np.ndarray,
        action_masks: np.ndarray | None,
        recalls: list[Recall | None],
        luck: np.ndarray | None,
    ) -> tuple[np.ndarray, list[Recall | None]]:
        return self.learned.step_batch(observations, action_masks, recalls, luck)

    def reset(self) -> None:
        self.learned.reset()

    def act(self, observation: Any, mask: Any = NOT_GIVEN, *, reward: float | None = None) -> Any:
        # The learned policy keeps the episode's memory, since `q_values` is its method.
        return (self.learned.act if self.has_memory else super().act)(observation, mask, reward=reward)

    def knows_masks(self, observations: np.ndarray) -> bool:
        return self.learned.knows_masks(observations)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.learned.arrays()

    def predict(self, rows: Any) -> np.ndarray:
        """Decides for many rows at once.

        Args:
            rows: A DataFrame or a table's path, whose columns are matched by name. Or an array of observations.

        Returns:
            An array with an action for each row, in the log's own names.
        """
        return predict(self, rows)

    @property
    def ranking(self) -> QPolicy:
        """A policy whose `q_values` are what this one ranks actions by: its Q-values, or else its logits."""
        return self.learned if isinstance(self.learned, QPolicy) else self.logits

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of the run's summary.json."""
        return self._folder.read_summary()

    def playing(self, env: Environment | None, env_kwargs: dict[str, Any] | None = None, wrapper: Any = None) -> Self:
        """Returns a copy of this policy that is evaluated in another environment. None leaves that part as it is."""
        other = copy.copy(self)
        vars(other).pop("task", None)
        other._env, wrapper = environments.with_wrapper_functions(self._env if env is None else env, wrapper)
        changes = {"env_kwargs": env_kwargs, "wrapper": wrapper}
        other._changes = self._changes | {name: value for name, value in changes.items() if value is not None}
        return other

    @functools.cached_property
    def task(self) -> Task:
        changes = dict(self._changes)
        if "env_kwargs" in changes:
            env, config = self._env, self.config
            kept = config.env_kwargs if env is None else environments.kwargs_for(env, config.env, config.env_kwargs)
            changes["env_kwargs"] = kept | config.parse("env_kwargs", changes["env_kwargs"])
        return stored_task(
            self._folder, dataclasses.replace(self.config, **changes), self._metadata, self._env, changes
        )

    @property
    def statistics(self) -> list[dict[str, Any]]:
        """The running means and variances that the environment's normalising wrappers had at this checkpoint."""
        return self._metadata.get("statistics", [])

    def make_env(self, render_mode: str | None = None) -> gym.Env:
        """Makes the environment as the run saw it, with its wrappers and frame stack, but with unclipped rewards.

        Args:
            render_mode: As for `gymnasium.make`.

        Returns:
            A Gymnasium environment whose observations fit `act`. Any mask is in `info["action_mask"]`.
        """
        env = self.task.make_raw(render_mode)
        return MaskInInfo(env, self.spaces) if self.task.make_unadapted and self.mask_use != "none" else env

    def plot(self, show: str | None = None, **options: Any) -> Any:
        """Draws the policy's value and action in every state, for discrete observations.

        Args:
            show: What to draw, as for `Solution.plot`.
            **options: The other arguments of `Solution.plot`.

        Returns:
            A Matplotlib figure.
        """
        from tabular.learning.inspection import plot_policy

        return plot_policy(self.learned, lambda: self.task, self.config, self.step, show, **options)

    @functools.cached_property
    def model(self) -> "tabular.MDP":
        """The MDP that a model-based run has estimated from its steps."""
        from tabular.learning.inspection import estimated_mdp

        return estimated_mdp(self.learned, lambda: self.task, self.config)


def load(
    run: str | os.PathLike[str],
    checkpoint: Kind | None = None,
    *,
    env: Environment | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrapper: Any = None,
    **code: Callable[..., Any],
) -> TrainedPolicy:
    """Loads the policy of a stored run, on the CPU.

    Args:
        run: The run's folder, what `qcade.train` returned, or the name of a shipped agent.
        checkpoint: "best" or "last". The default is "best", unless training went on after the last evaluation.
        env: The environment to evaluate in. Give it if the run trained on your own code, which is never stored.
        env_kwargs: Arguments for the environment, which replace the run's own of the same names.
        wrapper: Wrappers for the environment, in place of the run's own.
        **code: `torso=`, if the run was trained with a torso of your own.

    Returns:
        A policy, with `act` and, if it learned values, `q_values`.
    """
    if checkpoint not in (None, "last", "best"):
        raise UserError(f'checkpoint must be "last" or "best", not {checkpoint!r}.')
    run = find_run(run)
    folder = RunFolder.existing(run)
    found = folder.checkpoints.load(checkpoint, _warn) if checkpoint else folder.checkpoints.load_default(_warn)
    if found:
        for name in provenance.changed_code(folder, code, found.metadata["step"]):
            _warn(f"This {name} is not the code that {run} was trained with, so the policy may act differently.")
        return TrainedPolicy(folder, found, code).playing(env, env_kwargs, wrapper)
    if checkpoint == "best" and folder.checkpoints.paths("last"):
        raise UserError(f"{run} has no best checkpoint, as it has not been evaluated. Use --checkpoint last.")
    raise UserError(f"{run} has no checkpoint yet. Wait for one, or go on training with --resume {run}")


def policy_from(checkpoint: Checkpoint, code: UserCode, device: str = "cpu") -> Policy:
    config = dataclasses.replace(config_from_dict(checkpoint.metadata["config"]), device=device)  # type: ignore[arg-type]
    with checkpoint.being_read():
        spaces = stored_spaces(checkpoint.metadata)
        policy = algorithm(config.algo).load_policy(config, spaces, checkpoint.policy, code)
    if "mask_use" in checkpoint.metadata:
        policy.act_as_trained(checkpoint.metadata["mask_use"], checkpoint.metadata["draws"])
    return policy


def stored_task(
    folder: RunFolder, config: RunConfig, metadata: dict[str, Any], env: Environment | None, named: Collection[str] = ()
) -> Task:
    """Rebuilds the task that a checkpoint was trained on or, with the same settings, the task for another `env`.

    `named` lists the settings in `config` that the user has given in this call.
    """
    if env is None and not config.env:
        if "spaces" not in metadata:
            return open_data(None, config)(config, None)
        return task_without_environment(config, stored_spaces(metadata))
    if env is None:
        environments.require_named_by_user(config.env)
        env = _own_model_file(folder, metadata) if tabular.is_model_file(config.env) else config.env
    else:
        if "wrapper" not in named:
            environments.require_wrapper_functions(config.env, env)
        kwargs = (
            config.env_kwargs if "env_kwargs" in named else environments.kwargs_for(env, config.env, config.env_kwargs)
        )
        config = dataclasses.replace(config, env=environments.env_name(env), env_kwargs=kwargs)
    if "wrapper" not in named:
        environments.require_wrappers_named(config.wrapper, env)
    trained_on = stored_spaces(metadata) if "spaces" in metadata else None
    task = environments.make_task(env, config, trained_on)
    if trained_on and not task.spaces.fits(trained_on):
        cure = "Name one like it" + ("" if config.data is None else ", or train again with it as --env")
        raise UserError(f"{_difference(task, 'this run', trained_on)} {cure}.")
    task.mask_history.use = metadata.get("mask_use", "none")
    if trained_on:
        require_same_names(trained_on, task)
        task = _with_columns_of(trained_on, task)
    if "statistics" in metadata:
        if not task.statistics:
            raise UserError(f"This run had a wrapper that keeps statistics, and {task.name} has not. Wrap it alike.")
        task.statistics.restore(metadata["statistics"])
    return task


def _with_columns_of(stored: Spaces, task: Task) -> Task:
    """Returns the task with the column names and action labels of a policy that was learned from a table."""
    for column in stored.observation.columns if stored.observation.kind == "vector" else ():
        if column.dtype == "string":
            _warn(f"{task.name} must give the {column.name} as its place, from 0, in: {', '.join(column.categories)}.")
    spaces = task.spaces.with_observation(columns=stored.observation.columns).with_action(labels=stored.action.labels)
    return dataclasses.replace(task, spaces=spaces)


def starting_point(config: RunConfig, task: Task) -> tuple[Checkpoint, Task]:
    """Loads the checkpoint that --init-from names, checks that it fits the task, and returns both."""
    checkpoint = RunFolder.existing(find_run(config.init_from)).checkpoints.load_default(_warn)
    if checkpoint is None:
        raise UserError(f"{config.init_from} has no checkpoint to start from yet.")
    with checkpoint.being_read():
        before = stored_spaces(checkpoint.metadata)
        if not task.spaces.fits(before):
            raise UserError(f"{_difference(task, config.init_from, before)} Drop --init-from.")
        if [part.path for part in before.observation.parts] != [part.path for part in task.spaces.observation.parts]:
            order = ", ".join(part.name for part in before.observation.parts)
            raise UserError(f"List the observation's parts in their earlier order: {order}.")
        require_same_names(before, task)
        if task.statistics and "statistics" in checkpoint.metadata:
            task.statistics.restore(checkpoint.metadata["statistics"])
    return checkpoint, _with_columns_of(before, task)


def _difference(task: Task, run: str, spaces: Spaces) -> str:
    return f"{task.name} has other observations or actions than {run} had: {task.spaces.outline}, not {spaces.outline}."


def model_note(content: bytes) -> dict[str, str]:
    """Returns the hash of the run's model.csv, which each checkpoint stores to detect a changed file."""
    return {"model_sha256": hashlib.sha256(content).hexdigest()}


def _own_model_file(folder: RunFolder, metadata: dict[str, Any]) -> Path:
    file = folder.model_file
    if not file.is_file() or (metadata and not model_note(file.read_bytes()).items() <= metadata.items()):
        raise UserError(f"{file} is missing or altered. Copy the run's original CSV file there.")
    return file


def _warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)

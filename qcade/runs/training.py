"""Implements `qcade.train`, which starts or resumes a run and saves it however it ends."""

import contextlib
import dataclasses
import functools
import os
import time
import warnings
from pathlib import Path
from typing import Any

import tomli_w

import tabular
from qcade.algorithms import algorithm
from qcade.runs import provenance, resuming
from qcade.runs.baseline import checked_baseline
from qcade.runs.configuration import plan_run
from qcade.runs.ending import run_to_the_end
from qcade.runs.environments import Environment, with_wrapper_functions
from qcade.runs.fingerprints import fingerprint
from qcade.runs.loading import model_note, policy_from, starting_point, stored_task
from qcade.runs.logged_data import take_frame, with_stored_data
from qcade.runs.rules import Rule
from qcade.runs.run import Run
from qcade.runs.warm_start import starting_arrays
from qcade.video.clips import evaluation_clip
from qcade_core.best import Best
from qcade_core.callbacks import Callback
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.evaluation import EvaluationEnvs
from qcade_core.learner import Learner, NetworkLearner, UserCode, WarmStartable
from qcade_core.progress import Display, in_notebook
from qcade_core.redaction import redact_settings
from qcade_core.session import Baseline, Session
from qcade_core.storage.checkpoints import Damaged
from qcade_core.storage.files import writing_in
from qcade_core.storage.run_folder import RunFolder
from qcade_core.storage.run_writer import RunWriter
from qcade_core.task import Task
from qcade_core.train_state import TrainState, limits_reached


def train(
    env: Environment | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    resume: str | Path | None = None,
    callback: Callback | None = None,
    baseline: str | Rule | None = None,
    quiet: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Trains an agent, and saves it in a run folder. Ctrl-C or an error saves the run before it is raised.

    Args:
        env: The name of an Atari game, a Gymnasium id or a model; or your own environment, as a class, a function,
            an object or a `tabular.MDP`. Leave it out with `resume=` or `data=`.
        out: The folder for the run. The default is runs/ENV-N.
        config: A TOML file of settings.
        resume: A run to continue. Add `steps=` to extend a finished one.
        callback: A function that is called with an event at each logged point. Returning False stops the run.
        baseline: A rule of your own to compare the policy with: a function of (observation, info), or "FILE.py:RULE".
        quiet: If true, nothing is printed.
        started: The `time.monotonic()` from which `minutes` counts. The default is now.
        **settings: Any flag of `qcade train --help`, such as `steps=50_000` or `n_step=3`. `loss_fn`, `target_fn`,
            `sample_fn`, `bonus_fn` and `torso` take your own code, as docs/extending.md describes.

    Returns:
        The finished run, with `path`, `score`, `summary` and `metrics`. Pass it to `qcade.load` to get the policy.
    """
    if callback is not None and not callable(callback):
        raise UserError(f"callback must be a function of one event, not a {type(callback).__name__}.")
    env, settings["wrapper"] = with_wrapper_functions(env, settings.get("wrapper"))
    settings = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in settings.items()
        if value is not None
    }
    code = {name: value for name, value in settings.items() if callable(value)}
    settings |= dict.fromkeys(code, "custom")
    launcher = _Launcher(code, callback, baseline, Display(quiet=quiet), started or time.monotonic())
    with launcher.cleanup:
        if resume is None:
            return launcher.start(env, settings, config, out)
        if config or (out and Path(out).resolve() != Path(resume).resolve()):
            raise UserError("--resume goes on in the run's own folder, with its own settings. Drop --out and --config.")
        return launcher.resume(RunFolder.existing(resume), env, settings)


@dataclasses.dataclass
class _Launcher:
    """Prepares the folder, the learner and the session of a new or resumed run, and runs the session."""

    code: UserCode
    callback: Callback | None
    baseline: str | Rule | None
    display: Display
    started: float
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)  # for `Provenance.inputs`

    def start(
        self,
        env: Environment | None,
        flags: dict[str, Any],
        config_file: str | Path | None,
        out: str | Path | None,
    ) -> Run:
        rerun = out is not None and in_notebook() and RunFolder(out).holds_run()  # a cell that is run again
        if out is not None and not rerun:
            RunFolder(out).require_unused()
        plan = plan_run(env, flags, config_file)
        made_by = self._provenance(plan.task, env)
        baseline = checked_baseline(self.baseline, plan.config, plan.task)
        task, learner = self._fresh_learner(plan.config, plan.task)  # the last check; nothing is written before it
        if out is None:
            folder = RunFolder.numbered(plan.task.name)
        elif rerun:
            folder = RunFolder.beside(out)
            warnings.warn(f"{out} keeps its earlier run. This one is in {folder.path}.", stacklevel=3)
        else:
            folder = RunFolder(out)
        self.cleanup.enter_context(folder.locked())
        folder.require_unused()  # another process may have come between
        if plan.model_file:
            folder.keep_model(plan.model_file.read_bytes())
        folder.write_config(plan.config.to_dict())  # from here on, the folder holds a run
        with writing_in(folder.path):
            provenance.record(folder, dataclasses.replace(made_by, inputs=self.inputs), 0, self.display.log)
        return self._run(plan.config, task, learner, folder, TrainState(), Best(plan.config.best_margin), baseline)

    def resume(self, folder: RunFolder, env: Environment | None, flags: dict[str, Any]) -> Run:
        log = self.display.log
        flags, frame = take_frame(flags)
        self.cleanup.enter_context(folder.locked())
        checkpoint = folder.checkpoints.load("last", log, training=True)
        config = resuming.resumed_config(folder, checkpoint, flags, log)
        env = resuming.require_same_env(config, env)
        resuming.require_checkpoints(folder, checkpoint)
        state = resuming.stored_train_state(checkpoint) if checkpoint else TrainState()
        step = checkpoint.metadata["step"] if checkpoint else 0
        if "stop_if_level_after" in flags:  # the next evaluation decides anew
            state.is_level = False
        if checkpoint and limits_reached(config, step, state):
            summary = resuming.stored_summary(folder)
            if summary.get("finished") and summary.get("steps") == step:
                log(f"{folder.path} finished at step {step:,}. To extend it, add --steps with a higher total.")
                return Run(folder.path, summary)
        task = stored_task(folder, config, checkpoint.metadata if checkpoint else {}, env, flags.keys() & {"wrapper"})
        if config.data:
            task = with_stored_data(task, config, checkpoint.metadata.get("data_sha256") if checkpoint else None, frame)
        made_by = self._provenance(task, env)
        baseline = checked_baseline(self.baseline, config, task)
        best = self._stored_best(folder, config)
        task, learner = (task, self._learner(config, task)) if checkpoint else self._fresh_learner(config, task)
        if checkpoint:
            with checkpoint.being_read():
                exact = learner.restore(checkpoint.policy, checkpoint.training["learner"])
            if isinstance(learner, NetworkLearner) and learner.trainer.has_lent_agent and not self.callback:
                raise UserError(
                    "This run's callback used event.agent, so training would differ without it. In Python, pass "
                    "callback= again, or callback=lambda event: None to go on without it."
                )
            anew = "the environment cannot be restored, so new episodes start"
            log(f"Resuming at step {step:,}; {'episodes go on where they were' if exact else anew}.")
            resuming.keep_abandoned_curves(folder, checkpoint, log)
        else:
            log("Resuming from the start: the run was cut before its first checkpoint.")
        with writing_in(folder.path):
            provenance.record(folder, dataclasses.replace(made_by, inputs=self.inputs), step, log)
        scored_in = [stage.environment for stage in provenance.read(folder) if stage.step < state.evaluated_step]
        if scored_in and scored_in[-1] != made_by.environment:
            state.evaluated_score = None
        return self._run(config, task, learner, folder, state, best, baseline)

    def _provenance(self, task: Task, env: Environment | None) -> provenance.Provenance:
        """Describes the versions and the user's code. A callback counts, since it can change the agent."""
        return provenance.describe(task, env, {**self.code, **({"callback": self.callback} if self.callback else {})})

    def _stored_best(self, folder: RunFolder, config: RunConfig) -> Best:
        try:
            checkpoint = folder.checkpoints.load("best", self.display.log)
        except Damaged as error:
            self.display.log(f"{error} Until then, the next evaluation picks a new best.")
            checkpoint = None
        if not checkpoint:
            return Best(config.best_margin)
        with checkpoint.being_read():
            return Best(config.best_margin, checkpoint.metadata["top"])

    def _learner(self, config: RunConfig, task: Task) -> Learner:
        if task.load_data:
            self.inputs["data"] = task.dataset.digest
        learner = algorithm(config.algo).make_learner(config, task, self.code, self.display.log)
        return self.cleanup.enter_context(contextlib.closing(learner))

    def _fresh_learner(self, config: RunConfig, task: Task) -> tuple[Task, Learner]:
        if not config.init_from:
            return task, self._learner(config, task)
        checkpoint, task = starting_point(config, task)
        learner = self._learner(config, task)
        if not isinstance(learner, WarmStartable):
            raise UserError(f"--algo {config.algo} cannot start from another run's policy. Drop --init-from.")
        with checkpoint.being_read():
            learner.start_from(starting_arrays(checkpoint, config.algo))
        self.inputs["init_from"] = fingerprint(checkpoint.policy)
        return task, learner

    def _run(
        self,
        config: RunConfig,
        task: Task,
        learner: Learner,
        folder: RunFolder,
        state: TrainState,
        best: Best,
        baseline: Baseline | None,
    ) -> Run:
        writer = RunWriter(folder, state.logged_step, config.cores, self.display.log)
        self.cleanup.callback(writer.close)
        session = Session(
            config,
            task,
            learner,
            self.cleanup.enter_context(contextlib.closing(EvaluationEnvs(task, config.cores))),
            state,
            best,
            folder,
            writer,
            self.display,
            load_policy=functools.partial(policy_from, code=self.code, device=config.device),
            record_clip=functools.partial(evaluation_clip, task=task, config=config),
            callback=self.callback,
            started=self.started,
            notes=model_note(folder.model_file.read_bytes()) if tabular.is_model_file(config.env) else {},
            earlier_score=resuming.earlier_score(resuming.stored_summary(folder)),
            baseline=baseline,
        )
        if folder.summary_file.exists():  # before the new limits are written, which the run has not reached
            session.summarise(finished=False, **session.earlier_score)
        folder.write_config(settings := config.to_dict())
        if state.logged_step < 0:
            writer.text(0, "settings", tomli_w.dumps(redact_settings(settings)))
        summary = run_to_the_end(session, self.cleanup.close)
        return Run(folder.path, summary)

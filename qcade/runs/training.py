"""`qcade.train`: starts or resumes a run."""

import contextlib
import dataclasses
import functools
import time
from pathlib import Path
from typing import Any

from qcade.algorithms import algorithm
from qcade.runs import announcements, resuming
from qcade.runs.configuration import plan_run
from qcade.runs.environments import Environment, is_csv
from qcade.runs.loading import model_note, policy_from, stored_task
from qcade.video.clips import evaluation_clip
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.interrupts import Interrupted
from qcade_core.learner import Learner, UserCode
from qcade_core.progress import Display
from qcade_core.session import Session, TrainState, limits_reached
from qcade_core.storage.run_folder import RunFolder
from qcade_core.task import Task


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run. It serves as a path: `qcade.load(run)`."""

    path: Path
    summary: dict[str, Any]

    @property
    def score(self) -> float | None:
        return self.summary["score"]

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    env: Environment | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    resume: str | Path | None = None,
    quiet: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Run:
    """Train on `env`, a name or a function that makes an environment. Every flag is a keyword: `n_step=3`.

    `config` is a TOML file, and `resume` a run to go on with. `torso`, `target` and `loss` take a name, or a
    function of your own. `started` is the `time.monotonic()` that minutes count from.
    Ctrl-C saves, then raises KeyboardInterrupt.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    code = {name: value for name, value in settings.items() if callable(value)}
    settings |= dict.fromkeys(code, "custom")
    trainer = _Trainer(code, Display(quiet=quiet), started or time.monotonic())
    with trainer.cleanup:
        if resume is None:
            return trainer.start(env, settings, config, out)
        if config or (out and Path(out).resolve() != Path(resume).resolve()):
            raise UserError("--resume goes on in the run's own folder, with its own settings. Drop --out and --config.")
        return trainer.resume(RunFolder.existing(resume), env, settings)


@dataclasses.dataclass
class _Trainer:
    code: UserCode
    display: Display
    started: float
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)

    def start(
        self,
        env: Environment | None,
        flags: dict[str, Any],
        config_file: str | Path | None,
        out: str | Path | None,
    ) -> Run:
        if out is not None:
            RunFolder(out).require_unused()
        plan = plan_run(env, flags, config_file)
        learner = self._learner(plan.config, plan.task)  # the last check; nothing is written before it
        folder = RunFolder.numbered(plan.task.name) if out is None else RunFolder(out)
        self.cleanup.enter_context(folder.locked())
        folder.require_unused()  # another process may have come between
        if plan.model_file:
            folder.keep_model(plan.model_file.read_bytes())
        return self._run(plan.config, plan.task, learner, folder, TrainState())

    def resume(self, folder: RunFolder, env: Environment | None, flags: dict[str, Any]) -> Run:
        log = self.display.log
        self.cleanup.enter_context(folder.locked())
        checkpoint = folder.checkpoints.load("last", log, training=True)
        config = resuming.resumed_config(folder, checkpoint, flags, log)
        env = resuming.require_same_env(config, env)
        state = resuming.stored_train_state(checkpoint) if checkpoint else TrainState()
        step = checkpoint.metadata["step"] if checkpoint else 0
        if checkpoint and limits_reached(config, step, state):
            summary = folder.read_summary()
            if summary.get("finished") and summary.get("steps") == step:
                log(f"{folder.path} finished at step {step:,}. To extend it, add --steps with a higher total.")
                return Run(folder.path, summary)
        task = stored_task(folder, config, checkpoint.metadata if checkpoint else {}, env)
        learner = self._learner(config, task)
        if checkpoint:
            with checkpoint.being_read():
                exact = learner.restore(checkpoint.policy, checkpoint.training["learner"])
            episodes = (
                "episodes go on where they were"
                if exact
                else "the environment cannot be restored, so new episodes start"
            )
            log(f"Resuming at step {step:,}; {episodes}.")
        else:
            log("Resuming from the start: the run was cut before its first checkpoint.")
        resuming.drop_damaged(folder, checkpoint, log)
        return self._run(config, task, learner, folder, state)

    def _learner(self, config: RunConfig, task: Task) -> Learner:
        learner = algorithm(config.algo).make_learner(config, task, self.code, self.display.log)
        return self.cleanup.enter_context(contextlib.closing(learner))

    def _run(self, config: RunConfig, task: Task, learner: Learner, folder: RunFolder, state: TrainState) -> Run:
        session = Session(
            config,
            task,
            learner,
            folder,
            self.display,
            load_policy=functools.partial(policy_from, code=self.code, device=config.device),
            record_clip=functools.partial(evaluation_clip, task=task, config=config),
            started=self.started,
            state=state,
            notes=model_note(folder.model_file.read_bytes()) if is_csv(config.env) else {},
        )
        try:
            summary = session.run(announcements.opening)
        except Interrupted:
            command = announcements.resume_command(config, str(folder.path))
            self.display.log(f"Saved at step {learner.steps:,}. To go on:\n  {command}")
            raise
        announcements.closing(session, summary)
        return Run(folder.path, summary)

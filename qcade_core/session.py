"""Runs any learner to its budget: logging, evaluation, checkpoints, and stopping without loss."""

import contextlib
import dataclasses
import errno
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tomli_w

from qcade_core.config import RunConfig
from qcade_core.errors import RunError
from qcade_core.evaluation import Evaluation, evaluate
from qcade_core.interrupts import Interrupted, Interrupts
from qcade_core.learner import Learner, State
from qcade_core.policy import Policy
from qcade_core.progress import Display
from qcade_core.schedules import next_multiple
from qcade_core.seeds import derive_seed
from qcade_core.storage.checkpoints import Checkpoint, Kind
from qcade_core.storage.logger import Logger
from qcade_core.storage.run_folder import RunFolder
from qcade_core.task import Task

RECENT_EPISODES = 100  # as in Stable-Baselines3, so that the curves overlay
SECONDS_BETWEEN_CLIPS = 600


@dataclasses.dataclass
class TrainState:
    """The session's own part of a checkpoint."""

    seconds: float = 0.0
    episodes: int = 0
    logged_step: int = -1
    evaluated_step: int = 0
    evaluated_score: float | None = None
    learning_steps: int = 0  # after the warm-up,
    learning_seconds: float = 0.0  # and without evaluation
    recent_scores: list[float] = dataclasses.field(default_factory=list)
    recent_lengths: list[int] = dataclasses.field(default_factory=list)


def limits_reached(config: RunConfig, steps: int, state: TrainState) -> list[str]:
    used = {"steps": steps, "minutes": state.seconds / 60, "stop_at_score": state.evaluated_score}
    limits = {name: getattr(config, name) for name in used}
    return [name for name, value in used.items() if None not in (value, limits[name]) and value >= limits[name]]


@dataclasses.dataclass
class Session:
    config: RunConfig
    task: Task
    learner: Learner
    folder: RunFolder
    display: Display
    load_policy: Callable[[Checkpoint], Policy]
    record_clip: Callable[[Policy], bytes | None]
    started: float  # time.monotonic() when the command began
    state: TrainState = dataclasses.field(default_factory=TrainState)
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # kept in every checkpoint

    def __post_init__(self) -> None:
        self.started -= self.state.seconds
        self._saved_at = self._clip_at = time.monotonic()
        self._speed_from = (0, 0.0)
        self._timed = (0, 0.0)  # steps and seconds in `advance`, in this process
        self._interrupts = Interrupts()
        self._top: dict[str, float] | None = None

    def run(self, announce: Callable[["Session"], None]) -> dict[str, Any]:
        """Returns the summary. After a signal, saves and raises Interrupted."""
        try:
            with self._interrupts:
                self.folder.write_config(self.config.to_dict())
                announce(self)
                best = self.folder.checkpoints.load("best", self.display.log)
                self._top = best.metadata["top"] if best else None
                self.folder.summary_file.unlink(missing_ok=True)
                with contextlib.closing(Logger(self.folder, self.state.logged_step)) as self._logger:
                    return self._train_and_score()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO):
                raise
            raise RunError(
                f"Cannot write in {self.folder.path}: {error.strerror}. "
                "The last checkpoint is intact: free some disk space, then go on with --resume."
            ) from error

    def _train_and_score(self) -> dict[str, Any]:
        if self.state.logged_step < 0:
            self._logger.add_text(0, "settings", tomli_w.dumps(self.config.to_dict()))
        try:
            with self.display:
                self._train()
            self._save_last()
            return self._summarise(finished=True, **self._final_score())
        except Interrupted:
            self._save_last()
            self._summarise(finished=False)
            raise

    def _train(self) -> None:
        config, state, learner = self.config, self.state, self.learner
        while True:
            state.seconds = time.monotonic() - self.started
            done = bool(limits_reached(config, learner.steps, state))
            log_at = next_multiple(max(state.logged_step, 0), config.log_every)
            evaluate_at = next_multiple(state.evaluated_step, config.eval_every)
            if not config.eval_episodes:
                evaluate_at = log_at
            should_evaluate = learner.steps >= evaluate_at or (done and learner.steps > state.evaluated_step)
            if done or learner.steps >= min(log_at, evaluate_at):
                self._record(should_evaluate and config.eval_episodes > 0)
                if limits_reached(config, learner.steps, state):
                    return
                continue
            self._interrupts.check()
            self._advance(min(log_at, evaluate_at, config.steps or log_at))
            if time.monotonic() - self._saved_at >= 60 * config.checkpoint_minutes:
                self._save_last()

    def _advance(self, until: int) -> None:
        state, learner = self.state, self.learner
        first_step, began = learner.steps, time.monotonic()
        if first_step < learner.warmup_steps:
            until = min(until, learner.warmup_steps)
        episodes = learner.advance(until)
        steps, seconds = learner.steps - first_step, time.monotonic() - began
        self._timed = (self._timed[0] + steps, self._timed[1] + seconds)
        if first_step >= learner.warmup_steps:
            state.learning_steps += steps
            state.learning_seconds += seconds
        state.episodes += len(episodes.scores)
        newest = slice(-RECENT_EPISODES, None)
        state.recent_scores = (state.recent_scores + episodes.scores[newest].tolist())[newest]
        state.recent_lengths = (state.recent_lengths + episodes.lengths[newest].tolist())[newest]
        self._show_progress(self._speed() or steps / max(seconds, 1e-9))

    def _show_progress(self, speed: float) -> None:
        config, steps, seconds = self.config, self.learner.steps, self.state.seconds
        share, left = 0.0, math.inf
        if config.steps:
            share, left = steps / config.steps, (config.steps - steps) / max(speed, 1e-9)
        if config.minutes:
            share, left = max(share, seconds / 60 / config.minutes), min(left, 60 * config.minutes - seconds)
        self.display.progress(min(share, 1), steps, _mean(self.state.recent_scores[-20:]), speed, max(left, 0))

    def _record(self, should_evaluate: bool) -> None:
        """Log one point. Evaluation comes first: a signal during it leaves the point due."""
        state, step = self.state, self.learner.steps
        scalars = self._evaluate_and_keep_best() if should_evaluate else {}
        if step > state.logged_step:
            scalars |= self.learner.metrics()
            if state.recent_scores:
                scalars["rollout/ep_rew_mean"] = float(np.mean(state.recent_scores))
                scalars["rollout/ep_len_mean"] = float(np.mean(state.recent_lengths))
            steps, seconds = (now - then for now, then in zip(self._timed, self._speed_from, strict=True))
            if seconds > 0:
                scalars["time/fps"] = steps / seconds
            self._speed_from = self._timed
            self._logger.add(step, state.seconds, scalars)
            if should_evaluate:
                self._log_clip()
            state.logged_step = step
        if should_evaluate and not limits_reached(self.config, step, state):
            self._save_last()

    def _log_clip(self) -> None:
        done = limits_reached(self.config, self.learner.steps, self.state)
        if done or time.monotonic() - self._clip_at >= SECONDS_BETWEEN_CLIPS:
            self._clip_at = time.monotonic()
            if gif := self.record_clip(self.learner.policy()):
                self._logger.add_gif(self.learner.steps, "eval/clip", gif)

    def _evaluate_and_keep_best(self) -> dict[str, float]:
        config, step = self.config, self.learner.steps
        episodes = min(config.periodic_episodes, config.eval_episodes)
        result = self._evaluate(self.learner.policy(), episodes, derive_seed(config.seed, "periodic", step))
        self.state.evaluated_step, self.state.evaluated_score = step, result.mean
        latest = {"score": result.mean, "error": result.std / math.sqrt(episodes)}
        top = self._top = latest if self._top is None or result.mean >= self._top["score"] else self._top
        if result.mean >= top["score"] - config.best_margin * math.hypot(top["error"], latest["error"]):
            self._save("best", {}, score=result.mean, top=top)
        self.display.log(f"step {step:,}: evaluation {result.mean:,.6g} over {episodes} episodes")
        return {"eval/mean_reward": result.mean, "eval/mean_ep_length": float(np.mean(result.lengths))}

    def _final_score(self) -> dict[str, Any]:
        """From fresh episodes: those that chose `best` would flatter it."""
        if not self.config.eval_episodes:
            return {}
        store, log = self.folder.checkpoints, self.display.log
        checkpoint = store.load("best", log) or store.load("last", log)
        assert checkpoint is not None
        seed = derive_seed(self.config.seed, "final")
        result = self._evaluate(self.load_policy(checkpoint), self.config.eval_episodes, seed)
        metadata = {"checkpoint": checkpoint.kind, "step": checkpoint.metadata["step"], "seed": seed}
        details = {"epsilon": self.config.eval_epsilon, "std": result.std, **dataclasses.asdict(result)}
        return {"score": result.mean, "evaluation": metadata | details}

    def _evaluate(self, policy: Policy, episodes: int, seed: int) -> Evaluation:
        epsilon, cores = self.config.eval_epsilon, self.config.cores
        return evaluate(policy, self.task, episodes, seed, epsilon, self._interrupts.check, cores)

    def _save_last(self) -> None:
        self._logger.sync()
        self.state.seconds = time.monotonic() - self.started
        self._save("last", {"learner": self.learner.state()}, tally=dataclasses.asdict(self.state))
        self._saved_at = time.monotonic()

    def _save(self, kind: Kind, training: State, **more: Any) -> None:
        policy, step = self.learner.policy().arrays(), self.learner.steps
        if any(np.isnan(array).any() for array in policy.values()):
            raise RunError(f"The values became NaN by step {step:,}. Train again with a lower --lr.")
        metadata = {
            "step": step,
            "config": self.config.to_dict(),
            "spaces": dataclasses.asdict(self.task.spaces),
        }
        self.folder.checkpoints.save(kind, metadata | self.notes | more, policy, training)

    def _speed(self) -> float | None:
        return self.state.learning_steps / self.state.learning_seconds if self.state.learning_seconds else None

    def _summarise(self, **outcome: Any) -> dict[str, Any]:
        steps = self.learner.steps
        summary = {
            "env": self.task.name,
            "protocol": self.task.protocol,
            "steps": steps,
            **({"frames": self.task.frame_skip * steps} if self.task.frame_skip > 1 else {}),
            "updates": self.learner.updates,
            "episodes": self.state.episodes,
            "seconds": self.state.seconds,
            "steps_per_second": self._speed(),
            "training_score": _mean(self.state.recent_scores),
            "score": None,
            **outcome,
        }
        self.folder.write_summary(summary)
        return summary


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None

"""Runs any learner until a limit is reached, and evaluates, logs and saves it along the way."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from qcade_core import callbacks
from qcade_core.best import Best, is_clearly_better
from qcade_core.config import RunConfig
from qcade_core.errors import RunError
from qcade_core.evaluation import Evaluation, EvaluationEnvs, evaluate
from qcade_core.learner import DataLearner, Learner, State
from qcade_core.matches import match
from qcade_core.policy import Policy
from qcade_core.progress import Display, number
from qcade_core.schedules import next_multiple
from qcade_core.seeds import derive_seed
from qcade_core.storage.checkpoints import Checkpoint, Damaged, Kind
from qcade_core.storage.run_folder import RunFolder
from qcade_core.storage.run_writer import RunWriter
from qcade_core.task import Task
from qcade_core.train_state import TrainState, limits_reached
from qcade_core.verdict.causes import likely_causes
from qcade_core.verdict.judging import AGAINST_BEST, Evidence, judge
from qcade_core.verdict.random_play import EPISODES_AT_A_TIME, RandomPlay
from qcade_core.verdict.stopping import may_stop, should_stop

SECONDS_BETWEEN_CLIPS = 600
FEWEST_FINAL_EPISODES = 2  # --eval-share leaves enough for a verdict
LATEST_EPISODES = 20  # of training, which stand for the current policy

Baseline = Callable[[range], Evaluation]
"""Plays the user's own rule on these seeds."""


@dataclasses.dataclass
class Session:
    """Runs one stretch of training, from a start or a resume until the run stops."""

    config: RunConfig
    task: Task
    learner: Learner
    evaluation_envs: EvaluationEnvs
    state: TrainState
    best: Best
    folder: RunFolder
    writer: RunWriter
    display: Display
    load_policy: Callable[[Checkpoint], Policy]
    record_clip: Callable[[Policy], bytes | None]
    callback: callbacks.Callback | None
    started: float  # time.monotonic() when the command began
    notes: dict[str, Any]  # kept in every checkpoint
    earlier_score: dict[str, Any]  # what the summary said of the score before this session
    baseline: Baseline | None = None

    def __post_init__(self) -> None:
        self.started -= self.state.seconds
        self._saved_at = self._clip_at = time.monotonic()
        self._unlogged_steps, self._unlogged_seconds = 0, 0.0  # in `advance`, since the last logged point
        self._learned_steps, self._learned_seconds = 0, 0.0  # since the resume, which may be on another machine
        self._stopped = False  # by the callback
        self._data_learner = self.learner if isinstance(self.learner, DataLearner) else None
        self._final_seed = derive_seed(self.config.seed, "final")
        self._random_play = RandomPlay(
            self.task, self.evaluation_envs, self._final_seed, self.config, self._waiting("scoring random play")
        )

    def run(self, check_interrupts: Callable[[], None]) -> dict[str, Any]:
        """Trains, saves and scores the policy, and returns the summary. If this raises, call `save_unfinished`.

        `check_interrupts` is called wherever it is safe to stop, and raises to stop the run.
        """
        self._check_interrupts = check_interrupts
        with self.display:
            self._train()
        self._save_last()
        early = not limits_reached(self.config, self.learner.steps, self.state)
        outcome = self._findings() | self._final_score()
        return self.summarise(finished=True, stopped_by_callback=self._stopped and early, **outcome)

    def save_unfinished(self) -> None:
        self._save_last()
        self.summarise(finished=False, **self.earlier_score)

    def summarise(self, **outcome: Any) -> dict[str, Any]:
        steps, frame_skip = self.learner.steps, self.task.atari.frame_skip if self.task.atari else 1
        summary = {
            "env": self.task.name,
            "protocol": self.task.protocol,
            "steps": steps,
            **({"frames": frame_skip * steps} if frame_skip > 1 else {}),
            "updates": self.learner.updates,
            "episodes": self.state.episodes,
            "seconds": self.state.seconds,
            "steps_per_second": self.state.steps_per_second,
            "training_score": self.state.mean_score(),
            "score": None,
            **outcome,
        }
        self.writer.summary(summary)
        return summary

    def _train(self) -> None:
        config, state, learner = self.config, self.state, self.learner
        while True:
            state.seconds = time.monotonic() - self.started
            log_at = next_multiple(max(state.logged_step, 0), config.log_every)
            evaluate_at = config.evaluation_after(state.evaluated_step) if config.eval_episodes else math.inf
            if self._is_done() or learner.steps >= min(log_at, evaluate_at):
                self._log_point(evaluation_is_due=learner.steps >= evaluate_at)
                if self._is_done():
                    return
            else:
                self._check_interrupts()
                self._advance(int(min(log_at, evaluate_at, config.steps or math.inf)))
                if time.monotonic() - self._saved_at >= 60 * config.checkpoint_minutes:
                    self._save_last()

    @property
    def learner_is_finished(self) -> bool:
        return self._data_learner is not None and self._data_learner.is_finished

    def _is_done(self) -> bool:
        return (
            self._stopped
            or self.learner_is_finished
            or bool(limits_reached(self.config, self.learner.steps, self.state))
        )

    def _advance(self, until: int) -> None:
        state, learner = self.state, self.learner
        first_step, began = learner.steps, time.monotonic()
        warming_up = first_step < learner.warmup_steps
        state.add(learner.advance(min(until, learner.warmup_steps) if warming_up else until))
        steps, seconds = learner.steps - first_step, time.monotonic() - began
        self._unlogged_steps += steps
        self._unlogged_seconds += seconds
        if not warming_up:
            state.learning_steps += steps
            state.learning_seconds += seconds
            self._learned_steps += steps
            self._learned_seconds += seconds
        self._show_progress((self._learned_steps or steps) / max(self._learned_seconds or seconds, 1e-9))

    def _show_progress(self, speed: float) -> None:
        config, steps, seconds = self.config, self.learner.steps, self.state.seconds
        share, left = 0.0, math.inf
        if config.steps:
            share, left = steps / config.steps, (config.steps - steps) / max(speed, 1e-9)
        if config.minutes:
            share, left = max(share, seconds / 60 / config.minutes), min(left, 60 * config.minutes - seconds)
        score, may_end_sooner = self.state.mean_score(LATEST_EPISODES), bool(config.stop_if_level_after)
        self.display.progress(min(share, 1), steps, score, speed, max(left, 0), may_end_sooner)

    def _log_point(self, evaluation_is_due: bool) -> None:
        """Evaluates if that is due, calls the user's callback, and logs the metrics of the current step.

        Evaluation comes first, so that a run interrupted during it repeats the whole point on resume.
        """
        state, step = self.state, self.learner.steps
        scalars = self._evaluate_and_keep_best() if evaluation_is_due or self._is_done() else {}
        if step > state.logged_step:
            scalars |= self.learner.metrics() | state.metrics()
            if self._unlogged_seconds > 0:
                scalars["time/fps"] = self._unlogged_steps / self._unlogged_seconds
            self._unlogged_steps, self._unlogged_seconds = 0, 0.0
            try:
                if self.callback and not callbacks.call(self.callback, self._event(scalars), scalars):
                    self._stopped = True
                    scalars |= self._evaluate_and_keep_best()
            finally:
                self.writer.scalars(step, state.seconds, scalars)
                state.logged_step = step
            if "eval/mean_reward" in scalars:
                self._log_clip()
        if evaluation_is_due and not self._is_done():
            self._save_last()

    def _event(self, scalars: dict[str, float]) -> callbacks.Event:
        step, previous_step = self.learner.steps, max(self.state.logged_step, 0)
        return callbacks.Event(step, previous_step, self.config.log_every, dict(scalars), self.learner, self._policy)

    def _log_clip(self) -> None:
        if self._is_done() or time.monotonic() - self._clip_at >= SECONDS_BETWEEN_CLIPS:
            self._clip_at = time.monotonic()
            if gif := self.record_clip(self._policy()):
                self.writer.gif(self.learner.steps, "eval/clip", gif)

    def _evaluate_and_keep_best(self) -> dict[str, float]:
        """Evaluates the policy, saves it if it is the new best, and returns the scores to log. Runs once a step."""
        state, step = self.state, self.learner.steps
        if not self.config.eval_episodes or step <= state.evaluated_step:
            return {}
        result = self._evaluate_current_policy()
        scalars = {"eval/mean_reward": result.mean, "eval/mean_ep_length": float(np.mean(result.lengths))}
        scalars |= self._match_against_best()
        # An environment only watches a run on data, so the policy is the same as without one.
        may_be_best = not self._data_learner and scalars.get(AGAINST_BEST, 0) >= 0
        if may_be_best and self.best.is_replaced_by(result, self._evaluate_best):
            self._save("best", {}, score=result.mean, top=self.best.top)
            state.best_step = step
        state.is_level = self._is_level(result, scalars)
        state.evaluated_step, state.evaluated_score = step, result.mean
        self.display.log(f"step {step:,}: evaluation {number(result.mean, 6)} over {len(result.returns)} episodes")
        return scalars

    def _best_checkpoint(self) -> Checkpoint | None:
        try:
            return self.folder.checkpoints.load("best", self.display.log)
        except Damaged:  # the current policy then takes its place
            return None

    def _evaluate_best(self) -> Evaluation | None:
        """Plays the stored best policy on the episodes of this step's periodic evaluation."""
        checkpoint = self._best_checkpoint()
        if not checkpoint:
            return None
        with self._stored_policy(checkpoint) as policy:
            return self._evaluate_periodic(policy, self.learner.steps)

    @contextlib.contextmanager
    def _stored_policy(self, checkpoint: Checkpoint) -> Iterator[Policy]:
        """Loads a policy, and meanwhile sets the wrappers' running statistics to those that it was saved with."""
        statistics = self.task.statistics
        with statistics.as_they_were(checkpoint.metadata.get("statistics")) if statistics else contextlib.nullcontext():
            yield self.load_policy(checkpoint)

    def _match_against_best(self) -> dict[str, float]:
        """In a two-player game, plays the policy against the best of its earlier selves, and returns what to log."""
        best = self.task.against and self._best_checkpoint()
        if not (self.task.against and best):
            return {}
        seed, waiting = derive_seed(self.config.seed, "match", self.learner.steps), self._waiting("playing a match")
        with contextlib.closing(EvaluationEnvs(self.task.against(None, ""))) as envs:
            return {AGAINST_BEST: match(self._policy(), self.load_policy(best), envs, seed, waiting)}

    def _is_level(self, result: Evaluation, scalars: dict[str, float]) -> bool:
        """Returns whether this periodic evaluation should end the run, under --stop-if-level-after."""
        config, learner = self.config, self.learner
        if len(result.returns) == 1 or not may_stop(config, learner.steps):
            return False
        logged = [*self.writer.logged_rows(), {"step": learner.steps} | scalars]
        random = self._random_play.first(EPISODES_AT_A_TIME)
        return should_stop(self._evidence(logged, result, random))

    def _policy(self) -> Policy:
        policy = self.learner.policy()
        policy.act_as_trained(self.task.mask_history.use, self.state.draws)
        return policy

    def _evaluate_current_policy(self) -> Evaluation:
        """Evaluates the policy, and for a stochastic one decides whether sampling its actions scores more."""
        policy, step = self._policy(), self.learner.steps
        policy.draws = False
        result = self._evaluate_periodic(policy, step)
        training_score = self.state.mean_score(LATEST_EPISODES)  # earned by drawing the actions
        if policy.can_draw and training_score is not None and training_score > result.mean:
            policy.draws = True
            drawn = self._evaluate_periodic(policy, step)
            policy.draws = is_clearly_better(drawn, result)
            result = drawn if policy.draws else result
        self.state.draws = policy.draws
        return result

    def _findings(self) -> dict[str, Any]:
        if not self._data_learner:
            return {}
        findings = self._data_learner.conclude(self._check_interrupts)
        for name, content in findings.files.items():
            self.folder.write(self.folder.path / name, content)
        self.display.log(findings.text)
        self.state.seconds = time.monotonic() - self.started
        return {"data": self.task.dataset.summary() | findings.figures}

    def _final_score(self) -> dict[str, Any]:
        """Scores the final policy on fresh episodes. The episodes that chose `best` would overrate it."""
        if not self.config.eval_episodes:
            return {"earlier": self.earlier_score} if self.earlier_score else {}
        checkpoint = self.folder.checkpoints.load_default(self.display.log)
        if checkpoint is None:
            raise RunError(f"The checkpoints in {self.folder.path} were moved or deleted while the run was scored.")
        seed, asked = self._final_seed, self.config.eval_episodes
        episodes = max(self._affordable(asked, self.learner.steps), min(asked, FEWEST_FINAL_EPISODES))
        with self._stored_policy(checkpoint) as policy:
            result = self._evaluate(policy, episodes, seed)
            verdict = self._verdict(result, seed)
        source = {"checkpoint": checkpoint.kind, "step": checkpoint.metadata["step"], "seed": seed}
        details = {
            "epsilon": self.config.eval_epsilon,
            "episode_steps": self.config.eval_episode_steps,
            "draws": policy.draws,
            "std": result.std,
            **dataclasses.asdict(result),
        }
        score = {"protocol": result.protocol(self.task), "score": result.mean, "scored_at": self.learner.steps}
        return score | verdict | {"evaluation": source | details}

    def _verdict(self, result: Evaluation, seed: int) -> dict[str, Any]:
        """Compares the final episodes with random play and the user's rule, and returns the summary's entries."""
        learner, play = self.learner, self._random_play
        random = play.beside(result)
        scores = {"random_score": random.mean}
        compared = {"score_error": result, "random_error": random}
        if self.baseline:
            compared["baseline_error"] = baseline = self.baseline(range(seed, seed + len(result.returns)))
            scores["baseline_score"] = baseline.mean
        if len(result.returns) == 1:  # which says nothing of how far episodes differ
            return scores | {"verdict": None, "causes": []}
        logged, random = self.writer.logged_rows(), play.enough_to_test(random, learner.steps / 2)
        evidence = self._evidence(logged, result, random)
        verdict = judge(evidence)
        errors = {name: episodes.error for name, episodes in compared.items()}
        return (
            scores | errors | {"verdict": verdict, "causes": likely_causes(evidence, verdict, self.task.spaces, play)}
        )

    def _evidence(self, logged: list[dict[str, float]], result: Evaluation, random: Evaluation) -> Evidence:
        return Evidence(
            self.config,
            self.state,
            logged,
            self.learner.steps,
            self.learner.updates,
            result,
            random,
            has_settled=self.learner_is_finished or self.state.is_level,
            has_memory=self.learner.policy().has_memory,
            is_game=self.task.against is not None,
        )

    def _evaluate_periodic(self, policy: Policy, step: int) -> Evaluation:
        episodes = min(self.config.periodic_episodes, self.config.eval_episodes)
        episodes = self._affordable(episodes, min(step, self.config.eval_every))
        return self._evaluate(policy, episodes, derive_seed(self.config.seed, "periodic", step))

    def _affordable(self, episodes: int, steps_trained: int) -> int:
        """Lowers a number of evaluation episodes so that they take at most --eval-share of the steps trained."""
        if not self.config.eval_share:
            return episodes
        length = np.mean(self.state.recent_lengths[-LATEST_EPISODES:] or [self.task.step_limit])
        return min(episodes, math.ceil(self.config.eval_share * steps_trained / length))

    def _evaluate(self, policy: Policy, episodes: int, seed: int) -> Evaluation:
        epsilon, cores, most_steps = self.config.eval_epsilon, self.config.cores, self.config.eval_episode_steps
        waiting = self._waiting(f"evaluating {episodes} episodes")
        return evaluate(policy, self.task, episodes, seed, epsilon, waiting, cores, self.evaluation_envs, most_steps)

    def _waiting(self, activity: str) -> Callable[[], None]:
        """Returns a function to call at each step of an evaluation, which shows the activity and heeds Ctrl-C."""

        def at_each_step() -> None:
            self._check_interrupts()
            self.display.status(f"step {self.learner.steps:,}: {activity}")

        return at_each_step

    def _save_last(self) -> None:
        self.state.seconds = time.monotonic() - self.started
        self._save("last", {"learner": self.learner.state()}, tally=dataclasses.asdict(self.state))
        self._saved_at = time.monotonic()

    def _save(self, kind: Kind, training: State, **more: Any) -> None:
        policy, step = self.learner.policy().arrays(), self.learner.steps
        if not all((array < math.inf).all() for array in policy.values()):  # −inf marks an illegal action
            raise RunError(f"The values became NaN by step {step:,}. Train again with a lower --lr.")
        metadata = {"step": step, "config": self.config.to_dict(), "spaces": self.task.spaces.to_dict()}
        metadata |= {"mask_use": self.task.mask_history.use, "draws": self.state.draws}
        metadata["training_score"] = self.state.mean_score(LATEST_EPISODES)
        if self.task.load_data:
            metadata["data_sha256"] = self.task.dataset.digest
        if self.task.statistics:
            metadata["statistics"] = self.task.statistics.state()
        self.writer.checkpoint(kind, metadata | self.notes | more, policy, training)

"""Declares the settings that every run has, whatever its learner."""

import dataclasses
from typing import Any, Literal

from qcade_core.errors import UserError, did_you_mean
from qcade_core.schedules import Schedule, next_multiple
from qcade_core.settings import Settings, acts_on, given, setting
from qcade_core.task import Task

MOST_STEPS = 1e12
ROLES = ("action", "reward", "cost", "done", "truncated", "episode", "time", "state", "next_state")
FROM_DATA = given("--data", lambda config: bool(config.data))


def _has_several_axes(task: Task) -> bool:
    return not task.atari and any(len(part.shape) > 1 for part in task.spaces.observation.leaves)


@dataclasses.dataclass(frozen=True)
class TaskSettings(Settings):
    """The environment and the learner"""

    env: str = setting("", "an Atari game, a Gymnasium id, MODULE:NAME, FILE.py:NAME, a built-in model or its file")
    env_kwargs: dict[str, Any] = setting({}, "arguments for the environment, as NAME=VALUE")  # noqa: RUF009
    wrapper: tuple[str, ...] = setting((), 'MODULE:NAME or "MODULE:NAME(size=4)" to wrap it in; may be repeated')
    image_layout: Literal["auto", "channels-first", "channels-last", "flat"] = setting(
        "auto", "how to read observations of several axes; flat: as a vector",
        when=acts_on("your own observations of several axes", _has_several_axes),
    )  # fmt: skip
    env_processes: Literal["auto", "on", "off"] = setting(
        "auto", "step each copy in a process of its own; auto: where that is measured to pay", resumable=True
    )
    max_episode_steps: int | None = setting(
        None, "cut episodes off here (default: the environment's own limit)", 1, 1e8
    )
    frame_stack: int | None = setting(None, "frames in an observation (default: 4 on Atari, else 1)", 1, 16)
    data: str | None = setting(
        None, "learn from this log: a table, a recorded folder or .npz. --env then only evaluates", resumable=True
    )
    algo: str = setting(
        "dqn",
        "the learner (default: q-learning for small discrete spaces, else dqn; with --data, model-based or offline-q)",
    )
    preset: str = setting(
        "", "a named set of settings; see: qcade list presets (default: chosen by environment and device)"
    )
    init_from: str = setting("", "start from this run's policy, and from its settings in place of a preset's")
    label: str = setting("", "a name for the experiment: reports never pool runs whose labels differ", resumable=True)
    seed: int = setting(0, "the random seed", 0, 2**32 - 1)
    gamma: float = setting(0.99, "the discount factor γ", 0, 1, replaces="early_gamma")
    device: Literal["auto", "cpu", "cuda", "mps"] = setting(
        "auto", "where a network trains; auto is CUDA if it is usable, else the CPU", resumable=True
    )
    cores: int = setting(0, "most cores to use; 0: all that this process may", 0, 4096, resumable=True)


@dataclasses.dataclass(frozen=True)
class DataSettings(Settings):
    """How to read a log that is a table"""

    columns: dict[str, Any] = setting(  # noqa: RUF009
        {}, f"each role's column, as ROLE=NAME. The roles are {', '.join(ROLES)}", when=FROM_DATA
    )
    features: tuple[str, ...] = setting(
        (), "the columns that the policy sees (default: the rest, but for ids and dates)", when=FROM_DATA
    )
    reused_ids: bool = setting(
        False, "treat rows that follow an ending under the same episode id as a new episode", when=FROM_DATA
    )
    date_order: Literal["auto", "day-first", "month-first"] = setting(
        "auto", "how to read a time such as 01/02/2025; auto: refuse it where that matters", when=FROM_DATA
    )

    def check(self) -> None:
        super().check()
        for role, name in self.columns.items():
            if role not in ROLES:
                hint = did_you_mean(role, ROLES) or f" The roles are {', '.join(ROLES)}."
                raise UserError(f"--columns takes a role and then its column, and {role!r} is not a role.{hint}")
            if not isinstance(name, str):
                raise UserError(f"--columns needs the name of the {role} column as text, not {name!r}.")
            if list(self.columns.values()).count(name) > 1:
                raise UserError(f"--columns gives {name} two roles. Give each role a column of its own.")
        if self.columns.keys() >= {"reward", "cost"}:
            raise UserError("--columns names both a reward and a cost. Put their difference in one column.")


@dataclasses.dataclass(frozen=True)
class LimitSettings(Settings):
    """When to stop"""

    steps: int | None = setting(
        None,
        "stop after this many steps, summed over the environments",
        1,
        MOST_STEPS,
        resumable=True,
        replaces="stop_at_score stop_if_level_after",
    )
    minutes: float | None = setting(
        None,
        "stop after this many minutes; without --steps, there is then no limit on steps",
        1e-4,
        resumable=True,
        replaces="steps stop_at_score stop_if_level_after",
    )
    stop_at_score: float | None = setting(
        None, "stop once an evaluation reaches this score", resumable=True, replaces="stop_if_level_after"
    )
    stop_if_level_after: int | None = setting(
        None,
        "from this step on, stop once the score has stopped rising",
        1,
        MOST_STEPS,
        resumable=True,
        when=given("--eval-episodes above 1", lambda config: config.eval_episodes > 1),
    )


@dataclasses.dataclass(frozen=True)
class EvaluationSettings(Settings):
    """Evaluation, logs and checkpoints"""

    eval_episodes: int = setting(
        30,
        "episodes in the final evaluation; 0: no evaluation",
        0,
        1e6,
        resumable=True,
        replaces="eval_share stop_at_score",
    )
    eval_share: float = setting(
        0.0,
        "limit an evaluation's steps to this fraction of the steps trained; 0: no limit",
        0,
        resumable=True,
    )
    eval_episode_steps: int = setting(
        0, "in a run's own evaluations, score only this many first steps of each episode; 0: all", 0, MOST_STEPS
    )
    eval_epsilon: float = setting(0.0, "the probability of a random action in evaluation", 0, 1)
    eval_every: int = setting(
        10_000, "steps between periodic evaluations", 1, MOST_STEPS, resumable=True, replaces="eval_growth"
    )
    eval_growth: float = setting(
        0.0, "skip periodic evaluations until the run has grown by this fraction since the last", 0, 10, resumable=True
    )
    periodic_episodes: int = setting(
        10, "most episodes in a periodic evaluation", 1, 1e6, resumable=True, replaces="eval_share"
    )
    best_margin: float = setting(
        0.0, "how many standard errors a newer policy may trail the top score by, and still become `best`", 0
    )
    log_every: int = setting(1_000, "steps between logged points", 1, MOST_STEPS, resumable=True)
    checkpoint_minutes: float = setting(2.0, "most minutes between checkpoints", 0, resumable=True)

    def evaluation_after(self, step: int) -> int:
        """Returns the step of the periodic evaluation that follows the one at `step`."""
        return next_multiple(int(step * (1 + self.eval_growth)), self.eval_every)


@dataclasses.dataclass(frozen=True)
class EpsilonSettings(Settings):
    """ε-greedy exploration"""

    epsilon_start: float = setting(1.0, "ε at the start: the fraction of steps that explore", 0, 1)
    epsilon_end: float = setting(0.05, "ε once it has fallen", 0, 1)
    epsilon_steps: int = setting(10_000, "steps over which ε falls in a straight line", 0, MOST_STEPS)

    @property
    def epsilon(self) -> Schedule:
        return Schedule(self.epsilon_start, self.epsilon_end, self.epsilon_steps)


@dataclasses.dataclass(frozen=True)
class RunConfig(EvaluationSettings, LimitSettings, DataSettings, TaskSettings):
    def check(self) -> None:
        super().check()
        if self.stop_at_score is not None and self.eval_episodes == 0:
            raise UserError("--stop-at-score is judged by evaluation. Set --eval-episodes above 0.")

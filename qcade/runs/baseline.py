"""Scores the user's own rule, which `--baseline` names for a run to be compared with."""

import functools

from qcade.runs.rules import Rule, find_rule
from qcade.runs.scoring import play_rule
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.session import Baseline
from qcade_core.task import Task


def checked_baseline(baseline: str | Rule | None, config: RunConfig, task: Task) -> Baseline | None:
    """Returns a function that scores the rule. It is tried on one episode now, so that a mistake costs no run."""
    if baseline is None:
        return None
    if not (config.eval_episodes and task.has_environment):
        raise UserError("--baseline is scored beside the final evaluation. Give --env, and --eval-episodes above 0.")
    score = functools.partial(
        play_rule, find_rule(baseline, "--baseline"), task, epsilon=0, episode_steps=config.eval_episode_steps
    )
    score(range(1))
    return score

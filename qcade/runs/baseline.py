"""Finds and scores the user's own rule, which `--baseline` names for a run to be compared with."""

import inspect

from qcade.envs.imports import attribute, import_users_module
from qcade.runs.scoring import Rule, play_rule
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.evaluation import Evaluation
from qcade_core.session import final_seed
from qcade_core.task import Task


def score_baseline(baseline: str | Rule, config: RunConfig, task: Task) -> Evaluation:
    """Plays the rule on the final evaluation's seeds. This comes before training, so that a mistake costs no run."""
    if not (config.eval_episodes and task.has_environment):
        raise UserError("--baseline is scored beside the final evaluation. Give --env, and --eval-episodes above 0.")
    first = final_seed(config)
    seeds = range(first, first + config.eval_episodes)
    return play_rule(_find_rule(baseline), task, seeds, 0, config.eval_episode_steps)


def _find_rule(baseline: str | Rule) -> Rule:
    rule = baseline
    if isinstance(baseline, str):
        module, _, name = baseline.rpartition(":")
        if not (module and name.isidentifier()):
            raise UserError(f"--baseline takes FILE.py:RULE, such as shop.py:rule, not {baseline!r}.")
        rule = attribute(import_users_module(module), name)
    try:
        inspect.signature(rule).bind("observation", "info")  # type: ignore[arg-type]
    except TypeError:
        raise UserError("--baseline must be a function that takes (observation, info) and returns an action.") from None
    return rule  # type: ignore[return-value]

"""Finds the opponent that `--opponent` names: random play, another run, or a rule of the user's."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from qcade.runs.loading import TrainedPolicy, load
from qcade.runs.rules import Rule, find_rule
from qcade_core.errors import UserError
from qcade_core.task import Task
from qcade_core.two_players import Opponent

NamedOpponent = TrainedPolicy | Rule | str | os.PathLike[str]


def against(task: Task, opponent: NamedOpponent | None) -> Task:
    """Returns the task with this opponent in place of random play. None changes nothing."""
    if opponent is None:
        return task
    if not task.against:
        raise UserError(f"--opponent is for two-player games, and {task.name} has one player. Leave it out.")
    if opponent == "random":
        return task
    name = os.fspath(opponent) if isinstance(opponent, os.PathLike) else getattr(opponent, "__name__", str(opponent))
    return task.against(_moves_of(opponent, task), name)


def _moves_of(opponent: NamedOpponent, task: Task) -> Opponent:
    if callable(opponent) or (isinstance(opponent, str) and ":" in opponent and not Path(opponent).is_dir()):
        rule = find_rule(opponent, "--opponent")
        return lambda observation, info, random: rule(observation, info)
    policy = opponent if isinstance(opponent, TrainedPolicy) else load(opponent)
    if not policy.spaces.fits(task.spaces):
        raise UserError(f"The opponent is for another game: it has {policy.spaces.outline}. Name a run of {task.name}.")

    def move(observation: Any, info: dict[str, Any], random: np.random.Generator) -> Any:
        return policy.act(observation, info.get("action_mask"))

    return move

"""Finds names for a task's actions, to show in videos, windows and exported files."""

import gymnasium as gym

from qcade_core.task import Task
from tabular.models import gymnasium_names


def action_names(task: Task, env: gym.Env) -> list[str]:
    """Returns a name for each action: the environment's own name, or else one such as "action 2"."""
    names = gymnasium_names.action_names(env)
    if len(names) != task.spaces.action.count:
        return [f"action {task.spaces.action.decode(index)}" for index in range(task.spaces.action.count)]
    return names

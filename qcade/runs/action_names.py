"""What a task's actions are called, as far as it can be known."""

import gymnasium as gym

from qcade_core.task import Task
from tabular.models import gymnasium_names


def action_names(task: Task, env: gym.Env) -> list[str]:
    """One name for each action: the environment's own, or else its number."""
    names = gymnasium_names.action_names(env)
    if len(names) != task.spaces.actions:
        return [f"action {task.spaces.action(index)}" for index in range(task.spaces.actions)]
    return names

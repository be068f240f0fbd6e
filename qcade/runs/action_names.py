"""What an environment's actions are called, as far as it can be known."""

import gymnasium as gym

from qcade_core.task import Task

GYMNASIUM_ACTIONS = {
    "Acrobot": "torque -1,none,torque +1",
    "Blackjack": "stick,hit",
    "CartPole": "left,right",
    "CliffWalking": "up,right,down,left",
    "CliffWalkingSlippery": "up,right,down,left",
    "FrozenLake": "left,down,right,up",
    "FrozenLake8x8": "left,down,right,up",
    "LunarLander": "none,left engine,main engine,right engine",
    "MountainCar": "left,none,right",
    "Taxi": "south,north,east,west,pick up,drop off",
}


def action_names(task: Task, env: gym.Env) -> list[str]:
    names: list[str] = []
    if hasattr(env.unwrapped, "mdp"):
        names = list(getattr(env.unwrapped.mdp, "actions", []))
    elif hasattr(env.unwrapped, "get_action_meanings"):
        names = env.unwrapped.get_action_meanings()
    elif env.spec and env.spec.name in GYMNASIUM_ACTIONS:
        names = GYMNASIUM_ACTIONS[env.spec.name].split(",")
    if len(names) != task.spaces.actions:
        return [f"action {task.spaces.first_action + index}" for index in range(task.spaces.actions)]
    return list(map(str, names))

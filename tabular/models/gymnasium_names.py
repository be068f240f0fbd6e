"""Supplies names for the actions of Gymnasium's environments, which do not publish any."""

import gymnasium as gym

_ACTIONS = {
    "AcrobotEnv": ("torque -1", "none", "torque +1"),
    "BlackjackEnv": ("stick", "hit"),
    "CartPoleEnv": ("left", "right"),
    "CliffWalkingEnv": ("up", "right", "down", "left"),
    "FrozenLakeEnv": ("left", "down", "right", "up"),
    "LunarLander": ("none", "left engine", "main engine", "right engine"),
    "MountainCarEnv": ("left", "none", "right"),
    "TaxiEnv": ("south", "north", "east", "west", "pickup", "dropoff"),
}


def action_names(env: gym.Env) -> list[str]:
    """Returns the action names of the unwrapped environment, or an empty list if they are not known.

    A wrapper may have changed the actions, so callers check that the count is right.
    """
    core = env.unwrapped
    if hasattr(core, "mdp"):
        return list(map(str, getattr(core.mdp, "actions", [])))
    if hasattr(core, "get_action_meanings"):
        return list(map(str, core.get_action_meanings()))
    own_classes = (kind.__name__ for kind in type(core).__mro__ if kind.__module__.startswith("gymnasium."))
    return next((list(_ACTIONS[name]) for name in own_classes if name in _ACTIONS), [])

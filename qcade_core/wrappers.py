"""Looks through Gymnasium's wrappers."""

import gymnasium as gym


def layers(env: gym.Env) -> list[gym.Env]:
    """The wrappers from the outside in, and then the environment."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def is_from_library(layer: gym.Env) -> bool:
    """Whether it is Gymnasium's or a model's, and runs no function of the user's."""
    return type(layer).__module__.partition(".")[0] in ("gymnasium", "tabular") and not hasattr(layer, "func")

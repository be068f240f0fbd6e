"""Looks through Gymnasium's wrappers."""

import gymnasium as gym


def layers(env: gym.Env) -> list[gym.Env]:
    """The wrappers from the outside in, and then the environment."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]

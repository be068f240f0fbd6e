"""Lists the wrappers around a Gymnasium environment, and tells the user's code from library code."""

import gymnasium as gym


def layers(env: gym.Env) -> list[gym.Env]:
    """Returns an environment's wrappers, outermost first, followed by the unwrapped environment."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def is_from_library(layer: gym.Env) -> bool:
    """Returns whether a wrapper or environment comes from Gymnasium or `tabular`, and runs none of the user's code."""
    return type(layer).__module__.partition(".")[0] in ("gymnasium", "tabular") and not hasattr(layer, "func")


def is_all_from_libraries(env: gym.Env) -> bool:
    """Returns whether the environment and all of its wrappers are free of the user's code, so need no checking."""
    return all(map(is_from_library, layers(env)))

"""Extracts the true model from an environment that has a complete transition table."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import TaxiEnv

from qcade_core.wrappers import layers
from tabular.models.from_gymnasium import has_full_table
from tabular.models.mdp import MDP


class KnownModel(NamedTuple):
    mdp: MDP  # with the environment's action masks
    time_limit: int | None


def known_model(env: gym.Env, gamma: float) -> KnownModel | None:
    """Returns an environment's true model and time limit, or None if it has no complete transition table."""
    if not has_full_table(env):
        return None
    mdp, core = MDP.from_env(env, gamma), env.unwrapped
    if isinstance(core, TaxiEnv):
        masks = np.array([core.action_mask(state) for state in range(mdp.n_states)], bool)
        legal = mdp.transitions.select(masks.ravel()[mdp.transitions.pair])
        mdp = MDP.from_transitions(legal, masks.shape, gamma, actions=mdp.actions, start=mdp.start)
    # Gymnasium publishes the limit only in `spec`, which an environment made without gym.make lacks.
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    return KnownModel(mdp, min(limits, default=None))

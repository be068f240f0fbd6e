"""Models from Gymnasium environments that publish a transition table."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from qcade_core.errors import UserError
from tabular.models.env import ModelEnv
from tabular.models.mdp import DEFAULT_GAMMA, MDP
from tabular.models.transitions import from_rows, require_within_limits

_ACTION_NAMES = {
    FrozenLakeEnv: ("left", "down", "right", "up"),
    CliffWalkingEnv: ("up", "right", "down", "left"),
    TaxiEnv: ("south", "north", "east", "west", "pickup", "dropoff"),
}
_TRANSPARENT_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


@dataclasses.dataclass(frozen=True)
class Description:
    """All there is to know about an environment. The model offers only the actions in its masks."""

    mdp: MDP
    time_limit: int | None


def read_table(env: gym.Env, gamma: float | None) -> MDP:
    core: Any = env.unwrapped
    if isinstance(core, ModelEnv):
        return core.mdp.with_gamma(gamma)
    seen, acts = core.observation_space, core.action_space
    name = env.spec.id if env.spec else type(core).__name__
    if not (hasattr(core, "P") and isinstance(seen, gym.spaces.Discrete) and isinstance(acts, gym.spaces.Discrete)):
        raise UserError(f"{name} has no transition table (env.unwrapped.P) to plan on. Learn it with: qcade train")
    states, actions = (range(int(space.start), int(space.start + space.n)) for space in (seen, acts))
    require_within_limits(len(states), len(actions), 0)
    try:
        transitions = from_rows(_rows(core.P, states, actions), len(actions))
    except (ValueError, TypeError, LookupError) as error:
        raise UserError(
            f"{name}'s P[state][action] must list (probability, next state, reward, done): {error!r}."
        ) from None
    names = [names for kind, names in _ACTION_NAMES.items() if isinstance(core, kind) and len(names) == acts.n]
    start = getattr(core, "initial_state_distrib", None)
    return MDP.from_transitions(
        transitions,
        (len(states), len(actions)),
        DEFAULT_GAMMA if gamma is None else gamma,
        states=states,
        actions=names[0] if names else actions,
        start=int(env.unwrapped.reset(seed=0)[0]) - states.start if start is None else start,
        grid=_grid(core),
    )


def has_full_table(env: gym.Env) -> bool:
    """Only where the table is certain to be the whole story: any code of the user's might change it."""
    *wrappers, core = _layers(env)
    return (
        all(type(wrapper) in _TRANSPARENT_WRAPPERS for wrapper in wrappers)
        and any(_plays_as(core, kind) for kind in (ModelEnv, *_ACTION_NAMES))
        and not getattr(core, "fickle_passenger", False)
    )


def describe_fully(env: gym.Env, gamma: float) -> Description | None:
    if not has_full_table(env):
        return None
    mdp, core = read_table(env, gamma), env.unwrapped
    if isinstance(core, TaxiEnv):
        masks = np.array([core.action_mask(state) for state in range(mdp.n_states)], bool)
        offered = mdp.transitions.select(masks.ravel()[mdp.transitions.pair])
        mdp = MDP.from_transitions(offered, masks.shape, gamma, actions=mdp.actions, start=mdp.start)
    limits = [layer._max_episode_steps for layer in _layers(env) if isinstance(layer, TimeLimit)]
    return Description(mdp, min(limits, default=None))


def _layers(env: gym.Env) -> list[gym.Env]:
    return [env, *_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def _plays_as(env: gym.Env, kind: type[gym.Env]) -> bool:
    methods = (getattr(env.step, "__func__", None), getattr(env.reset, "__func__", None))
    return methods == (kind.step, kind.reset)


def _rows(table: Any, states: range, actions: range) -> Iterator[tuple[int, int, int, float, float, bool]]:
    for state in states:
        by_action = table[state] if isinstance(table[state], dict) else dict(enumerate(table[state]))
        for action, outcomes in by_action.items():
            for probability, landing, reward, done in outcomes:
                yield (
                    state - states.start,
                    actions.index(action),
                    landing - states.start,
                    probability,
                    reward,
                    done,
                )


def _grid(core: gym.Env) -> tuple[int, int] | None:
    if isinstance(core, FrozenLakeEnv):
        return core.nrow, core.ncol
    return (core.shape[0], core.shape[1]) if isinstance(core, CliffWalkingEnv) else None

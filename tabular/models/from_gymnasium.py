"""Reads models from Gymnasium environments that publish a transition table, such as FrozenLake."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from qcade_core.errors import UserError
from qcade_core.wrappers import layers
from tabular.display.grid import Grid, Mark
from tabular.models.env import ModelEnv
from tabular.models.finite_mdp import UNKNOWN_START
from tabular.models.gymnasium_names import action_names
from tabular.models.transitions import from_rows, require_within_limits

RESETS_TRIED = 100
_TABLE_DRIVEN_ENVS = (ModelEnv, FrozenLakeEnv, CliffWalkingEnv, TaxiEnv)  # their `step` draws from the table
_STANDARD_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_RECORDING_WRAPPERS = (  # these leave the model as it is, but expect to be stepped
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
)


def read_transition_table(core: Any, start: Any) -> dict[str, Any]:
    """Reads an unwrapped environment's table `P`, and returns the arguments for `MDP.from_transitions`.

    `P[state][action]` is a list of (probability, next state, reward, done).
    """
    _require_table(core)
    spaces = core.observation_space, core.action_space
    states, actions = (range(int(space.start), int(space.start + space.n)) for space in spaces)
    require_within_limits(len(states), len(actions), 0)
    try:
        transitions = from_rows(_rows(core.P, states, actions), len(actions))
    except (ValueError, TypeError, LookupError) as error:
        raise UserError(
            f"{_name(core)}'s P[state][action] must list (probability, next state, reward, done): {error!r}."
        ) from None
    names = action_names(core)
    return {
        "transitions": transitions,
        "shape": (len(states), len(actions)),
        "states": states,
        "actions": names if len(set(names)) == len(names) == len(actions) else actions,
        "start": _start(core) if start is None else start,
        "grid": grid_of(core),
    }


def require_table_is_complete(env: gym.Env) -> None:
    """Raises an error if a wrapper or a subclass may make the environment differ from its transition table.

    An environment class that the user wrote, with a table of its own, is assumed to follow that table.
    """
    *outer, core = layers(env)
    if not isinstance(core, ModelEnv):
        _require_table(core)
    harmless = (gym.Wrapper, *_STANDARD_WRAPPERS, *_RECORDING_WRAPPERS)
    causes = [
        f"the wrapper {type(wrapper).__name__}"
        for wrapper in outer
        if not any(_inherits(wrapper, kind, "step", "reset") for kind in harmless)
    ]
    if getattr(core, "fickle_passenger", False):
        causes.append("the fickle passenger")
    if any(isinstance(core, kind) and not _inherits(core, kind, "step") for kind in _TABLE_DRIVEN_ENVS):
        causes.append(f"{type(core).__name__}.step")
    if causes:
        raise UserError(
            f"{_name(core)}'s transition table leaves out {causes[0]}, so it is not the model. Learn it with "
            "qcade train, or solve the table alone with tabular.MDP.from_env(env, check=False)."
        )


def has_full_table(env: gym.Env) -> bool:
    """Returns whether sampling from the environment's transition table is sure to be the same as stepping it.

    The answer is False if any code of the user's takes part in `step` or `reset`.
    """
    *outer, core = layers(env)
    return (
        all(type(wrapper) in _STANDARD_WRAPPERS for wrapper in outer)
        and any(_inherits(core, kind, "step", "reset") for kind in _TABLE_DRIVEN_ENVS)
        and not getattr(core, "fickle_passenger", False)
    )


def _inherits(env: gym.Env, kind: type, *methods: str) -> bool:
    """Returns whether `env` uses the named `methods` of the class `kind`, without overriding them."""
    return all(getattr(getattr(env, name), "__func__", None) is getattr(kind, name) for name in methods)


def _name(core: gym.Env) -> str:
    return core.spec.id if core.spec else type(core).__name__


def _require_table(core: gym.Env) -> None:
    discrete = all(isinstance(space, gym.spaces.Discrete) for space in (core.observation_space, core.action_space))
    if not (discrete and hasattr(core, "P")):
        raise UserError(
            f"{_name(core)} has no transition table (env.unwrapped.P) to plan on. Learn it with: qcade train"
        )


def _start(core: Any) -> Any:
    """Returns the environment's start distribution, or the one state that `reset` always gives, or UNKNOWN_START."""
    overridden = any(isinstance(core, kind) and not _inherits(core, kind, "reset") for kind in _TABLE_DRIVEN_ENVS)
    for name in () if overridden else ("initial_state_distrib", "isd"):
        if getattr(core, name, None) is not None:
            return getattr(core, name)
    if _inherits(core, gym.Env, "reset"):
        return UNKNOWN_START
    seen = set()
    for seed in range(RESETS_TRIED):
        core.np_random = random = np.random.default_rng(seed)
        untouched = random.bit_generator.state
        seen.add(int(core.reset()[0]))
        if len(seen) > 1 or random.bit_generator.state != untouched:  # a random draw could give other starts
            return UNKNOWN_START
    return str(seen.pop())


def _rows(table: Any, states: range, actions: range) -> Iterator[tuple[int, int, int, float, float, bool]]:
    for position, state in enumerate(states):
        by_action = table[state] if isinstance(table[state], dict) else dict(enumerate(table[state]))
        for action, outcomes in by_action.items():
            for probability, next_state, reward, terminated in outcomes:
                yield position, actions.index(action), next_state - states.start, probability, reward, terminated


def grid_of(core: gym.Env) -> Grid | None:
    """Returns the grid layout of an unwrapped model, FrozenLake or CliffWalking, and None for other environments."""
    shape: tuple[int, ...]
    if isinstance(core, ModelEnv):
        return core.mdp.grid
    if isinstance(core, FrozenLakeEnv):
        shape, words = np.shape(core.desc), {"H": Mark("pit", "hole"), "G": Mark("goal", "goal")}
        marks = {
            state: words[letter] for state, letter in enumerate(np.ravel(core.desc).astype(str)) if letter in words
        }
    elif isinstance(core, CliffWalkingEnv):
        shape, goal = core.shape, core.nS - 1
        marks = dict.fromkeys(range(core.start_state_index + 1, goal), Mark("cliff", "cliff"))
        marks[int(goal)] = Mark("goal", "goal")
    else:
        return None
    cells = np.arange(np.prod(shape)).reshape(shape)
    return Grid(cells, marks) if gym.spaces.Discrete(cells.size) == core.observation_space else None

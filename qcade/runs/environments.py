"""Turns a user's `env` argument into a `Task`, whether it is an Atari game, an MDP or a Gymnasium environment."""

import ast
import dataclasses
import functools
import importlib.util
import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Union

import gymnasium as gym
from ale_py.env import AtariEnv

import tabular
from dqn.config import AtariSettings
from dqn.envs import atari
from qcade.envs.factory import Factory, name_of
from qcade.envs.gymnasium_task import GymnasiumSource, protocol
from qcade.envs.imports import find_wrapper, is_harmless_wrapper
from qcade.envs.registry import gymnasium_ids, registered_id
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.gym_spaces import spaces_of
from qcade_core.shell import command_line
from qcade_core.spaces import Spaces
from qcade_core.task import Fixed, Task

Environment = Union[str, Path, Callable[..., gym.Env], gym.Env, "tabular.MDP"]
TaskMaker = Callable[[RunConfig, Spaces | None], Task]
"""Builds a `Task` from a run's settings and from the spaces that the run has stored, if any."""

WRAPPED = "wrapped by wrapper="  # the name of an environment that was given with wrappers as functions


def env_name(env: Environment) -> str:
    """Returns the text that stands for an environment in a run's settings, such as `<function Shop>`."""
    if isinstance(env, str | Path):
        return str(env)
    return f"<{'function' if callable(env) else 'object'} {name_of(env)}>"


def is_own_code(name: str) -> bool:
    """Returns whether an environment's name refers to the user's code, and not to a built-in id or a model file.

    Gymnasium's GymV… ids count as the user's code, because they import any module that their arguments name.
    """
    return not tabular.is_model_file(name) and (":" in name or name.strip().lower().startswith(("<", "gymv")))


def must_be_named(name: str) -> bool:
    """Returns whether the user must name this environment again, in place of a stored run, since it may be any code."""
    is_classic_game = re.fullmatch(r"pettingzoo\.classic\.\w+_v\d+:(raw_)?env", name)
    return is_own_code(name) and not (is_classic_game and importlib.util.find_spec("pettingzoo"))


def require_named_by_user(name: str) -> None:
    """Refuses an environment's name that was read from a file, if making that environment would run the user's code."""
    if must_be_named(name):
        option = "--env MODULE:NAME" if name.startswith("<") else command_line(["--env", name])
        raise UserError(f"The environment {name} is code that runs only if you name it: add {option} (env= in Python).")


def require_wrappers_named(stored: Sequence[str], env: Environment) -> None:
    """Refuses wrappers that were read from a file and not passed again by the user, unless they are harmless."""
    if not all(is_harmless_wrapper(text, env_name(env)) for text in stored):
        raise UserError(
            "This run's wrappers are code, which runs only if you name it again. Only wrappers from Gymnasium or the "
            "environment's own module, without text arguments, are applied unasked. "
            f"To go on, add {command_line(wrapper_options(stored))}"
        )


def require_wrapper_functions(trained_on: str, env: Environment) -> None:
    if WRAPPED in trained_on and WRAPPED not in env_name(env):
        raise UserError("This run had your own wrappers. Pass them again as wrapper=, or wrapper=[] for none.")


def wrapper_options(wrappers: Sequence[str]) -> list[str]:
    return [word for text in wrappers for word in ("--wrapper", text)]


def with_wrapper_functions(env: Environment | None, wrapper: Any) -> tuple[Environment | None, Any]:
    """Returns `(env, wrapper)` in a form that a run can store, since its settings hold only wrappers' names.

    Gymnasium's wrapper classes become names. If any other wrapper is a function or a class, the returned `env` is a
    function that applies all the wrappers, and the returned `wrapper` is None.
    """
    wrappers = list(wrapper) if isinstance(wrapper, list | tuple) else [wrapper]
    if not any(map(callable, wrappers)):
        return env, wrapper
    names = {kind: f"gymnasium.wrappers:{name}" for name, kind in vars(gym.wrappers).items() if isinstance(kind, type)}
    if all(isinstance(names.get(each, each), str) for each in wrappers):
        return env, [names.get(each, each) for each in wrappers]
    if env is None:
        raise UserError("A wrapper that is a function or a class needs the environment too: add env=.")
    functions = tuple(each if callable(each) else find_wrapper(each) for each in wrappers)

    def wrapped(render_mode: str | None = None, **kwargs: Any) -> gym.Env:
        return dataclasses.replace(_factory(env, RunConfig(env_kwargs=kwargs)), wrappers=functions)(render_mode)

    wrapped.__name__ = WRAPPED
    return wrapped, None


def find_game(env: Environment) -> atari.Game | None:
    if not isinstance(env, str) or tabular.is_model_file(env) or is_own_code(env):
        return None
    if env.lower() in map(str.lower, gymnasium_ids()):  # Blackjack-v1 is not the Atari game Blackjack
        return None
    return atari.find_game(env)


def open_environment(env: Environment, settings: RunConfig) -> TaskMaker:
    """Finds and checks an environment, and returns a function that builds its `Task` from a run's full settings.

    `env` may differ from the name in `settings.env`: a resumed run reads a model from the copy in its folder.
    """
    game = find_game(env)
    if game and not (settings.env_kwargs or settings.wrapper):
        return lambda config, _: _game_task(game, config)
    model = None if settings.wrapper or settings.frame_stack else _model(env, settings)
    if model:
        return lambda config, _: _model_task(model, config)
    return GymnasiumSource(_factory(env, settings), settings.image_layout).task


def make_task(env: Environment, config: RunConfig, trained_on: Spaces | None = None) -> Task:
    return open_environment(env, config)(config, trained_on)


def _factory(env: Environment, settings: RunConfig) -> Factory:
    source: Any = env
    kwargs, game = settings.env_kwargs, find_game(env)
    model = None if game else _model(env, settings)
    if game:
        source = functools.partial(AtariEnv, game.rom, frameskip=1, repeat_action_probability=game.sticky_actions or 0)
        source.__name__ = game.title
    elif model:
        source, kwargs = functools.partial(model.make_env, settings.max_episode_steps), {}
    return Factory.of(source, kwargs, settings.wrapper, settings.max_episode_steps)


def _model(env: Environment, settings: RunConfig) -> "tabular.MDP | None":
    if isinstance(env, str | Path):
        return tabular.load_model(str(env), **settings.env_kwargs) if tabular.is_model(str(env)) else None
    return env if not callable(env) and not isinstance(env, gym.Env) and isinstance(env, tabular.MDP) else None


def _game_task(game: atari.Game, config: RunConfig) -> Task:
    rules = config if isinstance(config, AtariSettings) else AtariSettings()
    task = atari.atari_task(game, rules, config.max_episode_steps, config.frame_stack)
    if game.sticky_actions is None:
        return task
    fixed = Fixed(game.sticky_actions, f"To set it, use --env {game.title}.")
    return dataclasses.replace(task, fixed={"sticky_actions": fixed})


def _model_task(model: "tabular.MDP", config: RunConfig) -> Task:
    name, limit = config.env, config.max_episode_steps or model.step_limit
    make = functools.partial(model.make_env, limit)
    title = Path(name).name if tabular.is_model_file(name) else "MDP" if is_own_code(name) else name.lower()
    settings = {"gamma": model.gamma, "max_episode_steps": limit}
    return Task(
        title, protocol(limit, {}), spaces_of(make()), make, has_action_masks=True, step_limit=limit, settings=settings
    )


def kwargs_for(env: Environment, trained_on: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns a run's stored `--env-kwargs` if `env` may be the environment that it trained on, and otherwise {}."""
    if callable(env):
        try:
            inspect.signature(env).bind_partial(**kwargs)
        except TypeError:  # it makes the environment whole, as `lambda: Shop(size=5)` does
            return {}
        return kwargs
    if not isinstance(env, str | Path):
        return {}
    name = str(env)
    if is_own_code(name) or is_own_code(trained_on):
        return kwargs
    if find_game(name) or find_game(trained_on):
        return kwargs if find_game(name) == find_game(trained_on) else {}
    if tabular.is_model(name) or tabular.is_model(trained_on):
        return kwargs if name.lower() == trained_on.lower() else {}
    return kwargs if kwargs and registered_id(name) == registered_id(trained_on) else {}


def parse_env_kwargs(pairs: list[str]) -> dict[str, Any]:
    """Converts NAME=VALUE texts to a dict. A value is read as a Python literal, true or false, or else as text."""
    kwargs = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.isidentifier():
            raise UserError(f"--env-kwargs takes NAME=VALUE pairs, such as size=5, not {pair!r}.")
        try:
            kwargs[name] = ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
        except (ValueError, SyntaxError):
            kwargs[name] = text
    return kwargs

"""From what the user names to a `Task`: a game, a Gymnasium id, a model, or a function of their own."""

import ast
import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import parse_env_id

import tabular
from dqn.config import AtariSettings
from dqn.envs import atari
from qcade.packages import clash
from qcade_core.config import TaskSettings
from qcade_core.errors import UserError, did_you_mean, missing_extra
from qcade_core.redaction import redacted_pairs
from qcade_core.task import Spaces, Task

Environment = str | Path | Callable[..., gym.Env]

# For environments that would otherwise never end, such as CliffWalking under a poor policy.
STEP_LIMITS = {"discrete": 1_000, "vector": 27_000, "image": 27_000}


def env_name(env: Environment) -> str:
    """What the settings call it."""
    if isinstance(env, str | Path):
        return str(env)
    if isinstance(env, gym.Env) or not callable(env):
        raise UserError("Pass an environment's name, or a function that makes one: lambda: gymnasium.make(...)")
    return f"<function {getattr(env, '__name__', type(env).__name__).strip('<>')}>"


def is_own_code(name: str) -> bool:
    """Whether making it would run code that the name chooses. Gymnasium's GymV… ids import what kwargs say."""
    return not tabular.is_model_file(name) and (":" in name or name.strip().lower().startswith(("<function", "gymv")))


def require_named_by_user(name: str) -> None:
    """For a name that was read from a file."""
    if is_own_code(name):
        option = "--env MODULE:ID" if name.startswith("<") else f"--env {name}"
        raise UserError(f"The environment {name} is code that runs only if you name it: add {option} (env= in Python).")


def find_game(env: Environment) -> atari.Game | None:
    if not isinstance(env, str) or tabular.is_model_file(env) or is_own_code(env):
        return None
    if env.lower() in map(str.lower, _gymnasium_ids()):  # Blackjack-v1 is not the Atari cartridge
        return None
    return atari.find_game(env)


def fixed_by_name(env: Environment, flags: dict[str, Any]) -> dict[str, Any]:
    """The settings that the spelling decides, as ALE/Pong-v5 does its stickiness."""
    game = find_game(env)
    if game is None or (sticky := game.sticky_actions) is None:
        return {}
    if AtariSettings.parse("sticky_actions", flags.get("sticky_actions", sticky)) != sticky:
        raise UserError(f"{env} means --sticky-actions {sticky:g}. To set it, use --env {game.title}.")
    return {"sticky_actions": sticky}


def make_task(env: Environment, settings: TaskSettings) -> Task:
    """`env` is what to make it from, and `settings.env` what it is called: a model may be read from a copy."""
    if game := find_game(env):
        if settings.env_kwargs:
            raise UserError("Atari games take no --env-kwargs. Their rules are flags, such as --sticky-actions.")
        rules = settings if isinstance(settings, AtariSettings) else AtariSettings()
        return atari.atari_task(game, rules, settings.max_episode_steps, settings.frame_stack)
    if tabular.is_model(name := env_name(env)):
        return model_task(settings.env, tabular.load_model(name, **settings.env_kwargs), settings.max_episode_steps)
    return gymnasium_task(env, settings.env_kwargs, settings.max_episode_steps)


def model_task(name: str, model: "tabular.MDP", limit: int | None) -> Task:
    limit = limit or model.step_limit
    make = functools.partial(model.make_env, limit)
    title = Path(name).name if tabular.is_model_file(name) else name.lower()
    settings = {"gamma": model.gamma, "max_episode_steps": limit}
    return Task(title, _protocol(limit, {}), Spaces.of(make()), make, has_action_masks=True, settings=settings)


def gymnasium_task(env: Environment, kwargs: dict[str, Any], limit: int | None) -> Task:
    def make(render_mode: str | None = None) -> gym.Env:
        rendering = {"render_mode": render_mode} if render_mode else {}
        if not callable(env):
            return make_gymnasium(str(env), kwargs, max_episode_steps=limit, **rendering)
        made = env(**kwargs | (rendering if "render_mode" in inspect.signature(env).parameters else {}))
        if not isinstance(made, gym.Env):
            raise UserError(f"{env_name(env)} must return a gymnasium.Env, not {type(made).__name__}.")
        return gym.wrappers.TimeLimit(made, limit) if limit and limit != _step_limit(made) else made

    with make() as probe:
        spaces = Spaces.of(probe)
        limit = settled = limit or _step_limit(probe) or STEP_LIMITS[spaces.kind]  # `make` applies it from now on
        name = probe.spec.id if probe.spec else env_name(env)
        has_action_masks = "action_mask" in probe.reset(seed=0)[1]
        gamma = getattr(getattr(probe.unwrapped, "mdp", None), "gamma", None)  # from `MDP.make_env`
    settings = {} if gamma is None else {"gamma": gamma}
    return Task(name, _protocol(settled, kwargs), spaces, make, has_action_masks, settings)


def kwargs_for(env: Environment, trained_on: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A run's arguments go to its own environment, however that is now named, and not to another."""
    if callable(env):
        try:
            inspect.signature(env).bind_partial(**kwargs)
        except TypeError:  # it makes the environment whole, as `lambda: Shop(size=5)` does
            return {}
        return kwargs
    name = str(env)
    if is_own_code(name) or is_own_code(trained_on):
        return kwargs
    if tabular.is_model(name) or tabular.is_model(trained_on):
        return kwargs if name.lower() == trained_on.lower() else {}
    return kwargs if kwargs and _registered_id(name) == _registered_id(trained_on) else {}


def make_gymnasium(name: str, kwargs: dict[str, Any], **make_args: Any) -> gym.Env:
    module, _, env_id = name.rpartition(":")
    if module:
        _import_users_module(module)
    try:
        return gym.make(_registered_id(env_id), **kwargs | {k: v for k, v in make_args.items() if v is not None})
    except gym.error.DependencyNotInstalled as error:
        raise (missing_extra("box2d", name) if "Box2D" in str(error) else UserError(str(error))) from None
    except ImportError as error:
        raise UserError(f"{name} needs a package that is not installed: {error}.") from None
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not kwargs:
            raise
        reason = str(error).partition(" was raised from")[0]
        raise UserError(f"{name} does not take --env-kwargs {' '.join(redacted_pairs(kwargs))}: {reason}.") from None


def parse_env_kwargs(pairs: list[str]) -> dict[str, Any]:
    """NAME=VALUE pairs. A value is a Python literal, true or false, or else text."""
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


def _import_users_module(module: str) -> None:
    if (here := str(Path.cwd())) not in sys.path:  # an installed command does not look there by itself
        sys.path.append(here)
    if message := clash(module.partition(".")[0]):
        raise UserError(message)
    try:
        importlib.import_module(module)
    except (ImportError, TypeError) as error:
        advice = f"Cannot import {module}: {error}. Run from its folder, or set PYTHONPATH."
        raise UserError(clash(getattr(error, "name", None) or "") or advice) from None


def _gymnasium_ids() -> list[str]:
    return [name for name, spec in gym.registry.items() if not str(spec.entry_point).startswith("ale_py")]


def _registered_id(name: str) -> str:
    """Letter case is free, and a name without a version means the newest."""
    if name in gym.registry:
        return name
    ids = sorted(_gymnasium_ids(), key=lambda known: parse_env_id(known)[2] or 0, reverse=True)
    for known in ids:
        if name.strip().lower() in (known.lower(), known.lower().rpartition("-v")[0]):
            return known
    games = atari.titles()
    spellings = [f"ALE/{game}-v5" for game in games] if name.upper().startswith("ALE/") else games
    hint = did_you_mean(name, [*ids, *spellings, *tabular.BUILT_IN]) or " See: qcade list games, qcade list models"
    raise UserError(f"Unknown environment {name!r}.{hint}")


def _step_limit(env: gym.Env) -> int | None:
    """`spec` is None for an environment that was wrapped by hand, and TimeLimit has no public name for its limit."""
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def _protocol(limit: int, kwargs: dict[str, Any]) -> str:
    return ", ".join([*redacted_pairs(kwargs), f"episodes of at most {limit:,} steps"])

"""Finds and makes Gymnasium's environments by id, in any letter case, with or without a version."""

import dataclasses
import importlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id

import tabular
from dqn.envs import atari
from qcade.envs.imports import import_users_module
from qcade_core.errors import UserError, did_you_mean, missing_extra
from qcade_core.redaction import redacted_pairs

# Ids that work without naming their package: how they begin, the package, and any call that registers them.
KNOWN_PACKAGES = {
    "minigrid-": ("minigrid", ""),
    "babyai-": ("minigrid", ""),
    "minatar/": ("minatar", "minatar.gym:register_envs"),
}


def make_gymnasium(name: str, kwargs: dict[str, Any], **make_args: Any) -> gym.Env:
    module, _, env_id = name.rpartition(":")
    if module:
        import_users_module(module)
    spec = gym.spec(registered_id(env_id, module))
    try:
        if kwargs and spec.entry_point:
            require_switches(
                load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point, kwargs
            )
        return gym.make(spec.id, **kwargs | {k: v for k, v in make_args.items() if v is not None})
    except gym.error.DependencyNotInstalled as error:
        raise (missing_extra("box2d", name) if "Box2D" in str(error) else UserError(str(error))) from None
    except ImportError as error:
        raise UserError(f"{name} needs a package that is not installed: {error}.") from None
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not kwargs or isinstance(error, UserError):
            raise
        reason = str(error).partition(" was raised from")[0]
        reason = f"it knows no {reason}" if isinstance(error, KeyError) else reason
        raise UserError(f"{name} does not take --env-kwargs {' '.join(redacted_pairs(kwargs))}: {reason}.") from None


def require_switches(maker: Callable[..., Any], kwargs: dict[str, Any]) -> None:
    """Refuses text for a true-or-false argument, because Python would read `is_slippery=no` as true."""
    for name, parameter in inspect.signature(maker).parameters.items():
        if isinstance(parameter.default, bool) and isinstance(kwargs.get(name), str):
            raise UserError(f"The environment's {name} is true or false, not a text. Write {name}=true or {name}=false")


def portable_spec(spec: EnvSpec) -> EnvSpec:
    """Returns the spec with a `__main__:` entry point resolved, since no other process can import the script."""
    if not str(spec.entry_point).startswith("__main__:"):
        return spec
    return dataclasses.replace(spec, entry_point=pkgutil.resolve_name(str(spec.entry_point)))


def gymnasium_ids() -> list[str]:
    return [name for name, spec in gym.registry.items() if not str(spec.entry_point).startswith("ale_py")]


def find_id(name: str) -> str | None:
    """Returns the registered id that `name` matches in any letter case, or None. No version means the newest."""
    if name in gym.registry:
        return name
    wanted = name.strip().lower()
    for prefix, (package, register) in KNOWN_PACKAGES.items():
        if wanted.startswith(prefix) and not any(known.lower().startswith(prefix) for known in gym.registry):
            if not importlib.util.find_spec(package):
                raise UserError(f"{name} needs a package that is not installed. Run: pip install {package}")
            importlib.import_module(package)
            if register:
                pkgutil.resolve_name(register)()
    newest_first = sorted(gymnasium_ids(), key=lambda known: parse_env_id(known)[2] or 0, reverse=True)
    return next((known for known in newest_first if wanted in (known.lower(), known.lower().rpartition("-v")[0])), None)


def registered_id(name: str, module: str = "") -> str:
    """Returns the registered id that `name` matches, or raises UserError. `module` is from `--env MODULE:ID`."""
    found = find_id(name)
    if found:
        return found
    if _is_known_to_old_gym(name):
        raise UserError(
            f"{name} is registered with the old gym package, and qcade uses Gymnasium. "
            "In its code, change the import to: import gymnasium as gym"
        )
    games = atari.titles()
    spellings = [f"ALE/{game}-v5" for game in games] if name.upper().startswith("ALE/") else games
    hint = did_you_mean(name, [*gymnasium_ids(), *spellings, *tabular.BUILT_IN])
    if module:
        raise UserError(f"{module} does not register {name!r} with gymnasium.register.{hint or ' Check the id.'}")
    raise UserError(
        f"Unknown environment {name!r}.{hint or ' See: qcade list games.'} "
        "For one of your own, name its module: MODULE:ID or FILE.py:CLASS"
    )


def _is_known_to_old_gym(name: str) -> bool:
    """Returns whether the user's code has registered this id with the old `gym` package instead of Gymnasium."""
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    ids = [known.lower() for known in getattr(registry, "env_specs", registry)]  # as gym had it before 0.24
    return any(name.strip().lower() in (known, known.rpartition("-v")[0]) for known in ids)

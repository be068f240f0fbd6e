"""Makes copies of an environment that the user passed as an id, a class, a function or an object."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import gymnasium as gym

from qcade.envs.games import is_game
from qcade.envs.imports import attribute, find_wrapper, import_users_module
from qcade.envs.registry import find_id, make_gymnasium, require_switches
from qcade_core.errors import UserError
from qcade_core.single_copy import SingleCopy
from qcade_core.two_players import SelfPlayEnv
from qcade_core.wrappers import is_all_from_libraries

EnvMaker = Callable[[str | None], gym.Env]  # takes a render mode


@dataclasses.dataclass(frozen=True)
class Factory:
    """Makes a new copy of an environment, with its arguments and wrappers, each time it is called."""

    source: Any  # an id, something to call, or an object to copy
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: tuple[Callable[[gym.Env], gym.Env], ...] = ()
    limit: int | None = None  # replaces the time limit that an id is registered with

    @classmethod
    def of(cls, env: Any, kwargs: dict[str, Any], wrappers: Sequence[str], limit: int | None) -> Self:
        if isinstance(env, str) and ":" in env:
            module_name, _, name = env.rpartition(":")
            module = import_users_module(module_name)
            if name.isidentifier() and (hasattr(module, name) or not find_id(name)):
                env = attribute(module, name)
        if is_game(env):
            env = SelfPlayEnv(env)
        if kwargs and not isinstance(env, str):
            _require_takes(env, kwargs)
        return cls(env, kwargs, tuple(map(find_wrapper, wrappers)), limit)

    @property
    def name(self) -> str:
        return self.source if isinstance(self.source, str) else name_of(self.source)

    def __call__(self, render_mode: str | None = None) -> gym.Env:
        env = require_env(self._bare(render_mode), self.name)
        for wrapper in self.wrappers:
            env = require_env(wrapper(env), "A wrapper")
        return env

    def _bare(self, render_mode: str | None) -> Any:
        source, rendering = self.source, {"render_mode": render_mode} if render_mode else {}
        if isinstance(source, str):
            return make_gymnasium(source, self.kwargs, max_episode_steps=self.limit, **rendering)
        if not isinstance(source, gym.Env) and callable(source):
            if "render_mode" in inspect.signature(source).parameters:
                return source(**self.kwargs | rendering)
            made = require_env(source(**self.kwargs), self.name)
        else:
            made = copy.deepcopy(require_env(source, "The environment"))
        if render_mode in made.metadata.get("render_modes", ()):
            made.unwrapped.render_mode = render_mode
            if isinstance(made, SelfPlayEnv):
                made.game.unwrapped.render_mode = render_mode
        return made


def copy_maker(factory: Factory) -> EnvMaker:
    """Returns a function that makes copies of the environment, or a `SingleCopy` if a second copy cannot be made.

    To find out, it makes up to two copies and closes them. An object that the user passed in is never closed.
    """
    if isinstance(factory.source, gym.Env):
        return _object_copier(factory.source, factory)
    first = factory()
    try:
        if not (isinstance(factory.source, str) and is_all_from_libraries(first)):
            second = factory()
            if second.unwrapped is first.unwrapped:  # as from `lambda: env`
                return _object_copier(first, dataclasses.replace(factory, kwargs={}, wrappers=()))
            second.close()
    except Exception as error:
        first.close()
        return SingleCopy(factory, f"a second one fails with {type(error).__name__}")
    first.close()
    return factory


def _object_copier(env: gym.Env, factory: Factory) -> EnvMaker:
    try:
        return dataclasses.replace(factory, source=copy.deepcopy(env))
    except Exception as error:
        reason = f"copying the object fails with {type(error).__name__}"
        return SingleCopy(dataclasses.replace(factory, source=lambda: env), reason, closes=False)


def name_of(source: Any) -> str:
    return getattr(source, "__name__", type(getattr(source, "unwrapped", source)).__name__).strip("<>")


def require_env(made: Any, maker: str) -> gym.Env:
    if isinstance(made, gym.Env):
        return made
    if is_game(made):
        return SelfPlayEnv(made)
    if isinstance(made, gym.vector.VectorEnv) or hasattr(made, "num_envs"):
        raise UserError(f"{maker} gives a vector environment. Hand over a single one: qcade makes the copies.")
    if any(kind.__module__.partition(".")[0] == "gym" for kind in type(made).__mro__):
        raise UserError(f"{maker} is written for the old gym package. Change its import to: import gymnasium as gym")
    raise UserError(f"{maker} must give a gymnasium.Env, not a {type(made).__name__}. Subclass gymnasium.Env.")


def _require_takes(source: Any, kwargs: dict[str, Any]) -> None:
    if isinstance(source, gym.Env):
        raise UserError("An environment object takes no --env-kwargs. Hand over its class.")
    require_switches(source, kwargs)
    try:
        inspect.signature(source).bind_partial(**kwargs)
    except TypeError as error:
        takes = ", ".join(inspect.signature(source).parameters) or "none"
        raise UserError(
            f"{name_of(source)} does not take --env-kwargs like these: {error}. It takes: {takes}."
        ) from None

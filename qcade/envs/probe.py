"""Tries an environment for a few steps before anything is written, to name its slips and learn what it allows."""

import contextlib
import dataclasses
import inspect
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from qcade.envs.generators import OwnGenerators
from qcade_core.adapter import Adapter, EnvironmentFault
from qcade_core.errors import UserError
from qcade_core.spaces import Spaces
from qcade_core.wrapper_numbers import own_wrappers, read_numbers, write_numbers
from qcade_core.wrappers import is_from_library, layers

STEPS = 4  # in each of a few plays


@dataclasses.dataclass(frozen=True)
class Play:
    seen: list[tuple[bytes, float]]  # observations and rewards
    mask_source: str  # empty where no mask was seen
    uses_global_generators: bool
    step_seconds: float  # of the quickest step, since the first may compile and any may be interrupted,
    step_cpu_seconds: float  # and how much of that it computed
    notes: dict[str, str]


def is_stock(env: gym.Env) -> bool:
    """Whether no user's code runs in it. Then it keeps Gymnasium's contract, and shows any mask from the start."""
    return all(map(is_from_library, layers(env)))


def play(env: gym.Env, spaces: Spaces, seed: int = 0, between: Callable[[], object] = lambda: None) -> Play:
    """A few random legal steps. Raises a UserError for a slip."""
    adapted, choices = Adapter(seeded := OwnGenerators(env), spaces), np.random.default_rng(seed)
    times: list[tuple[float, float]] = []
    notes: dict[str, str] = {}
    try:
        with _contract_checked(env.unwrapped):
            observation, info = adapted.reset(seed=seed)
            seen = [(observation.tobytes(), 0.0)]
            for _ in range(STEPS):
                notes |= _outside_bounds(env, adapted.raw_observation)
                between()
                action = choices.choice(np.flatnonzero(info.get("action_mask", np.ones(spaces.actions))))
                began = time.perf_counter(), time.thread_time()
                observation, reward, terminated, truncated, info = adapted.step(int(action) + spaces.first_action)
                times.append((time.perf_counter() - began[0], time.thread_time() - began[1]))
                seen.append((observation.tobytes(), reward))
                if terminated or truncated:
                    observation, info = adapted.reset(seed=seed)
    except EnvironmentFault as fault:
        raise UserError(str(fault)) from None
    mask_source = adapted.mask_finder.source if adapted.mask_finder else ""
    return Play(seen, mask_source, seeded.has_drawn_since(seed), *min(times), notes)


def disturbs(first: gym.Env, second: gym.Env, spaces: Spaces, alone: Play) -> bool:
    """Whether resetting `second` between `first`'s steps changes a play that otherwise repeats."""

    def disturb() -> None:
        OwnGenerators(second).reset(seed=1)

    return play(first, spaces, between=disturb).seen != alone.seen and play(first, spaces).seen == alone.seen


def wrappers_with_statistics(env: gym.Env, spaces: Spaces) -> list[str]:
    """Names the user's wrappers that carry numbers from one episode to the next, and change observations by them.

    Call it after one `play`. It repeats that play, so a number that differs has outlasted a reset.
    """
    before = read_numbers(env)
    if not before:
        return []

    def observations() -> list[bytes]:
        return [observation for observation, _ in play(env, spaces).seen]

    seen = observations()
    carrying = [name for name, numbers in read_numbers(env).items() if numbers != before[name]]
    if carrying and observations() != seen:
        write_numbers(env, before)
        if observations() == seen:
            return carrying
    # One that waits for enough samples has no effect yet.
    return [name for name in carrying if isinstance(own_wrappers(env)[name], gym.ObservationWrapper)]


@contextlib.contextmanager
def _contract_checked(core: gym.Env) -> Iterator[None]:
    """Looks at what the innermost methods return, before a wrapper fails to unpack it."""
    try:
        inspect.signature(core.reset).bind(seed=0, options=None)
    except TypeError:
        raise UserError(
            "reset() takes no seed and options, as in the old Gym API. Write: def reset(self, *, seed=None, "
            "options=None), and begin it with super().reset(seed=seed)"
        ) from None
    wanted = {"reset": ("observation", "info"), "step": ("observation", "reward", "terminated", "truncated", "info")}

    def checked(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            if (
                isinstance(result, tuple | list)
                and len(result) == len(wanted[name])
                and isinstance(result[-1], dict | None)
            ):
                return result
            raise UserError(
                f"{name}() must return ({', '.join(wanted[name])}), with a dict for info, unlike the old Gym API."
            )

        return call

    own = {name: vars(core)[name] for name in wanted if name in vars(core)}
    vars(core).update({name: checked(name, getattr(core, name)) for name in wanted})
    try:
        yield
    finally:
        for name in wanted:
            del vars(core)[name]
        vars(core).update(own)


def _outside_bounds(env: gym.Env, observation: Any) -> dict[str, str]:
    space = env.observation_space
    if isinstance(space, gym.spaces.Box):
        values = np.reshape(observation, space.shape)
        if (outside := (values < space.low) | (values > space.high)).any():
            return {
                "Note": f"an observation holds {values[outside][0]:g}, outside its Box; learning ignores the bounds"
            }
    return {}

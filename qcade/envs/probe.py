"""Runs a user's environment for a few steps before training, to report its mistakes and find out what it needs."""

import contextlib
import dataclasses
import functools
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

STEPS = 4  # in each trial
RETURN_VALUES = {"reset": ("observation", "info"), "step": ("observation", "reward", "terminated", "truncated", "info")}


@dataclasses.dataclass(frozen=True)
class Trial:
    """Holds what was observed in a few random steps of an environment."""

    observations: list[bytes]
    rewards: list[float]
    mask_source: str = dataclasses.field(compare=False)  # empty if no mask was seen
    uses_global_generators: bool = dataclasses.field(compare=False)
    # Both times are of the quickest step, since the first step may compile and any step may be interrupted.
    step_seconds: float = dataclasses.field(compare=False)
    step_cpu_seconds: float = dataclasses.field(compare=False)


def run_trial(env: gym.Env, spaces: Spaces, before_step: Callable[[], object] = lambda: None) -> Trial:
    """Takes a few random legal steps from a fixed seed. Raises UserError if the environment breaks Gymnasium's API."""
    seeded, generator = OwnGenerators(env), np.random.default_rng(0)
    adapted, rewards, times = Adapter(seeded, spaces), [], []
    try:
        with _return_values_checked(env.unwrapped):
            observation, info = adapted.reset(seed=0)
            observations = [observation.tobytes()]
            for _ in range(STEPS):
                before_step()
                action = generator.choice(np.flatnonzero(info.get("action_mask", np.ones(spaces.action.count))))
                began = time.perf_counter(), time.thread_time()
                observation, reward, terminated, truncated, info = adapted.step(int(action) + spaces.action.first)
                times.append((time.perf_counter() - began[0], time.thread_time() - began[1]))
                observations.append(observation.tobytes())
                rewards.append(reward)
                if terminated or truncated:
                    _, info = adapted.reset(seed=0)
    except EnvironmentFault as fault:
        raise UserError(str(fault)) from None
    mask_source = adapted.mask_finder.source if adapted.mask_finder else ""
    return Trial(observations, rewards, mask_source, seeded.has_drawn_since(0), *min(times))


def conflict_between(first: gym.Env, second: gym.Env, spaces: Spaces, alone: Trial) -> str:
    """Returns the reason why two copies of an environment cannot run at once, or "" if they can.

    `alone` is a trial of `first` by itself. The copies share state if resetting `second` changes that trial.
    """
    reset_second = functools.partial(OwnGenerators(second).reset, seed=1)
    try:
        reset_second()
    except Exception as error:
        return f"a second one's reset() fails with {type(error).__name__}"
    is_disturbed = run_trial(first, spaces, reset_second) != alone and run_trial(first, spaces) == alone
    return "two would share their state" if is_disturbed else ""


def wrappers_with_statistics(env: gym.Env, spaces: Spaces) -> list[str]:
    """Returns the names of the user's wrappers that change observations by running statistics, such as a mean.

    Call it after `run_trial`. It repeats the trial, so a wrapper's number that then differs has survived a reset.
    """
    before = read_numbers(env)
    if not before:
        return []
    seen = run_trial(env, spaces).observations
    changed = [name for name, numbers in read_numbers(env).items() if numbers != before[name]]
    if changed and run_trial(env, spaces).observations != seen:
        write_numbers(env, before)
        if run_trial(env, spaces).observations == seen:
            return changed
    # A wrapper that waits for enough samples has no effect on the observations yet.
    return [name for name in changed if isinstance(own_wrappers(env)[name], gym.ObservationWrapper)]


@contextlib.contextmanager
def _return_values_checked(core: gym.Env) -> Iterator[None]:
    """Reports the old Gym API in an unwrapped environment's `reset` and `step`, before a wrapper fails on it."""
    try:
        inspect.signature(core.reset).bind(seed=0, options=None)
    except TypeError:
        raise UserError(
            "reset() takes no seed and options, as in the old Gym API. Write: def reset(self, *, seed=None, "
            "options=None), and begin it with super().reset(seed=seed)"
        ) from None
    with contextlib.ExitStack() as undo:
        for name in RETURN_VALUES:
            method = getattr(core, name)
            if name in vars(core):
                undo.callback(setattr, core, name, method)
            else:
                undo.callback(delattr, core, name)
            setattr(core, name, functools.partial(_call_checked, name, method))
        yield


def _call_checked(name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result, wanted = method(*args, **kwargs), RETURN_VALUES[name]
    if isinstance(result, tuple | list) and len(result) == len(wanted) and isinstance(result[-1], dict | None):
        return result
    raise UserError(f"{name}() must return ({', '.join(wanted)}), with a dict for info, unlike the old Gym API.")

"""Copies of a slow environment, each in a process of its own, which runs `worker.py`."""

import contextlib
import dataclasses
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from qcade.envs import worker
from qcade_core.errors import RunError


def remote_maker(make: Callable[[], gym.Env], action_space: gym.Space) -> Callable[[], "RemoteEnv"]:
    """Returns a function that starts one copy. Raises if `make` cannot be pickled."""
    recipe = functools.partial(_make_in_worker, cloudpickle.dumps(make), _registered_ids())
    return functools.partial(RemoteEnv, pickle.dumps(recipe), action_space)


class RemoteEnv(gym.Env):
    """Waiting for its answer releases the GIL, so threads can step several at once."""

    def __init__(self, recipe: bytes, action_space: gym.Space) -> None:
        self.action_space, self._is_busy = action_space, False
        self._unsent = pickle.dumps(recipe)  # goes with the first request, so that the copies start side by side
        self._process = subprocess.Popen(
            [sys.executable, "-P", worker.__file__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path)},
            start_new_session=True,  # signals go to the run alone, and `close` can end whatever a copy has started
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.call(functools.partial(_reset, seed))

    def step(self, action: Any) -> Any:
        return self.call(functools.partial(_step, action))

    def call(self, function: Callable[[gym.Env], Any]) -> Any:
        """Returns `function(env)`, computed in the copy's process."""
        assert self._process.stdin and self._process.stdout
        self._is_busy = True
        try:
            self._process.stdin.write(self._unsent + pickle.dumps(function))
            self._process.stdin.flush()
            result, error_trace = pickle.load(self._process.stdout)
        except (EOFError, OSError):
            raise RunError("An environment's process has died. To see why, add --env-processes off.") from None
        self._unsent, self._is_busy = b"", False
        if not error_trace:
            return result
        if not isinstance(result, RunError):
            result.add_note(f"In the environment's process:\n{error_trace}")
        raise result

    def close(self) -> None:
        """Waits for an idle copy to close itself. One that is busy may be stuck, and is killed at once."""
        assert self._process.stdin and self._process.stdout
        try:
            if not (self._is_busy or self._process.stdin.closed):
                self._is_busy = True
                self._process.stdin.close()  # which tells it to close
                self._process.stdout.read()
                self._is_busy = False
        finally:
            if self._is_busy:
                _end(self._process, seconds=0)
            else:  # Python takes a while to exit, so let the copies do that side by side
                threading.Thread(target=_end, args=(self._process, worker.CLOSING_SECONDS)).start()


def _end(process: subprocess.Popen[bytes], seconds: float) -> None:
    """Kills a worker, with all that it has started, unless it exits within `seconds`."""
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


def _reset(seed: int | None, env: gym.Env) -> tuple[Any, ...]:
    return _with_plain_info(*env.reset(seed=seed))


def _step(action: Any, env: gym.Env) -> tuple[Any, ...]:
    return _with_plain_info(*env.step(action))


def _with_plain_info(*result: Any) -> tuple[Any, ...]:
    """Keeps the numbers in `info`. The rest is not used, and may not be picklable."""
    *values, info = result
    return *values, {key: v for key, v in info.items() if isinstance(v, int | float | np.generic | np.ndarray)}


def _registered_ids() -> dict[str, bytes]:
    """Gymnasium's registry, pickled. A worker never runs the script or notebook that has added to it."""
    specs = {}
    for name, spec in gym.registry.items():
        with contextlib.suppress(Exception):  # one that cannot be pickled matters only if it is made
            specs[name] = cloudpickle.dumps(_portable(spec))
    return specs


def _portable(spec: EnvSpec) -> EnvSpec:
    """The spec, with an entry point that works in another process, and imports nothing until it is used."""
    creator: Any = spec.entry_point
    if isinstance(creator, str) and creator.startswith("__main__:"):
        creator = load_env_creator(creator)
    if callable(creator):
        creator = functools.partial(_call_pickled, cloudpickle.dumps(creator))
    return dataclasses.replace(spec, entry_point=creator, vector_entry_point=None)


def _call_pickled(function: bytes, /, **kwargs: Any) -> Any:
    return pickle.loads(function)(**kwargs)


def _make_in_worker(make: bytes, specs: dict[str, bytes]) -> gym.Env:
    function = pickle.loads(make)  # first, since the modules that it imports may register ids of their own
    for name, spec in specs.items():
        with contextlib.suppress(Exception):
            gym.registry[name] = pickle.loads(spec)
    warnings.filterwarnings("ignore", ".*Overriding environment")  # when a module that is imported later does so
    return function()

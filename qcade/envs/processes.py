"""Steps copies of a slow environment in worker processes, each of which runs `worker.py`.

The standard library's workers do not suit: spawned ones rerun a script that has no main guard, and forked ones can
deadlock once torch has started threads.
"""

import contextlib
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from operator import methodcaller
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from qcade.envs import worker
from qcade.envs.registry import portable_spec
from qcade_core.errors import RunError


def remote_maker(make: Callable[[], gym.Env], action_space: gym.Space) -> Callable[[], "RemoteEnv"]:
    """Returns a function that starts one copy of an environment in a worker process. `make` must be picklable."""
    recipe = cloudpickle.dumps(functools.partial(_make_in_worker, make, _pickled_registry()))
    return functools.partial(RemoteEnv, recipe, action_space)


class RemoteEnv(gym.Env):
    """Forwards `reset` and `step` to an environment in a worker process. Threads can step several of these at once."""

    def __init__(self, recipe: bytes, action_space: gym.Space) -> None:
        self.action_space, self._is_busy = action_space, False
        self._unsent = pickle.dumps(recipe)  # sent with the first request, so that all copies start in parallel
        self._process = subprocess.Popen(
            [sys.executable, "-P", worker.__file__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path)},
            start_new_session=True,  # so Ctrl-C reaches only the run, and `close` can kill the worker's children
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.call(functools.partial(_without_objects, methodcaller("reset", seed=seed)))

    def step(self, action: Any) -> Any:
        return self.call(functools.partial(_without_objects, methodcaller("step", action)))

    def call(self, function: Callable[[gym.Env], Any]) -> Any:
        """Returns `function(env)`, computed in the worker process. An error there is raised here."""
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
        """Closes the environment and ends its worker. A worker that is in a step may be stuck, so it is killed."""
        assert self._process.stdin and self._process.stdout
        try:
            if not (self._is_busy or self._process.stdin.closed):
                self._is_busy = True
                self._process.stdin.close()  # which tells the worker to close its environment
                self._process.stdout.read()
                self._is_busy = False
        finally:
            if self._is_busy:
                _end(self._process, seconds=0)
            else:  # Python takes a while to exit, so let all the workers exit in parallel
                threading.Thread(target=_end, args=(self._process, worker.CLOSING_SECONDS)).start()


def _end(process: subprocess.Popen[bytes], seconds: float) -> None:
    """Kills a worker and its child processes, unless the worker exits within `seconds`."""
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


def _without_objects(method: Callable[[gym.Env], Any], env: gym.Env) -> tuple[Any, ...]:
    """Calls `reset` or `step`, and keeps only the numbers in `info`. Other values may not be picklable."""
    *values, info = method(env)
    return *values, {key: v for key, v in info.items() if isinstance(v, int | float | np.generic | np.ndarray)}


def _pickled_registry() -> dict[str, bytes]:
    """Returns Gymnasium's registry as pickles, because a worker never runs the script that registered the user's id."""
    specs = {}
    for name, spec in gym.registry.items():
        with contextlib.suppress(Exception):  # an id that cannot be pickled matters only if the worker makes it
            specs[name] = cloudpickle.dumps(portable_spec(spec))
    return specs


def _make_in_worker(make: Callable[[], gym.Env], specs: dict[str, bytes]) -> gym.Env:
    warnings.filterwarnings("ignore", ".*Overriding environment")  # a module may register its id again on import
    for name, spec in specs.items():
        with contextlib.suppress(Exception):
            gym.registry[name] = pickle.loads(spec)
    return make()

"""Copies of a slow environment, each in a process of its own. Run as a program, this is such a process."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from qcade_core.errors import RunError

Process = subprocess.Popen[bytes]


class Workers:
    """Starts a process for each copy that is wanted, and keeps it for the next evaluation."""

    def __init__(self, make: Callable[[], gym.Env], action_space: gym.Space) -> None:
        """Raises if `make` cannot be pickled."""
        self._make, self._action_space = cloudpickle.dumps(make), action_space
        self._idle: list[Process] = []
        weakref.finalize(self, _end, self._idle)

    def __call__(self) -> "RemoteEnv":
        if self._idle:
            return RemoteEnv(self._idle.pop(), self._idle, self._action_space)
        command = [sys.executable, "-P", __file__]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path)}
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        return RemoteEnv(process, self._idle, self._action_space, self._make)


class RemoteEnv(gym.Env):
    """Waiting for its answer releases the GIL, so threads can step several at once."""

    def __init__(self, process: Process, idle: list[Process], action_space: gym.Space, make: bytes = b"") -> None:
        self._process, self._idle, self.action_space, self._make = process, idle, action_space, make
        self._is_whole = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._call("reset", {"seed": seed})

    def step(self, action: Any) -> Any:
        return self._call("step", {"action": action})

    def close(self) -> None:
        if self._is_whole and not self._make:
            self._idle.append(self._process)
        else:
            self._process.kill()  # it may be stuck in a step, on which a thread waits
            self._process.wait()

    def _call(self, method: str, arguments: dict[str, Any]) -> Any:
        assert self._process.stdin and self._process.stdout
        self._is_whole = False
        try:
            pickle.dump((self._make, method, arguments), self._process.stdin)
            self._process.stdin.flush()
            result = pickle.load(self._process.stdout)
        except (EOFError, OSError):
            raise RunError("An environment's process has died. To see why, add --env-processes off.") from None
        if isinstance(result, BaseException):
            raise result
        self._make, self._is_whole = b"", True
        return result


def _end(processes: list[Process]) -> None:
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=5)  # the end of its input tells it to close its environment
        process.kill()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run saves first, and then ends this
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the environment prints must stay out of the answers
    with contextlib.ExitStack() as opened, contextlib.suppress(BrokenPipeError):
        while requests.peek(1):
            make, method, arguments = pickle.load(requests)
            try:
                if make:
                    env = opened.enter_context(pickle.loads(make)())
                *result, info = getattr(env, method)(**arguments)
                plain = {
                    key: value
                    for key, value in info.items()
                    if isinstance(value, int | float | np.generic | np.ndarray)
                }
                answer = pickle.dumps((*result, plain))
            except Exception as error:
                if not isinstance(error, RunError):
                    error.add_note(f"In the environment's process:\n{traceback.format_exc()}")
                answer = cloudpickle.dumps(error)
            answers.write(answer)
            answers.flush()


if __name__ == "__main__":
    _serve()

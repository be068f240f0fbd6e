"""Turns Ctrl-C and other signals into a request to save and stop.

A signal only sets a flag, and `check` raises where it is safe to stop. If an environment or a callback keeps the run
waiting, that wait is interrupted after a grace period.
"""

import contextlib
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from types import FrameType
from typing import Any, Self, TypeVar

import gymnasium as gym

from qcade_core import callbacks

T = TypeVar("T")

STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
WARNINGS = ("SIGUSR1", "SIGUSR2", "SIGXCPU")  # from schedulers; fatal, unless the user's code handles them
GRACE_SECONDS = 2.0
WAKE_SECONDS = 0.5
DOUBLE_TAP_SECONDS = 1.0  # launchers pass a Ctrl-C on, so one press can arrive twice


class Interrupted(KeyboardInterrupt):
    """Raised where a signal stops the work. `can_save` is false if a second Ctrl-C broke into an update or a save."""

    def __init__(self, signal_number: int, *, can_save: bool = True) -> None:
        super().__init__()
        self.exit_status, self.can_save = 128 + signal_number, can_save


class Interrupts:
    """Handles signals inside a `with` block, and gives the caller's handlers back afterwards."""

    def __init__(self) -> None:
        self.received: int | None = None  # the first signal's number
        self._received_at = 0.0
        self._restore = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():  # no other thread may handle signals
            return self
        for name in (*STOPPING, *WARNINGS):
            number = getattr(signal, name, None)
            if number and _is_ours_to_handle(name, signal.getsignal(number)):
                self._install(number, self._on_signal)
        if hasattr(os, "register_at_fork"):  # an environment's own processes must still die of signals
            os.register_at_fork(after_in_child=self._restore.close)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore.close()

    def check(self) -> None:
        """Raises Interrupted if a signal has arrived. Call it wherever it is safe to stop."""
        if self.received is not None:
            raise Interrupted(self.received)

    def _install(self, number: int, handler: Callable[[int, FrameType | None], None]) -> None:
        previous = signal.signal(number, handler)
        self._restore.callback(signal.signal, number, previous or signal.SIG_DFL)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
            if hasattr(signal, "setitimer"):  # Windows has no timer, so there it takes a second Ctrl-C
                self._install(signal.SIGALRM, self._interrupt_wait)
                self._restore.callback(signal.setitimer, signal.ITIMER_REAL, 0)
                signal.setitimer(signal.ITIMER_REAL, GRACE_SECONDS, GRACE_SECONDS)
        elif number == signal.SIGINT:
            self._interrupt_wait(number, frame)
            if time.monotonic() - self._received_at > DOUBLE_TAP_SECONDS:
                raise Interrupted(self.received, can_save=False)

    def _interrupt_wait(self, number: int, frame: FrameType | None) -> None:
        """Raises Interrupted at once if a signal has come and the run is stuck in an environment or a callback.

        No update is half done at such a point, so the run can be saved. Anywhere else, this does nothing.
        """
        for caller, _ in traceback.walk_stack(frame):
            is_environment = issubclass(type(caller.f_locals.get("self")), gym.Env | gym.vector.VectorEnv)
            if is_environment or caller.f_code in (callbacks.call.__code__, wait_for.__code__):
                self.check()


class EnvThreads(futures.ThreadPoolExecutor):
    """Steps environments in threads. Waiting for them wakes up regularly, since an endless wait can miss a signal."""

    def start_all(self, function: Callable[..., T], *arguments: Iterable[Any]) -> Iterator[T]:
        """Starts `function` on each set of arguments, as `map` does, and returns an iterator over the results."""
        return map(_result, [self.submit(function, *each) for each in zip(*arguments, strict=False)])


def _result(future: futures.Future[T]) -> T:
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(WAKE_SECONDS)
    return future.result()


def wait_for(results: Iterable[T]) -> list[T]:
    """Collects the results of environments that step in other threads. A signal may interrupt this wait."""
    return list(results)


def _is_ours_to_handle(name: str, handler: object) -> bool:
    if name in WARNINGS:
        return handler == signal.SIG_DFL
    return not (name == "SIGHUP" and handler == signal.SIG_IGN)  # as under nohup

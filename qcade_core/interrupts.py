"""Signals ask a run to save and stop.

A signal is noted, and `check` raises where it is safe to stop. An environment that does not return is interrupted
after a grace period. If it is stuck in C code, where no exception reaches it, the run is saved from another thread.
"""

import _thread
import contextlib
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Self, TypeVar

import gymnasium as gym

from qcade_core import callbacks

T = TypeVar("T")

STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
WARNINGS = ("SIGUSR1", "SIGUSR2", "SIGXCPU")  # from schedulers; fatal, unless the user's code handles them
GRACE_SECONDS = 2.0
DOUBLE_TAP_SECONDS = 1.0  # launchers pass a Ctrl-C on, so one press can arrive twice


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int, *, can_save: bool = True) -> None:
        super().__init__()
        self.exit_status = 128 + signal_number
        self.can_save = can_save  # false where a second Ctrl-C broke into an update or a save


class Interrupts:
    """Handles signals inside a `with` block. `rescue` saves the work while the main thread is stuck."""

    def __init__(self, rescue: Callable[[], None] | None = None) -> None:
        self._rescue = rescue
        self.received: int | None = None  # the first signal's number
        self._received_at = 0.0
        self._overdue = False
        self._handled: list[int] = []
        self._rescuing = threading.RLock()
        self._left = threading.Event()
        self._restore = contextlib.ExitStack()  # gives the caller's handlers back
        self._watcher = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():  # no other thread may handle signals
            return self
        _active.append(self)
        self._restore.callback(_active.remove, self)
        for name in (*STOPPING, *WARNINGS):
            if (number := getattr(signal, name, None)) and _is_ours_to_handle(name, signal.getsignal(number)):
                self._handled.append(number)
                self._restore.callback(signal.signal, number, signal.signal(number, self._handle) or signal.SIG_DFL)
        if self._rescue:
            # Python writes each signal's number here at once, even when it cannot run the handler.
            receiver, sender = map(self._watcher.enter_context, socket.socketpair())
            sender.setblocking(False)
            self._restore.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
            thread = threading.Thread(target=self._watch, args=(receiver, self._rescue), daemon=True)
            thread.start()
            self._watcher.callback(thread.join)
            self._watcher.callback(sender.shutdown, socket.SHUT_WR)
        return self

    def __exit__(self, *_: object) -> None:
        self._left.set()
        with self._watcher:
            self._restore.close()

    def check(self) -> None:
        """Called where it is safe to stop."""
        if self.received is not None:
            raise Interrupted(self.received)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        with self._rescuing:  # the learner must stand still while it is saved
            if self.received is None:
                self.received, self._received_at = number, time.monotonic()
            elif _in_users_code(frame):
                if number == signal.SIGINT or self._overdue:
                    raise Interrupted(self.received)
            elif self._overdue:  # the environment returned just in time
                self._overdue = False
            elif number == signal.SIGINT and time.monotonic() - self._received_at > DOUBLE_TAP_SECONDS:
                raise Interrupted(self.received, can_save=False)

    def _watch(self, receiver: socket.socket, rescue: Callable[[], None]) -> None:
        main = threading.main_thread().ident or 0
        while data := receiver.recv(1):
            number, before = data[0], sys._current_frames()[main]
            while number in self._handled and not self._left.wait(GRACE_SECONDS):
                frame = sys._current_frames()[main]
                if self.received is None and frame is not before:  # it was meant for a child, just forked
                    break
                if not _in_users_code(frame):
                    continue
                if self.received is not None and not self._overdue:
                    self._overdue = True
                    _wake(main, number)
                    continue
                with self._rescuing:
                    self.received, self._overdue = self.received or number, True
                    rescue()
                    if number != signal.SIGINT or not hasattr(sys, "ps1"):  # Ctrl-C never ends a notebook's kernel
                        os._exit(128 + number)
                return


def wait_for(results: Iterable[T]) -> list[T]:
    """Collects the results of environments that step in other threads. A signal may break into this wait."""
    return list(results)


def _wake(main_thread: int, number: int) -> None:
    """Runs the handler again, breaking into a sleep or a read."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(main_thread, number)
    else:
        _thread.interrupt_main()


def _is_ours_to_handle(name: str, handler: object) -> bool:
    if name in WARNINGS:
        return handler == signal.SIG_DFL
    return not (name == "SIGHUP" and handler == signal.SIG_IGN)  # as under nohup


def _in_users_code(frame: FrameType | None) -> bool:
    """Whether an environment or a callback is running. The learner is then between two of its own operations."""
    return frame is not None and any(
        outer.f_code in (callbacks.call.__code__, wait_for.__code__)
        or issubclass(type(outer.f_locals.get("self")), gym.Env | gym.vector.VectorEnv)
        for outer, _ in traceback.walk_stack(frame)
    )


def _restore_in_child() -> None:
    """An environment's own processes must die of signals as they would anywhere."""
    while _active:
        _active[-1]._restore.close()


_active: list[Interrupts] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_in_child)

"""Shares a batch of images among threads. The results do not depend on how many threads there are."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

Result = TypeVar("Result")


class KernelThreads:
    """Runs the sparse kernels on the network's `own` cores and, while it is `borrowing`, on `spare` ones too."""

    def __init__(self, own: int = 1, spare: int = 0) -> None:
        self._own, self._most = own, own + spare
        self._usable = own

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # a target network runs on the same threads

    @contextlib.contextmanager
    def borrowing(self) -> Iterator[None]:
        self._usable = self._most
        try:
            yield
        finally:
            self._usable = self._own

    def map(self, function: Callable[[slice], Result], count: int, size: int) -> list[Result]:
        """Calls `function` on each slice of `size` of the `count` images. A thread that is free takes the next one."""
        shares = [slice(start, start + size) for start in range(0, count, size)]
        waiting, results = iter(enumerate(shares)), {}

        def work() -> None:
            for index, share in waiting:
                results[index] = function(share)

        helpers = min(self._usable, len(shares)) - 1
        started = [_pool(self._most - 1, os.getpid()).submit(work) for _ in range(helpers)]
        work()
        for helper in started:
            if not helper.cancel():
                helper.result()
        return [results[index] for index in range(len(shares))]


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Returns one pool for each size and process. A forked process cannot use the threads of its parent."""
    return ThreadPoolExecutor(threads)

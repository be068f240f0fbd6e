"""Compiles functions with Numba, and caches the machine code on disk where it can."""

import contextlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(**options: Any) -> Callable[[Function], Function]:
    """Returns `numba.njit(cache=True, **options)` as a decorator, which skips the cache if no folder is writable."""

    def decorate(function: Function) -> Function:
        try:
            compiled = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Numba found no folder that it may write to
            return cast(Function, numba.njit(**options)(function))
        if hasattr(compiled, "stats"):  # not under NUMBA_DISABLE_JIT
            _drop_stale_index(Path(inspect.getfile(function)), function.__name__, Path(compiled.stats.cache_path))
        return cast(Function, compiled)

    return decorate


def _drop_stale_index(source: Path, name: str, cache: Path) -> None:
    """Deletes a function's Numba cache if its source file is newer, since Numba can fail on an outdated cache."""
    for index in cache.glob(f"{source.stem}.{name}-*.nbi"):
        with contextlib.suppress(OSError):  # another process may be doing the same
            if index.stat().st_mtime < source.stat().st_mtime:
                index.unlink()

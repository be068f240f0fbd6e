"""Compiles functions with Numba, and caches the machine code where it can."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit(cache=True, **options)`. With no writable cache folder, each process compiles for itself."""

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # Numba found no folder that it may write to
            return cast(Function, numba.njit(**options)(function))

    return decorate

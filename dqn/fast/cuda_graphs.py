"""Replays a function as a CUDA graph, which turns its hundreds of kernel launches into one."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

WARM_UP_CALLS = 3
Result = TypeVar("Result")


@contextlib.contextmanager
def without_trace(tensors: Iterable[Tensor], device: torch.device) -> Iterator[None]:
    """Puts these tensors and the random generators back afterwards."""
    saved = [(tensor.detach(), tensor.detach().clone()) for tensor in tensors]
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield
    for tensor, before in saved:
        tensor.copy_(before)


def side_by_side(first: Callable[[], Result], second: Callable[[], Result]) -> tuple[Result, Result]:
    """Runs both on CUDA at once, since small kernels leave most of it idle. Neither may change what the other reads."""
    main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
    side.wait_stream(main)
    result = first()
    with torch.cuda.stream(side):
        other = second()
    main.wait_stream(side)
    return result, other


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class OnDevice:
    """Calls `function` with its arguments on `device`: as a graph, if asked, from the first call on.

    The function must keep its shapes, read nothing back to the host, and change only the tensors of `state`.
    A graph's result is overwritten by the next call.
    """

    def __init__(
        self, function: Callable[..., Tensor], device: torch.device, graph: bool, state: Iterable[Tensor]
    ) -> None:
        self._function, self._device, self.state = function, device, list(state)
        self._graphed = graph and device.type == "cuda"
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Tensor | None) -> Tensor:
        if not self._graphed:
            return self._function(*self._moved(arguments))
        if self._graph is None:
            self._graph = self._capture(arguments)
        for place, argument in zip(self._arguments, arguments, strict=True):
            if place is not None and argument is not None:
                place.copy_(argument.pin_memory() if argument.is_cpu else argument, non_blocking=True)
        self._graph.replay()
        return self._result

    def _moved(self, arguments: tuple[Tensor | None, ...]) -> list[Tensor | None]:
        return [None if argument is None else argument.to(self._device) for argument in arguments]

    def _capture(self, arguments: tuple[Tensor | None, ...]) -> torch.cuda.CUDAGraph:
        self._arguments = [None if moved is None else moved.clone() for moved in self._moved(arguments)]
        side = torch.cuda.Stream()
        with without_trace(self.state, self._device):  # cuDNN and the allocator settle in the first calls
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(WARM_UP_CALLS):
                    self._function(*self._arguments)
            torch.cuda.current_stream().wait_stream(side)
        gc.collect()  # an earlier run's graph would spoil the capture if it were freed during it
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            self._result = self._function(*self._arguments)
        return graph

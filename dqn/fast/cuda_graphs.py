"""Speeds up CUDA: a graph replays a function's many kernel launches as one, and a second stream runs the target."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from dqn.losses import Loss, LossFunction, QFunction
from dqn.networks.heads import Prediction
from dqn.replay.buffer import Batch

WARM_UP_CALLS = 3


def with_target_stream(loss_fn: LossFunction) -> LossFunction:
    """Wraps a loss so that the target network runs at the same time as the online one, on a second CUDA stream."""

    def wrapped(batch: Batch, online: QFunction, target: QFunction) -> Loss:
        main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
        side.wait_stream(main)
        with torch.cuda.stream(side):
            target_out = target(batch.next_observations)

        def prefetched(observations: Tensor) -> Prediction:
            main.wait_stream(side)
            return target_out if observations is batch.next_observations else target(observations)

        return loss_fn(batch, online, prefetched)

    return wrapped


@contextlib.contextmanager
def restoring(tensors: Iterable[Tensor], device: torch.device) -> Iterator[None]:
    """Restores the values of these tensors, and torch's random generators, on exit."""
    saved = [(tensor.detach(), tensor.detach().clone()) for tensor in tensors]
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield
    for tensor, before in saved:
        tensor.copy_(before)


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class OnDevice:
    """Calls `function` with its tensor arguments moved to `device`. While `use_graph` is true, it runs as a CUDA graph.

    For a graph, the function must keep its shapes, read nothing back to the host, and change only the tensors of
    `state`. Its other arguments must not change between calls. A graph's result is overwritten by the next call.
    """

    def __init__(
        self, function: Callable[..., Any], device: torch.device, use_graph: bool, state: Iterable[Tensor]
    ) -> None:
        self._function, self._device, self.state = function, device, list(state)
        self.use_graph = use_graph
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Any) -> Any:
        if not self.use_graph:
            return self._function(*self._moved(arguments))
        if self._graph is None:
            self._graph = self._capture(arguments)
        for place, argument in zip(self._arguments, arguments, strict=True):
            if isinstance(argument, Tensor):
                place.copy_(argument.pin_memory() if argument.is_cpu else argument, non_blocking=True)
        self._graph.replay()
        return self._result

    def _moved(self, arguments: tuple[Any, ...]) -> list[Any]:
        return [argument.to(self._device) if isinstance(argument, Tensor) else argument for argument in arguments]

    def _capture(self, arguments: tuple[Any, ...]) -> torch.cuda.CUDAGraph:
        self._arguments = [moved.clone() if isinstance(moved, Tensor) else moved for moved in self._moved(arguments)]
        side = torch.cuda.Stream()
        with restoring(self.state, self._device):  # cuDNN and the allocator settle in the first calls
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

"""Runs a function as a graph: its kernels are recorded once, and later calls replay them without its Python code."""

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor

from dqn.fast.cpu_graph import CPUGraph

WARM_UP_CALLS = 3
GraphKind = Literal["cuda", "cpu"]


@contextlib.contextmanager
def restoring(tensors: Iterable[Tensor], device: torch.device) -> Iterator[None]:
    """Restores the values of these tensors, and torch's random generators, on exit."""
    saved = [(tensor.detach(), tensor.detach().clone()) for tensor in tensors]
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield
    for tensor, before in saved:
        tensor.copy_(before)


class OnDevice:
    """Calls `function` with its tensor arguments moved to `device`. Unless `graph` is None, it runs as a graph.

    For a graph, the function must keep its shapes, read nothing back to the host, and change only the tensors of
    `state`. Its other arguments must not change between calls. A graph's result is overwritten by the next call.
    """

    def __init__(
        self, function: Callable[..., Any], device: torch.device, graph: GraphKind | None, state: Iterable[Tensor]
    ) -> None:
        self._function, self._device, self.state = function, device, list(state)
        self.graph = graph
        self._recorded: torch.cuda.CUDAGraph | CPUGraph | None = None

    def __call__(self, *arguments: Any) -> Any:
        if not self.graph:
            return self._function(*self._moved(arguments))
        if self._recorded is None:
            self._arguments = [each.clone() if isinstance(each, Tensor) else each for each in self._moved(arguments)]
            self._recorded = self._record_on_cuda() if self.graph == "cuda" else self._record_on_cpu()
        for place, argument in zip(self._arguments, arguments, strict=True):
            if isinstance(argument, Tensor):
                is_upload = self.graph == "cuda" and argument.is_cpu
                place.copy_(argument.pin_memory() if is_upload else argument, non_blocking=True)
        self._recorded.replay()
        return self._result

    def _moved(self, arguments: tuple[Any, ...]) -> list[Any]:
        return [argument.to(self._device) if isinstance(argument, Tensor) else argument for argument in arguments]

    def _record_on_cpu(self) -> CPUGraph:
        with restoring(self.state, self._device), CPUGraph() as graph:
            self._result = self._function(*self._arguments)
        return graph

    def _record_on_cuda(self) -> torch.cuda.CUDAGraph:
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

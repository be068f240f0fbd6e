"""CUDA graphs, which turn a function's hundreds of kernel launches into one, and a second stream for the target."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from dqn.agent import Agent
from dqn.envs.frame_stack import FrameStack
from dqn.losses import Loss, LossFunction, Network
from dqn.networks.heads import Prediction
from dqn.replay.buffer import Batch, Replay

WARM_UP_CALLS = 3


def capture(agent: Agent, replay: Replay, stack: FrameStack, device: torch.device, graphs: bool) -> None:
    """Replaces acting, learning and storing by `OnDevice` wrappers of the very same methods."""
    changing = [*agent.tensors().values(), agent.metrics.sums, *replay.priorities.tensors().values()]
    on_device: Callable[..., Any] = functools.partial(OnDevice, device=device, graph=graphs)
    stack.push = on_device(stack.push, state=[stack.observations])  # type: ignore[method-assign]
    agent.action_values = on_device(agent.action_values, state=[])  # type: ignore[method-assign]
    if replay.device == device:
        replay.write = on_device(replay.write, state=[])  # type: ignore[method-assign]  # writing twice does no harm
        update = on_device(functools.partial(agent.learn_from, replay), state=changing)
        agent.learn_from = lambda replay: update()  # type: ignore[method-assign]
    else:  # replay is on the host, and each batch is uploaded
        learn = agent.learn
        uploaded = on_device(lambda *parts: learn(Batch(*parts)), state=changing)
        agent.learn = lambda batch: uploaded(*batch)  # type: ignore[method-assign]


def with_target_stream(loss_fn: LossFunction) -> LossFunction:
    """Runs the target network on the next observations beside the online pass: small kernels leave a GPU idle."""

    def wrapped(batch: Batch, online: Network, target: Network) -> Loss:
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
    """Puts these tensors and the random generators back afterwards."""
    saved = [(tensor.detach(), tensor.detach().clone()) for tensor in tensors]
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield
    for tensor, before in saved:
        tensor.copy_(before)


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class OnDevice:
    """Calls `function` with its arguments on `device`: as a graph, if asked, from the first call on.

    The function must keep its shapes, read nothing back to the host, and change only the tensors of `state`.
    A graph's result is overwritten by the next call.
    """

    def __init__(
        self, function: Callable[..., Any], device: torch.device, graph: bool, state: Iterable[Tensor]
    ) -> None:
        self._function, self._device, self.state = function, device, list(state)
        self._graphed = graph
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Tensor | None) -> Any:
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

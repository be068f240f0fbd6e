"""CUDA graphs on a CPU. A graph records torch's operations, and replays them without the Python code between them.

That shows what capture freezes or refuses. It cannot show missing kernels, races or speed.
"""

import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dqn.fast import target_stream
from dqn.fast.path import FastPath


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Graph(TorchDispatchMode):
    replays = 0  # by all graphs

    def __init__(self):
        super().__init__()
        self._operations, self._overwritten = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, schema = kwargs or {}, operation._schema
        if torch.Tag.data_dependent_output in operation.tags or "lift_fresh" in schema.name:
            raise RuntimeError(f"{operation} goes between the host and the device during capture")
        values = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        written = tensors_in([values.get(a.name) for a in schema.arguments if a.alias_info and a.alias_info.is_write])
        self._overwritten += [(tensor.detach(), tensor.clone()) for tensor in written]
        result = operation(*args, **kwargs)
        inputs = {tensor.untyped_storage().data_ptr() for tensor in tensors_in(values)}
        made = [None if t.untyped_storage().data_ptr() in inputs else t.detach() for t in tensors_in(result)]
        if torch.Tag.inplace_view not in operation.tags and (written or any(t is not None for t in made)):
            self._operations.append((operation, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs)), made))
        return result

    @contextlib.contextmanager
    def capturing(self, stream):
        """A real capture runs nothing, so what this one ran is undone."""
        with torch.random.fork_rng([]), self:
            yield
        for tensor, before in reversed(self._overwritten):
            tensor.copy_(before)

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for operation, args, kwargs, made in self._operations:
            for place, value in zip(made, tensors_in(operation(*args, **kwargs)), strict=True):
                if place is not None:
                    place.copy_(value)


@contextlib.contextmanager
def pretend_cuda():
    """Learners take the shortcuts that they would on CUDA, while their tensors stay on the CPU."""
    choose = FastPath.choose

    def as_on_cuda(config, task, device, *rest, **named):
        return choose(config, task, torch.device("cuda"), *rest, **named)

    with (
        mock.patch.object(FastPath, "choose", as_on_cuda),
        mock.patch.object(target_stream, "_side_stream", mock.Mock()),
        mock.patch.object(torch.Tensor, "pin_memory", torch.Tensor.clone),
        mock.patch.multiple(
            torch.cuda,
            CUDAGraph=Graph,
            graph=Graph.capturing,
            Stream=mock.Mock(),
            stream=contextlib.nullcontext,
            current_stream=mock.Mock(),
            current_device=lambda: 0,
            get_device_name=lambda: "Pretend GPU",
            is_bf16_supported=lambda **_: False,
        ),
    ):
        yield

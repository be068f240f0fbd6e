"""Does on a CPU what a CUDA graph does on a GPU: it records the kernels that a function runs, and replays only those.

A small network's update spends most of its time in Python, autograd and memory allocation. A replay skips all three.
Each kernel writes to the memory that it had while it was recorded, so views need no replay either.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Operator = Any  # one overload of a torch operator, such as torch.ops.aten.add.Tensor


class CPUGraph(TorchDispatchMode):
    """Records the operators that run inside its `with` block, backward passes included."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else torch imports its compiler, which takes seconds

    def replay(self) -> None:
        with torch.inference_mode():
            for call in self._calls:
                call()

    def __torch_dispatch__(self, operator: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        assert torch.Tag.data_dependent_output not in operator.tags, f"a graph would freeze the result of {operator}"
        result = operator(*args, **kwargs or {})
        # Aliases keep their shapes, even if the function goes on to change a tensor's in place.
        args, kwargs, outputs = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, tree_leaves(result)))
        if torch.Tag.inplace_view in operator.tags or _is_view(operator, args, outputs):
            return result
        if operator._schema.is_mutable:
            self._calls.append(functools.partial(operator, *args, **kwargs))
        elif (variant := _out_variant(operator)) and all(output is not None for output in outputs):
            names = [argument.name for argument in variant._schema.arguments if argument.is_out]
            self._calls.append(functools.partial(variant, *args, **kwargs, **dict(zip(names, outputs, strict=True))))
        else:
            self._calls.append(functools.partial(_copy_into, outputs, functools.partial(operator, *args, **kwargs)))
        return result


def _is_view(operator: Operator, args: Any, outputs: list[Tensor | None]) -> bool:
    """Returns whether the operator computed nothing, and only looks at its first argument's memory in a new way."""
    if operator._schema.is_mutable or not (outputs and isinstance(args[0], Tensor) and outputs[0] is not None):
        return False
    return outputs[0].untyped_storage().data_ptr() == args[0].untyped_storage().data_ptr()


@functools.cache
def _out_variant(operator: Operator) -> Operator | None:
    """Returns the overload that takes the same arguments and writes to given tensors, if there is one."""

    def inputs(overload: Operator) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in overload._schema.arguments if not argument.is_out]

    for name in operator.overloadpacket.overloads():
        overload = getattr(operator.overloadpacket, name)
        outputs = [str(argument.type) for argument in overload._schema.arguments if argument.is_out]
        if {*outputs} == {"Tensor"} and inputs(overload) == inputs(operator):
            return overload
    return None


def _copy_into(outputs: list[Tensor | None], compute: Callable[[], Any]) -> None:
    result = compute()
    for output, value in zip(outputs, [result] if isinstance(result, Tensor) else result, strict=True):
        if output is not None:
            output.copy_(value)

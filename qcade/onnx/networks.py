"""A Q-network as ONNX, through torch's exporter."""

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterator

import numpy as np
import onnx
import torch
from onnxscript import ir
from torch import Tensor, nn

from dqn.networks.parts import Parts
from dqn.policy import NetworkPolicy
from qcade.onnx.tables import BATCH, OPSET, OUTPUT, add_known_masks
from qcade_core.errors import UserError


def network_model(policy: NetworkPolicy, example: dict[str, np.ndarray]) -> onnx.ModelProto:
    """`example` holds two or more observations for each input: torch would take a batch of one for a fixed size."""
    try:
        with _quietly():
            program = torch.onnx.export(
                _QValues(policy.network, policy.reward_unit or 1).eval(),
                (tuple(map(torch.from_numpy, example.values())),),
                input_names=list(example),
                output_names=[OUTPUT],
                dynamic_shapes=(tuple({0: BATCH} for _ in example),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise UserError(f"ONNX cannot express this network ({reason}). Use plainer layers in the torso.") from error
    assert program is not None
    for node in ir.traversal.RecursiveGraphIterator(program.model.graph):
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    model = program.model_proto
    if (seen := policy.action_masks) is not None and policy.mask_use != "varying":
        add_known_masks(model.graph, policy.spaces, seen | ~seen.any(1, keepdims=True))
    return model


class _QValues(nn.Module):
    def __init__(self, network: nn.Module, reward_unit: float) -> None:
        super().__init__()
        self._reward_unit = reward_unit
        self.network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        for name, layer in list(self.network.named_modules()):
            if isinstance(layer, nn.AdaptiveMaxPool2d):
                self.network.set_submodule(name, _GatheredMaxPool(layer))

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        observations = list(inputs) if isinstance(self.network.inputs, Parts) else inputs[0]
        return self.network(observations).q * self._reward_unit


class _GatheredMaxPool(nn.Module):
    """Exactly AdaptiveMaxPool2d, whose uneven windows ONNX lacks. A short window repeats its last element."""

    def __init__(self, pool: nn.AdaptiveMaxPool2d) -> None:
        super().__init__()
        sides = pool.output_size
        self._sides = tuple(sides) if isinstance(sides, tuple | list) else (sides, sides)

    def forward(self, x: Tensor) -> Tensor:
        for axis, side in enumerate(self._sides, 2):
            size = x.shape[axis]
            side = side or size
            windows = [range(i * size // side, -(-(i + 1) * size // side)) for i in range(side)]
            longest = max(map(len, windows))
            places = [window[min(k, len(window) - 1)] for window in windows for k in range(longest)]
            x = x.index_select(axis, torch.tensor(places)).unflatten(axis, (side, longest)).amax(axis + 1)
        return x


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations, and of torchvision's absence."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)

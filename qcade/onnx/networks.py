"""Converts a policy's network to ONNX, through torch's exporter."""

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import torch
from onnxscript import ir
from torch import Tensor, nn

from dqn.fast.path import use_plain_torso
from dqn.networks.parts import Parts
from dqn.policy import NetworkPolicy
from qcade.onnx.graphs import BATCH, OPSET, add_known_masks
from qcade.onnx.inputs import NEXT_MEMORY, Normaliser
from qcade_core.errors import UserError


def network_model(
    policy: NetworkPolicy, example: dict[str, np.ndarray], normaliser: Normaliser | None
) -> onnx.ModelProto:
    """Returns the policy as an ONNX model. `example` needs two or more rows, or the batch size would be fixed."""
    try:
        with _quietly():
            program = torch.onnx.export(
                _QValues(policy, normaliser).eval(),
                (tuple(map(torch.from_numpy, example.values())),),
                input_names=list(example),
                output_names=["scores", NEXT_MEMORY] if policy.has_memory else None,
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
        node.metadata_props.clear()  # stack traces, with the paths of the user's files
    model = program.model_proto
    seen = policy.action_masks
    if seen is not None and policy.mask_use != "varying":
        add_known_masks(model.graph, policy.spaces, seen | ~seen.any(1, keepdims=True))
    return model


class _QValues(nn.Module):
    def __init__(self, policy: NetworkPolicy, normaliser: Normaliser | None) -> None:
        super().__init__()
        self._normaliser = [torch.as_tensor(values) for values in normaliser or ()]
        self._reward_unit = policy.reward_unit or 1
        self.network = copy.deepcopy(policy.network).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        use_plain_torso(self.network, policy.spaces.observation)
        for name, layer in list(self.network.named_modules()):
            if isinstance(layer, nn.AdaptiveMaxPool2d):
                self.network.set_submodule(name, _GatheredMaxPool(layer))

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor | tuple[Tensor, Tensor]:
        if not self.network.memory:
            scores, *_ = self.network(self._observations(inputs))  # Q-values, or logits
            return scores * self._reward_unit
        *seen, memory, action, reward = inputs
        prediction, memory = self.network.step(self._observations(seen), action, reward / self._reward_unit, memory)
        return prediction.q * self._reward_unit, memory

    def _observations(self, inputs: Sequence[Tensor]) -> Tensor | list[Tensor]:
        observations = list(inputs) if isinstance(self.network.inputs, Parts) else inputs[0]
        if self._normaliser:
            mean, deviation = self._normaliser
            observations = (inputs[0] - mean) / deviation
        return observations


class _GatheredMaxPool(nn.Module):
    """Computes the same as AdaptiveMaxPool2d by gathering each window, because ONNX has no uneven pooling windows."""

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
    """Hides the exporter's warnings about its own deprecations and about torchvision being absent."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)

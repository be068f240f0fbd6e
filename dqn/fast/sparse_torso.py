"""The pooled torso on a CPU, through `sparse_kernels`: the same features and gradients as torch's layers give."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dqn.fast import sparse_kernels
from dqn.fast.sparse_kernels import BLOCK
from dqn.networks.layers import PooledConv2d
from dqn.networks.pixels import BACKGROUND_SHARE, Pixels
from dqn.networks.q_network import QNetwork

LEAST_SHARE = 16  # images; fewer are not worth handing to a thread
Result = TypeVar("Result")


class Stage(NamedTuple):
    """A `PooledConv2d` as arrays."""

    weight: np.ndarray  # [O, K, K, C]
    table: np.ndarray  # the same, in the order that the forward kernel reads it
    threshold: np.ndarray
    stride: int
    pool: int
    shape: tuple[int, int, int]  # of one output, [H, W, O]


class SparseTorso:
    """Stands for `network.torso(network.inputs(observations))`. Each thread takes a share of the batch."""

    def __init__(self, threads: int) -> None:
        self._threads, self._helpers = threads, ThreadPoolExecutor(max(1, threads - 1))

    def __call__(self, network: QNetwork, observations: Tensor) -> Tensor:
        layers = [layer for layer in network.torso if isinstance(layer, PooledConv2d)]
        tensors = [tensor for layer in layers for tensor in (layer.weight, layer.threshold)]
        assert isinstance(network.inputs, Pixels)
        features = _Stages.apply(self, _images(network.inputs, observations), layers, *tensors)
        for layer in list(network.torso)[len(layers) :]:
            features = layer(features)
        return features

    def shares(self, count: int) -> list[slice]:
        parts = max(1, min(self._threads, count // LEAST_SHARE))
        return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]

    def each(self, function: Callable[[slice], Result], shares: list[slice]) -> list[Result]:
        others = self._helpers.map(function, shares[1:])
        return [function(shares[0]), *others]


class _Stages(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, torso: SparseTorso, image: Tensor, layers: list[PooledConv2d], *_: Tensor) -> Tensor:
        count, height, width, channels = image.shape
        # The kernels take whole vectors. Zeros on the right are the convolution's own padding.
        group = 4 if layers[0].stride[0] == 2 else BLOCK
        if channels % group or width * channels % BLOCK:
            image = F.pad(image, (0, -channels % group, 0, -width % (BLOCK // group)))
        stages, images, winners = [], [image.contiguous().numpy()], []
        for layer in layers:
            stages.append(_stage(layer, height, width, images[-1].shape[3]))
            height, width, depth = stages[-1].shape
            images.append(_empty(count, height, width, depth))
            winners.append(np.empty((count, height, width, depth // BLOCK, 2), np.uint32))

        def run(share: slice) -> None:
            for index, (_, table, threshold, stride, pool, _) in enumerate(stages):
                inputs, outputs = images[index][share], images[index + 1][share]
                sparse_kernels.forward(inputs, table, np.abs(threshold), stride, pool, outputs, winners[index][share])

        torso.each(run, torso.shares(count))
        context.saved = torso, stages, images, winners, channels
        return torch.from_numpy(images[-1]).permute(0, 3, 1, 2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        torso, stages, images, winners, channels = context.saved
        d_features = gradient.permute(0, 2, 3, 1).contiguous().numpy()

        def run(share: slice) -> list[np.ndarray]:
            d_outputs = d_features[share]
            results: list[np.ndarray] = []
            for index, (weight, _, threshold, stride, pool, _) in reversed(list(enumerate(stages))):
                inputs, outputs, won = images[index][share], images[index + 1][share], winners[index][share]
                d_inputs, d_weight, d_threshold = _empty(*inputs.shape), _empty(*weight.shape), np.zeros_like(threshold)
                d_weight.fill(0)
                sparse_kernels.backward(
                    inputs, weight, stride, pool, outputs, won, d_outputs, d_inputs, d_weight, d_threshold
                )
                results = [d_weight.transpose(0, 3, 1, 2), d_threshold * np.sign(threshold), *results]
                d_outputs = d_inputs
            return results

        by_share = torso.each(run, torso.shares(len(d_features)))
        first, *later = (torch.from_numpy(functools.reduce(np.add, parts)) for parts in zip(*by_share, strict=True))
        return None, None, None, first[:, :channels], *later


def _images(inputs: Pixels, observations: Tensor) -> Tensor:
    """`inputs(observations)` as [B, H, W, C]."""
    channels, height, width = inputs.shape
    if not (inputs.motion and observations.dtype == torch.uint8 and observations.shape[1:] == (4, height, width)):
        return inputs(observations).permute(0, 2, 3, 1)
    count = len(observations)
    frames, images = observations.numpy().reshape(count, channels, -1), _empty(count, height * width * channels)
    background = inputs.background.numpy()[..., -1].flatten()
    sparse_kernels.motion(frames, background, np.float32(inputs.scale.item()), np.float32(BACKGROUND_SHARE), images)
    return torch.from_numpy(images.reshape(count, height, width, channels))


def _stage(layer: PooledConv2d, height: int, width: int, channels: int) -> Stage:
    weight, stride = layer.weight.detach().numpy().transpose(0, 2, 3, 1), layer.stride[0]
    if channels > weight.shape[3]:
        weight = np.pad(weight, [(0, 0), (0, 0), (0, 0), (0, channels - weight.shape[3])])
    weight, table = np.ascontiguousarray(weight), _empty(weight.size)
    sparse_kernels.gather(weight.reshape(-1), _table_order(weight.shape, stride), table)
    shape = (height // stride // layer.pool, width // stride // layer.pool, len(weight))
    return Stage(weight, table, layer.threshold.detach().numpy(), stride, layer.pool, shape)


@functools.cache
def _table_order(shape: tuple[int, ...], stride: int) -> np.ndarray:
    """Where each entry of a table lies in a weight. The kernel is mirrored, since inputs are spread over outputs."""
    _, size, _, channels = shape
    places = np.arange(math.prod(shape), dtype=np.uint32).reshape(-1, BLOCK, size, size, channels)[:, :, ::-1, ::-1]
    if stride == 1:
        return places.transpose(0, 2, 4, 3, 1).flatten()
    return places.reshape(-1, BLOCK, 2, 2, 2, 2, channels).transpose(0, 3, 5, 6, 2, 4, 1).flatten()


def _empty(*shape: int) -> np.ndarray:
    return torch.empty(shape, dtype=torch.float32).numpy()  # unlike NumPy's, it begins on a cache line

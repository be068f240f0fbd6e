"""The pooled torso on a CPU, through `sparse_kernels`: the same features and gradients as torch's layers give."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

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


class Stage(NamedTuple):
    """A `PooledConv2d` as arrays."""

    weight: np.ndarray  # [O, K, K, C]
    threshold: np.ndarray
    stride: int
    pool: int


class SparseTorso:
    """Stands for `network.torso(network.inputs(observations))`. Each thread takes a share of the batch."""

    def __init__(self, threads: int) -> None:
        self._threads, self._helpers = threads, ThreadPoolExecutor(max(1, threads - 1))

    def __call__(self, network: QNetwork, observations: Tensor) -> Tensor:
        inputs, later, stages, tensors = network.inputs, list(network.torso), [], []
        assert isinstance(inputs, Pixels)
        while isinstance(layer := later[0], PooledConv2d):
            tensors += [layer.weight, layer.threshold]
            weight, threshold = (tensor.detach().numpy() for tensor in tensors[-2:])
            weight = np.ascontiguousarray(weight.transpose(0, 2, 3, 1))  # as it is stored, so nothing is copied
            stages.append(Stage(weight, threshold, layer.stride[0], layer.pool))
            del later[0]
        features = _Stages.apply(self._each_share, _images(inputs, observations), stages, *tensors)
        for layer in later:
            features = layer(features)
        return features

    def _each_share(self, function: Callable[[slice], Any], count: int) -> list[Any]:
        parts = min(self._threads, count // LEAST_SHARE)
        if parts < 2:
            return [function(slice(None))]
        first, *others = (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))
        results = self._helpers.map(function, others)
        return [function(first), *results]


class _Stages(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, each_share: Any, image: np.ndarray, stages: list[Stage], *_: Tensor) -> Tensor:
        count, height, width, channels = image.shape
        # The kernels take whole vectors. Zeros on the right are the convolution's own padding.
        group = 4 if stages[0].stride == 2 else BLOCK
        if channels % group or width * channels % BLOCK:
            image = F.pad(torch.from_numpy(image), (0, -channels % group, 0, -width % (BLOCK // group))).numpy()
            weight = F.pad(torch.from_numpy(stages[0].weight), (0, -channels % group)).numpy()
            stages = [stages[0]._replace(weight=weight), *stages[1:]]
        images, tables, winners = [image], [], []
        for weight, _threshold, stride, pool in stages:
            height, width = height // stride // pool, width // stride // pool
            images.append(_empty(count, height, width, len(weight)))
            winners.append(np.empty((count, height, width, len(weight) // BLOCK, 2), np.uint32))
            tables.append(_empty(weight.size))
            sparse_kernels.gather(weight, _table_order(weight.shape, stride), tables[-1])

        def run(share: slice) -> None:
            for i, (_, threshold, stride, pool) in enumerate(stages):
                inputs, outputs = images[i][share], images[i + 1][share]
                sparse_kernels.forward(inputs, tables[i], threshold, stride, pool, outputs, winners[i][share])

        each_share(run, count)
        context.saved = each_share, stages, images, winners, channels
        return torch.from_numpy(images[-1].transpose(0, 3, 1, 2))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        each_share, stages, images, winners, channels = context.saved
        d_features = np.ascontiguousarray(gradient.numpy().transpose(0, 2, 3, 1))

        def run(share: slice) -> list[np.ndarray]:
            d_outputs = d_features[share]
            results: list[np.ndarray] = []
            for i, (weight, threshold, stride, pool) in reversed(list(enumerate(stages))):
                inputs, outputs, won = images[i][share], images[i + 1][share], winners[i][share]
                d_inputs, d_weight, d_threshold = _empty(*inputs.shape), _empty(*weight.shape), np.zeros_like(threshold)
                d_weight.fill(0)
                sparse_kernels.backward(
                    inputs, weight, stride, pool, outputs, won, d_outputs, d_inputs, d_weight, d_threshold
                )
                results = [d_weight.transpose(0, 3, 1, 2), d_threshold * np.sign(threshold), *results]
                d_outputs = d_inputs
            return results

        by_share = each_share(run, len(d_features))
        first, *later = (functools.reduce(np.add, parts) for parts in zip(*by_share, strict=True))
        return None, None, None, *map(torch.from_numpy, [first[:, :channels], *later])


def _images(inputs: Pixels, observations: Tensor) -> np.ndarray:
    """`inputs(observations)` as [B, H, W, C]."""
    channels, height, width = inputs.shape
    if not (inputs.motion and observations.dtype == torch.uint8 and observations.shape[1:] == (4, height, width)):
        return inputs(observations).permute(0, 2, 3, 1).contiguous().numpy()
    count = len(observations)
    frames, images = observations.numpy().reshape(count, channels, -1), _empty(count, height * width * channels)
    background = inputs.background.numpy()[..., -1].flatten()
    sparse_kernels.motion(frames, background, np.float32(inputs.scale.item()), np.float32(BACKGROUND_SHARE), images)
    return images.reshape(count, height, width, channels)


@functools.cache
def _table_order(shape: tuple[int, ...], stride: int) -> np.ndarray:
    """Where each entry of a table lies in a weight. The kernel is mirrored, since inputs are spread over outputs."""
    _, size, _, channels = shape
    places = np.arange(math.prod(shape), dtype=np.uint32).reshape(-1, BLOCK, size, size, channels)[:, :, ::-1, ::-1]
    if stride == 1:
        return places.transpose(0, 2, 4, 3, 1).flatten()
    return places.reshape(-1, BLOCK, 2, 2, 2, 2, channels).transpose(0, 3, 5, 6, 2, 4, 1).flatten()


def _empty(*shape: int) -> np.ndarray:
    return sparse_kernels.aligned(math.prod(shape)).reshape(shape)

"""Runs the pooled torso on a CPU through `sparse_kernels`, with the same features and gradients as torch gives."""

import functools
import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dqn.fast import sparse_kernels
from dqn.fast.sparse_kernels import BLOCK
from dqn.networks.layers import PooledConv2d
from dqn.networks.pixels import BACKGROUND_SHARE, Pixels

LEAST_SHARE = 16  # images; fewer are not worth handing to a thread


class Stage(NamedTuple):
    """The weights and settings of one `PooledConv2d`, as the kernels take them."""

    weight: np.ndarray  # [O, K, K, C]
    threshold: np.ndarray
    stride: int
    pool: int
    competes: bool

    @classmethod
    def of(cls, layer: PooledConv2d) -> "Stage":
        weight = layer.weight.detach().numpy().transpose(0, 2, 3, 1)  # as it is stored, so nothing is copied
        return cls(
            np.ascontiguousarray(weight), layer.threshold.detach().numpy(), layer.stride[0], layer.pool, layer.competes
        )


class SparsePixels(Pixels):
    """Computes what `Pixels` does, always in float32. A stack of four Atari frames takes one kernel."""

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        channels, height, width = self.shape
        kernel, frame_shape = (
            (sparse_kernels.trail, (height, width, 3)) if self.trail else (sparse_kernels.motion, (height, width))
        )
        is_atari_stack = observations.dtype == torch.uint8 and observations.shape[1:] == (4, *frame_shape)
        if not (
            (self.motion or self.trail)
            and is_atari_stack
            and channels == 4
            and observations.is_cpu
            and len(observations)
        ):
            return super().forward(observations)
        count = len(observations)
        frames, images = (
            observations.contiguous().numpy().reshape(count, 4, -1),
            _empty(count, height * width * channels),
        )
        background = self.background.numpy()[..., -self._frame_channels :].flatten()
        kernel(frames, background, np.float32(self.scale.item()), np.float32(BACKGROUND_SHARE), images)
        return torch.from_numpy(images.reshape(count, height, width, channels)).permute(0, 3, 1, 2)


class SparseTorso(nn.Sequential):
    """Runs its leading `PooledConv2d` layers through the sparse kernels, and the layers after them as usual.

    It calls every layer as usual where the kernels would hide something: a layer's hooks, or the input's gradient.
    """

    threads = 1  # each takes a share of the batch
    input_shape: tuple[int, ...] = ()  # the kernels check no bounds, so they get only the images they were built for

    def forward(self, input: Tensor) -> Tensor:
        layers = list(self)
        pooled: list[Any] = list(itertools.takewhile(lambda layer: type(layer) is PooledConv2d, layers))
        fits = input.is_cpu and input.dtype == torch.float32 and input.shape[1:] == self.input_shape and len(input)
        if not fits or not pooled or input.requires_grad or any(map(_has_hooks, pooled)):
            return super().forward(input)
        tensors = [tensor for layer in pooled for tensor in (layer.weight, layer.threshold)]
        images = input.permute(0, 2, 3, 1).contiguous().numpy()
        features = _Stages.apply(self._each_share, images, list(map(Stage.of, pooled)), *tensors)
        for layer in layers[len(pooled) :]:
            features = layer(features)
        return features

    def _each_share(self, function: Callable[[slice], Any], count: int) -> list[Any]:
        parts = min(self.threads, count // LEAST_SHARE)
        if parts < 2:
            return [function(slice(None))]
        first, *others = (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))
        results = _thread_pool(self.threads - 1, os.getpid()).map(function, others)
        return [function(first), *results]


def _has_hooks(layer: nn.Module) -> bool:
    return bool(layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks)


@functools.cache
def _thread_pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Returns one pool for each size and process. A forked process cannot use the threads of its parent."""
    return ThreadPoolExecutor(threads)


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
        for weight, _threshold, stride, pool, _competes in stages:
            height, width = height // stride // pool, width // stride // pool
            images.append(_empty(count, height, width, len(weight)))
            winners.append(np.empty((count, height, width, len(weight) // BLOCK, 2), np.uint32))
            tables.append(_empty(weight.size))
            sparse_kernels.gather(weight, _table_order(weight.shape, stride), tables[-1])

        def run(share: slice) -> None:
            for i, (_, threshold, stride, pool, competes) in enumerate(stages):
                inputs, outputs = images[i][share], images[i + 1][share]
                sparse_kernels.forward(inputs, tables[i], threshold, stride, pool, competes, outputs, winners[i][share])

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
            for i, (weight, threshold, stride, pool, _) in reversed(list(enumerate(stages))):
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


@functools.cache
def _table_order(shape: tuple[int, ...], stride: int) -> np.ndarray:
    """Returns the indices that reorder a layer's flat weights into the table that the forward kernel reads.

    The convolution's kernel is mirrored, because each input is spread over the outputs around it.
    """
    channels = shape[-1]
    places = np.arange(math.prod(shape), dtype=np.uint32)
    if stride == 1:
        return places.reshape(-1, BLOCK, 3, 3, channels)[:, :, ::-1, ::-1].transpose(0, 2, 4, 3, 1).flatten()
    by_cell = places.reshape(-1, BLOCK, 2, 2, 2, channels // 4, 8)  # cell's row, row in it, cell's column, part, value
    return by_cell[:, :, ::-1, :, ::-1].transpose(0, 5, 3, 6, 2, 4, 1).flatten()


def _empty(*shape: int) -> np.ndarray:
    return sparse_kernels.aligned(math.prod(shape)).reshape(shape)

"""Runs the pooled torso on a CPU through `sparse_kernels`, with the same features and gradients as torch gives."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dqn.fast import sparse_kernels
from dqn.fast.sparse_kernels import BLOCK
from dqn.fast.threads import KernelThreads
from dqn.networks.layers import PooledConv2d
from dqn.networks.pixels import BACKGROUND_SHARE, Pixels

FORWARD_SHARE, BACKWARD_SHARE = 16, 32  # images that a thread takes at a time; backward, each share has its own sums


class Stage(NamedTuple):
    """The weights and settings of one `PooledConv2d`, as the kernels take them."""

    weight: np.ndarray  # [O, K, K, C]
    threshold: np.ndarray
    stride: int
    pool: int
    inhibition: float

    @classmethod
    def of(cls, layer: PooledConv2d) -> "Stage":
        weight = layer.weight.detach().numpy().transpose(0, 2, 3, 1)  # as it is stored, so nothing is copied
        threshold = layer.threshold.detach().numpy()
        return cls(np.ascontiguousarray(weight), threshold, layer.stride[0], layer.pool, float(layer.inhibition))


class SparsePixels(Pixels):
    """Computes what `Pixels` does, always in float32. A stack of four Atari frames takes one kernel."""

    threads = KernelThreads()

    def forward(self, observations: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        count, (channels, height, width) = len(observations), self.shape
        is_bytes = observations.dtype == torch.uint8 and observations.is_cpu and count > 0
        if is_bytes and self.trail and observations.shape[1:] == (4, height, width, 3):
            kernel = sparse_kernels.trail
        elif is_bytes and self.motion and observations.shape[1:] == (4, height, width):
            kernel = sparse_kernels.motion
        else:
            return super().forward(observations)
        frames, images = observations.contiguous().numpy().reshape(count, 4, -1), _empty(count, math.prod(self.shape))
        background = self.background.numpy()[..., -self._frame_channels :].flatten()
        factors = np.float32(self.scale.item()), np.float32(BACKGROUND_SHARE)
        self.threads.map(lambda share: kernel(frames[share], background, *factors, images[share]), count, FORWARD_SHARE)
        return torch.from_numpy(images.reshape(count, height, width, channels)).permute(0, 3, 1, 2)


class SparseTorso(nn.Sequential):
    """Runs its leading `PooledConv2d` layers through the sparse kernels, and the layers after them as usual.

    It calls every layer as usual where the kernels would hide something: a layer's hooks, or the input's gradient.
    """

    threads = KernelThreads()
    input_shape: tuple[int, ...] = ()  # the kernels check no bounds, so they get only the images they were built for

    def forward(self, input: Tensor) -> Tensor:
        layers = list(self)
        pooled: list[Any] = list(itertools.takewhile(lambda layer: type(layer) is PooledConv2d, layers))
        fits = input.is_cpu and input.dtype == torch.float32 and input.shape[1:] == self.input_shape and len(input)
        if not fits or not pooled or input.requires_grad or any(map(_has_hooks, pooled)):
            return super().forward(input)
        tensors = [tensor for layer in pooled for tensor in (layer.weight, layer.threshold)]
        images = input.permute(0, 2, 3, 1).contiguous().numpy()
        features = _Stages.apply(self.threads, images, list(map(Stage.of, pooled)), *tensors)
        for layer in layers[len(pooled) :]:
            features = layer(features)
        return features


def _has_hooks(layer: nn.Module) -> bool:
    return bool(layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks)


class _Stages(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, threads: KernelThreads, image: np.ndarray, stages: list[Stage], *_: Tensor) -> Tensor:
        count, height, width, channels = image.shape
        # The kernels take whole vectors. Zeros on the right are the convolution's own padding.
        group = 4 if stages[0].stride == 2 else BLOCK
        if channels % group or width * channels % BLOCK:
            image = F.pad(torch.from_numpy(image), (0, -channels % group, 0, -width % (BLOCK // group))).numpy()
            weight = F.pad(torch.from_numpy(stages[0].weight), (0, -channels % group)).numpy()
            stages = [stages[0]._replace(weight=weight), *stages[1:]]
        images, tables, winners = [image], [], []
        for weight, _threshold, stride, pool, _inhibition in stages:
            height, width = height // stride // pool, width // stride // pool
            images.append(_empty(count, height, width, len(weight)))
            winners.append(np.empty((count, height, width, len(weight) // BLOCK, 2), np.uint32))
            tables.append(_empty(weight.size))
            sparse_kernels.gather(weight, _table_order(weight.shape, stride), tables[-1])

        def run(share: slice) -> None:
            for i, (_, threshold, stride, pool, inhibition) in enumerate(stages):
                inputs, outputs = images[i][share], images[i + 1][share]
                sparse_kernels.forward(
                    inputs, tables[i], threshold, stride, pool, inhibition, outputs, winners[i][share]
                )

        threads.map(run, count, FORWARD_SHARE)
        context.saved = threads, stages, images, winners, channels
        return torch.from_numpy(images[-1].transpose(0, 3, 1, 2))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        threads, stages, images, winners, channels = context.saved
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

        by_share = threads.map(run, len(d_features), BACKWARD_SHARE)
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

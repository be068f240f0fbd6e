"""Runs the target network on a second CUDA stream."""

import functools

import torch
from torch import Tensor

from dqn.losses import Loss, LossFunction, QFunction
from dqn.networks.heads import Prediction
from dqn.replay.buffer import Batch


def with_target_stream(loss_fn: LossFunction) -> LossFunction:
    """Wraps a loss so that the target network runs at the same time as the online one, on a second CUDA stream."""

    def wrapped(batch: Batch, online: QFunction, target: QFunction) -> Loss:
        main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
        side.wait_stream(main)
        with torch.cuda.stream(side):
            target_out = target(batch.next_observations)

        def prefetched(observations: Tensor) -> Prediction:
            main.wait_stream(side)
            return target_out if observations is batch.next_observations else target(observations)

        return loss_fn(batch, online, prefetched)

    return wrapped


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)

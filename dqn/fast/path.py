"""Chooses the shortcuts that suit a run, and wraps its parts in them. They change results only by rounding."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from dqn.agent import Agent
from dqn.config import DQNConfig
from dqn.envs.frame_stack import FrameStack
from dqn.fast import cuda_graphs, space_to_depth
from dqn.fast.devices import unused_gpu
from dqn.losses import LossFunction
from dqn.networks.heads import Prediction
from dqn.networks.layers import PooledConv2d
from dqn.networks.preprocessing import Preprocessing
from dqn.networks.q_network import QNetwork
from dqn.replay.buffer import Replay
from qcade_core.machine import usable_cores
from qcade_core.settings import CUSTOM
from qcade_core.task import Task

MOST_TORCH_THREADS = 8
HEAVY_LEARNING = 150_000  # pixels learned from for each step; past this, the emulator needs no core of its own
SMALL_IMAGE = 5_000  # values; under this, threads cost more than they save
SMALL_BATCH = 4  # observations; under this, a CPU spends longer on converting weights than it saves

FirstLayer = Callable[[nn.Module, Preprocessing, Tensor], Tensor | None]
"""Stands for `layer(preprocessing(observations))`. Returns None where that is quicker as it stands."""


@dataclasses.dataclass(frozen=True)
class FastPath:
    device: torch.device
    dtype: torch.dtype = torch.float32  # of the torso and the head's hidden layer
    first_layer: FirstLayer | None = None
    torso: Callable[[QNetwork, Tensor], Tensor] | None = None  # stands for the preprocessing and the whole torso
    graphs: bool = False
    target_stream: bool = False
    torch_threads: int = 1
    emulator_threads: int = 1
    description: str = ""

    @classmethod
    def choose(cls, config: DQNConfig, task: Task, device: torch.device) -> Self:
        _keep_freed_memory()
        cuda = device.type == "cuda"
        sparse = (
            device.type == "cpu" and config.sparse_pixels and task.spaces.kind == "image" and config.torso == "pooled"
        )
        dtype = _choose_dtype(config.precision, task, device, sparse)
        threads, emulator_threads = _split_threads(config, task, device)
        description = (
            f"{torch.cuda.get_device_name() if cuda else device.type}, {str(dtype).removeprefix('torch.')}; "
            f"threads: {threads} for the network"
        )
        if task.releases_gil:
            description += f", {emulator_threads} for the emulator"
        if config.device == "auto" and (reason := unused_gpu()):
            description += f". {reason}"
        # A graph replays kernels without running Python, so it would freeze a user's counters, branches and hooks.
        built_in = CUSTOM not in (config.torso, config.loss_fn, config.target_fn)
        return cls(
            device,
            dtype,
            _choose_first_layer(config, task, device, dtype),
            _sparse_torso(threads) if sparse else None,
            graphs=cuda and built_in and config.cuda_graphs,
            target_stream=cuda and built_in and config.has_target,
            torch_threads=1 if sparse else threads,  # the head is too small to share out
            emulator_threads=emulator_threads,
            description=description,
        )

    def forward(self, network: QNetwork, observations: Tensor) -> Prediction:
        """`network(observations, stochastic=True)`, more quickly."""
        few = self.device.type == "cpu" and len(observations) < SMALL_BATCH
        no_shortcut = self.first_layer is None and self.dtype == torch.float32
        if self.torso is None and (few or no_shortcut):
            return network(observations, stochastic=True)
        features = self.torso(network, observations) if self.torso else self._features(network, observations)
        with self._autocast():
            hidden, fractions = network.head.embed(features, stochastic=True)
        return network.head.predict(features, hidden.float(), fractions, stochastic=True)

    def wrap_loss(self, loss_fn: LossFunction) -> LossFunction:
        return cuda_graphs.with_target_stream(loss_fn) if self.target_stream else loss_fn

    def capture(self, agent: Agent, replay: Replay, stack: FrameStack) -> None:
        """Off the CPU, wraps the methods that take tensors from the host or launch many kernels."""
        if self.graphs or self.device.type != "cpu" or replay.device != self.device:
            cuda_graphs.capture(agent, replay, stack, self.device, self.graphs)

    def _features(self, network: QNetwork, observations: Tensor) -> Tensor:
        first, *later = network.torso
        features = self.first_layer(first, network.inputs, observations) if self.first_layer else None
        with self._autocast():
            if features is None:
                features = first(network.inputs(observations, self.dtype))
            for layer in later:
                features = layer(features)
        return features

    def _autocast(self) -> contextlib.AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, self.dtype, cache_enabled=False)


def evaluate_network(network: QNetwork, observations: Tensor, sparse: bool) -> Prediction:
    """`network(observations)`. With `sparse`, a pooled torso takes the CPU's kernels, unless hooks watch the layers."""
    fits = sparse and observations.is_cpu and len(observations) and isinstance(network.torso[0], PooledConv2d)
    if not fits or any(module._forward_hooks or module._forward_pre_hooks for module in network.modules()):
        return network(observations)
    return network.head(_sparse_torso(threads=1)(network, observations))


def _choose_dtype(precision: str, task: Task, device: torch.device, sparse: bool) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if task.spaces.kind != "image" or sparse:  # small matrices gain nothing
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        abilities = torch.cpu.get_capabilities()
        native = device.type == "cpu" and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def _choose_first_layer(config: DQNConfig, task: Task, device: torch.device, dtype: torch.dtype) -> FirstLayer | None:
    if task.family != "atari" or config.motion or not space_to_depth.fits(config, task.spaces.shape):
        return None
    if device.type == "cuda" and dtype == torch.bfloat16:
        return space_to_depth.first_convolution
    if device.type == "cpu" and config.sparse_pixels:
        from dqn.fast import sparse_convolution  # Numba takes a while to import

        return sparse_convolution.first_convolution
    return None


def _sparse_torso(threads: int) -> Callable[[QNetwork, Tensor], Tensor]:
    from dqn.fast.sparse_torso import SparseTorso  # Numba takes a while to import

    return SparseTorso(threads)


def _split_threads(config: DQNConfig, task: Task, device: torch.device) -> tuple[int, int]:
    """Threads for the network and for the emulator. torch's threads slow tenfold when they must share a core."""
    cores, pixels = config.cores or usable_cores(), math.prod(task.spaces.shape)
    if device.type != "cpu" or task.spaces.kind != "image" or pixels < SMALL_IMAGE:
        wanted = 1
    elif task.releases_gil and config.batch_size / config.update_every * pixels < HEAVY_LEARNING:
        wanted = min(cores - min(cores // 2, config.num_envs), MOST_TORCH_THREADS)
    else:
        wanted = min(cores, MOST_TORCH_THREADS)
    for_torch = config.torch_threads or wanted
    busy = 0 if device.type == "cuda" else for_torch  # with CUDA, torch's thread sleeps while the emulator runs
    return for_torch, max(1, min(config.num_envs, cores - busy))


def _keep_freed_memory() -> None:
    """glibc hands each update's buffers back to the system, and pays page faults to get them again.

    Freeing one large block raises the size up to which it keeps them (see M_MMAP_THRESHOLD in mallopt(3)).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)

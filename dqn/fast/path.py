"""Chooses the kernels, precision and threads that suit a run. These choices change results only by rounding."""

import contextlib
import dataclasses
import math
from typing import Any, NamedTuple, Self

import torch
from torch import nn

from dqn.config import NetworkRunConfig
from dqn.fast.devices import unused_gpu
from dqn.fast.first_layer import DeferredPixels, FirstConv2d, starts_with_cells
from dqn.fast.graphs import GraphKind
from dqn.fast.space_to_depth import CellConv2d
from dqn.fast.threads import KernelThreads
from dqn.networks.network import Network
from dqn.networks.pixels import Pixels
from qcade_core.machine import usable_cores
from qcade_core.observation_space import ObservationSpace
from qcade_core.task import Task

MOST_TORCH_THREADS = 8
HEAVY_LEARNING = 150_000  # pixels learned from for each step; past this, the emulator needs no core of its own
SMALL_IMAGE = 5_000  # values; under this, threads cost more than they save


class Workload(NamedTuple):
    """Holds the numbers that decide how a CPU's cores are divided between torch and the emulator."""

    envs: int = 0  # none, for a learner from a log
    samples_per_step: float = 0


@dataclasses.dataclass(frozen=True)
class FastPath:
    """The speed settings of one run."""

    dtype: torch.dtype  # of the torso and the head's hidden layer
    first_layer: type[FirstConv2d] | None  # replaces the torso's first convolution
    sparse_threads: KernelThreads | None  # None where the sparse torso is not used
    graphs: GraphKind | None
    target_stream: bool
    torch_threads: int
    emulator_threads: int
    description: str

    @classmethod
    def choose(
        cls, config: NetworkRunConfig, task: Task, device: torch.device, workload: Workload, has_user_code: bool
    ) -> Self:
        _keep_freed_memory()
        cuda, sparse = device.type == "cuda", has_sparse_torso(config, task.spaces.observation, device)
        dtype = _choose_dtype(config.precision, task, device, sparse)
        has_emulator = task.parallelism.send is not None and workload.envs > 0
        threads, emulator_threads = _split_threads(config, task.spaces.observation, device, workload, has_emulator)
        description = (
            f"{torch.cuda.get_device_name() if cuda else device.type}, {str(dtype).removeprefix('torch.')}; "
            f"threads: {threads} for the network"
        )
        if has_emulator:
            description += f", {emulator_threads} for the emulator"
        spare_cores = min(emulator_threads, max(0, (config.cores or usable_cores()) - threads)) if has_emulator else 0
        why_no_gpu = unused_gpu() if config.device == "auto" else ""
        if why_no_gpu:
            description += f". {why_no_gpu}"
        return cls(
            dtype,
            _choose_first_layer(config, task, device, dtype),
            sparse_threads=KernelThreads(threads, spare_cores) if sparse else None,
            # A graph replays kernels without running Python, so it would freeze a user's counters, branches and hooks.
            graphs=None if has_user_code else _choose_graphs(config, task, device, dtype, sparse),
            target_stream=cuda and not has_user_code,
            torch_threads=1 if sparse else threads,  # the head is too small to share out
            emulator_threads=emulator_threads,
            description=description,
        )

    def emulators_cores(self) -> contextlib.AbstractContextManager[None]:
        """Lets the sparse kernels use the emulator's cores too, for as long as it waits for actions."""
        return self.sparse_threads.borrowing() if self.sparse_threads else contextlib.nullcontext()

    def speed_up(self, network: Network, space: ObservationSpace) -> None:
        """Puts the quick modules into a new network, under the same parameter names, and sets its precision."""
        network.dtype = self.dtype
        if self.sparse_threads:
            use_sparse_torso(network, space, self.sparse_threads)
        if self.first_layer:
            first: Any = network.torso[0]
            network.torso[0] = self.first_layer(first)
            _replace_pixels(network, DeferredPixels, space)


def has_sparse_torso(config: NetworkRunConfig, space: ObservationSpace, device: torch.device) -> bool:
    return device.type == "cpu" and config.sparse_pixels and space.kind == "image" and config.torso == "pooled"


def use_sparse_torso(network: Network, space: ObservationSpace, threads: KernelThreads | None = None) -> None:
    """Replaces a pooled torso and its preprocessing by the modules that skip zeros on a CPU."""
    from dqn.fast.sparse_torso import SparsePixels, SparseTorso  # Numba takes a while to import

    torso = SparseTorso(*network.torso)
    torso.input_shape = network.inputs.shape
    network.torso = torso.train(network.torso.training)
    _replace_pixels(network, SparsePixels, space)
    if threads:
        torso.threads = network.inputs.threads = threads  # type: ignore[assignment]


def use_plain_torso(network: Network, space: ObservationSpace) -> None:
    """Undoes `use_sparse_torso`, for an exporter that can follow only torch's own operations."""
    network.torso = nn.Sequential(*network.torso)
    if isinstance(network.inputs, Pixels):
        _replace_pixels(network, Pixels, space)


def _replace_pixels(network: Network, kind: type[Pixels], space: ObservationSpace) -> None:
    inputs = kind(space, bool(network.inputs.motion), bool(network.inputs.trail))
    inputs.load_state_dict(network.inputs.state_dict(), assign=True)
    network.inputs = inputs


def _choose_dtype(precision: str, task: Task, device: torch.device, sparse: bool) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if task.spaces.observation.kind != "image" or sparse:  # small matrices gain nothing
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        abilities = torch.cpu.get_capabilities()
        native = device.type == "cpu" and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def _choose_graphs(
    config: NetworkRunConfig, task: Task, device: torch.device, dtype: torch.dtype, sparse: bool
) -> GraphKind | None:
    if getattr(config, "memory", False):  # its sequences change their length
        return None
    if device.type == "cuda":
        return "cuda" if config.cuda_graphs else None
    # A CPU graph cannot replay Numba's kernels, and large images leave it little to save.
    can_replay = not (sparse or task.atari) and dtype == torch.float32
    is_small = math.prod(task.spaces.observation.shape) < SMALL_IMAGE
    return "cpu" if device.type == "cpu" and config.cpu_graphs and can_replay and is_small else None


def _choose_first_layer(
    config: NetworkRunConfig, task: Task, device: torch.device, dtype: torch.dtype
) -> type[FirstConv2d] | None:
    if not task.atari or config.motion or config.trail or not starts_with_cells(config, task.spaces.observation.shape):
        return None
    if device.type == "cuda" and dtype == torch.bfloat16:
        return CellConv2d
    if device.type == "cpu" and config.sparse_pixels:
        from dqn.fast.sparse_convolution import SparseConv2d  # Numba takes a while to import

        return SparseConv2d
    return None


def _split_threads(
    config: NetworkRunConfig, space: ObservationSpace, device: torch.device, workload: Workload, has_emulator: bool
) -> tuple[int, int]:
    """Returns the numbers of threads for the network and the emulator. torch slows tenfold if they share a core."""
    cores, pixels = config.cores or usable_cores(), math.prod(space.shape)
    if device.type != "cpu" or space.kind != "image" or pixels < SMALL_IMAGE:
        wanted = 1
    elif has_emulator and workload.samples_per_step * pixels < HEAVY_LEARNING:
        wanted = min(cores - min(cores // 2, workload.envs), MOST_TORCH_THREADS)
    else:
        wanted = min(cores, MOST_TORCH_THREADS)
    for_torch = config.torch_threads or wanted
    busy = 0 if device.type == "cuda" else for_torch  # with CUDA, torch's thread sleeps while the emulator runs
    return for_torch, max(1, min(workload.envs, cores - busy))


def _keep_freed_memory() -> None:
    """Makes glibc keep freed buffers for reuse, so that each update does not pay page faults for them.

    Freeing one large block raises the size up to which glibc keeps them (see M_MMAP_THRESHOLD in mallopt(3)).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)

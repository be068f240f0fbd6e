"""Where things run: the device, its precision, the threads, and room for replay."""

import contextlib
import gc
import math
from collections.abc import Iterator

import torch

from dqn.config import DQNConfig
from dqn.fast import space_to_depth
from dqn.networks.q_network import Shortcuts
from qcade_core.errors import UserError
from qcade_core.machine import available_memory, gigabytes, usable_cores
from qcade_core.task import Spaces, Task

ACCELERATOR_RESERVE = 2.5e9  # for activations, graphs and cuDNN
HOST_SHARE = 0.9
MOST_TORCH_THREADS = 8
HEAVY_LEARNING = 150_000  # pixels learned from for each step; past this, the emulator needs no core of its own
SMALL_IMAGE = 5_000  # values; under this, threads cost more than they save


def choose_device(name: str, spaces: Spaces) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":  # without graphs, launching an MLP's tiny kernels costs more than running them on the CPU
        name = next(kind for kind, found in present.items() if found and (kind != "mps" or spaces.kind == "image"))
    if not present[name]:
        raise UserError(f"torch finds no {name} device here. Use --device auto, or install a torch built for it.")
    return torch.device(name)


def choose_shortcuts(config: DQNConfig, task: Task, device: torch.device) -> Shortcuts:
    half = uses_bfloat16(config, task, device)
    if task.family == "atari" and space_to_depth.fits(config, task.spaces.shape):
        if device.type == "cuda" and half:
            return Shortcuts(half, space_to_depth.first_convolution)
        if device.type == "cpu" and config.sparse_pixels:
            from dqn.fast import sparse_convolution  # Numba takes a while to import

            return Shortcuts(half, sparse_convolution.first_convolution)
    return Shortcuts(half)


def uses_bfloat16(config: DQNConfig, task: Task, device: torch.device) -> bool:
    if config.precision != "auto":
        return config.precision == "bfloat16"
    if task.spaces.kind != "image":  # small matrices gain nothing
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    abilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))


def split_threads(config: DQNConfig, task: Task, device: torch.device) -> tuple[int, int]:
    """Threads for torch and for the emulator. torch's threads slow tenfold when they must share a core."""
    cores = config.cores or usable_cores()
    if device.type != "cpu" or task.spaces.kind != "image" or math.prod(task.spaces.shape) < SMALL_IMAGE:
        wanted = 1
    elif (
        task.family == "atari"
        and config.batch_size / config.update_every * math.prod(task.spaces.shape) < HEAVY_LEARNING
    ):
        wanted = min(cores - min(cores // 2, config.num_envs), MOST_TORCH_THREADS)
    else:
        wanted = min(cores, MOST_TORCH_THREADS)
    for_torch = config.torch_threads or wanted
    busy = 0 if device.type == "cuda" else for_torch  # with CUDA, torch's thread sleeps while the emulator runs
    return for_torch, max(1, min(config.num_envs, cores - busy))


@contextlib.contextmanager
def tuned_torch(threads: int, *, fixed_shapes: bool = True) -> Iterator[None]:
    """These switches are global, so a caller gets its own back."""
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = fixed_shapes  # each new shape costs a search
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]


def keep_freed_memory() -> None:
    """glibc hands each update's buffers back to the system, and pays page faults to get them again.

    Freeing one large block raises the size up to which it keeps them (see M_MMAP_THRESHOLD in mallopt(3)).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


def place_replay(size: int, network_size: int, device: torch.device) -> torch.device:
    """A CUDA device if replay fits there beside the networks, else the CPU, whose memory MPS shares. In bytes."""
    if device.type == "cuda":  # an earlier run in this process may still hold its replay
        gc.collect()
        torch.cuda.empty_cache()
    host = HOST_SHARE * available_memory()
    room = torch.cuda.mem_get_info()[0] if device.type == "cuda" else host
    if network_size > room:
        raise UserError(
            f"Training this network needs {gigabytes(network_size)}, and {gigabytes(room)} is free. "
            "Lower --batch-size, --hidden or --width, or use --pool."
        )
    if device.type == "cuda" and size + network_size + ACCELERATOR_RESERVE <= room:
        return device
    if size + network_size * (device.type != "cuda") > host:
        raise UserError(
            f"Replay needs {gigabytes(size)}, and {gigabytes(host)} of memory is free. "
            "Free some or, in a new run, lower --replay-size."
        )
    return torch.device("cpu")

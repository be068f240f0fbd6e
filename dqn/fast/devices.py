"""The device that trains, and torch's global state: its generators and its threads."""

import contextlib
import functools
import shutil
from collections.abc import Iterator

import torch

from dqn.tensors import to_arrays
from qcade_core.errors import UserError
from qcade_core.learner import State


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA where that works, and otherwise the CPU. MPS has never been run, so it must be asked for."""
    if name == "auto":
        return torch.device("cuda" if _cuda_works() else "cpu")
    if (name == "cuda" and not _cuda_works()) or (name == "mps" and not torch.backends.mps.is_available()):
        hint = unused_gpu() or "Use --device auto, or install a torch built for it."
        raise UserError(f"torch finds no {name} device that it can use. {hint}")
    return torch.device(name)


def unused_gpu() -> str:
    """Why `auto` passes over a GPU that this machine seems to have, or nothing."""
    if torch.cuda.is_available():
        if _cuda_works():
            return ""
        return f"This torch cannot run on the {torch.cuda.get_device_name()}: pytorch.org lists builds for other cards."
    if torch.backends.mps.is_available():
        return "Apple's GPU is untested: --device mps tries it."
    if shutil.which("nvidia-smi") and torch.version.cuda is None:
        return "There is an NVIDIA driver, but this torch was built without CUDA: pytorch.org has builds with it."
    return ""


@functools.cache
def _cuda_works() -> bool:
    """torch calls a card available even where it has no kernels for it."""
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").add_(1))
    except RuntimeError:
        return False


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the generators of the CPU and this device. The caller gets its own states back."""
    before = random_state(device)
    _seed(seed, device)
    try:
        yield
    finally:
        restore_random_state(before, device, seed)


def random_state(device: torch.device) -> State:
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state()
    return to_arrays(states)


def restore_random_state(state: State, device: torch.device, seed: int) -> None:
    """`seed` serves a device that the state does not know."""
    _seed(seed, device)
    torch.set_rng_state(torch.tensor(state["cpu"]))
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(torch.tensor(state[device.type]))


def _seed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed every other device too
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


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

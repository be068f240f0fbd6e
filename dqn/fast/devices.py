"""The device that trains, and torch's global state: its generators and its threads."""

import contextlib
import re
import shutil
from collections.abc import Iterator

import torch

from dqn.tensors import to_arrays
from qcade_core.errors import UserError
from qcade_core.learner import State


def device_type(name: str) -> str:
    """`auto` is CUDA where torch supports the card, and otherwise the CPU. MPS is untested, so it must be asked for.

    This opens no CUDA context, which would take memory, or the whole of a card that admits one process at a time.
    """
    if name != "auto":
        return name
    return "cuda" if _supports_the_card() else "cpu"


def choose_device(name: str) -> torch.device:
    """The device to train on, opened. One that is missing, full or busy is an error."""
    kind = device_type(name)
    if (kind == "cuda" and not _supports_the_card()) or (kind == "mps" and not torch.backends.mps.is_available()):
        hint = unused_gpu() or "Use --device auto, or install a torch built for it."
        raise UserError(f"torch finds no {kind} device that it can use. {hint}")
    if kind == "cuda":
        _open_the_card()
    return torch.device(kind)


def unused_gpu() -> str:
    """Why `auto` passes over a GPU that this machine seems to have, or nothing."""
    if torch.cuda.is_available():
        if _supports_the_card():
            return ""
        return f"This torch cannot run on the {torch.cuda.get_device_name()}: pytorch.org lists builds for other cards."
    if torch.backends.mps.is_available():
        return "Apple's GPU is untested: --device mps tries it."
    if shutil.which("nvidia-smi") and torch.version.cuda is None:
        return "There is an NVIDIA driver, but this torch was built without CUDA: pytorch.org has builds with it."
    return ""


def _supports_the_card() -> bool:
    """torch calls a card available even where it has no kernels for it.

    Kernels for sm_86 run on 8.6 and later 8.x cards. Those for compute_86 are compiled for any later card.
    """
    if not torch.cuda.is_available():
        return False
    card = torch.cuda.get_device_capability()
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(  # AMD's builds have other names
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in builds
    )


def _open_the_card() -> None:
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        state = "is full" if "out of memory" in reason else "is busy" if "busy" in reason else "does not work"
        raise UserError(
            f"The {torch.cuda.get_device_name()} {state} ({reason}). nvidia-smi shows what is using it. "
            "Free it, pick another card with CUDA_VISIBLE_DEVICES, or use --device cpu."
        ) from error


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

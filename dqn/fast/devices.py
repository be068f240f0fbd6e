"""Chooses the device that trains, and sets torch's number of threads."""

import contextlib
import re
import shutil
from collections.abc import Iterator

import torch

from qcade_core.errors import UserError


def device_type(name: str) -> str:
    """Resolves `auto` to CUDA where torch supports the card, and otherwise to the CPU. MPS must be asked for by name.

    This opens no CUDA context, which would take memory, or the whole of a card that admits one process at a time.
    """
    if name != "auto":
        return name
    return "cuda" if _supports_the_card() else "cpu"


def choose_device(name: str) -> torch.device:
    """Opens and returns the device to train on. Raises UserError if it is missing, full or busy."""
    kind = device_type(name)
    if (kind == "cuda" and not _supports_the_card()) or (kind == "mps" and not torch.backends.mps.is_available()):
        hint = unused_gpu() or "Use --device auto, or install a torch built for it."
        raise UserError(f"torch finds no {kind} device that it can use. {hint}")
    if kind == "cuda":
        _open_the_card()
    return torch.device(kind)


def unused_gpu() -> str:
    """Returns a sentence on why `auto` does not use this machine's GPU, or "" if there is nothing to explain."""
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
    """Returns whether this build of torch has kernels for the GPU, which `torch.cuda.is_available` does not check.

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
def tuned_torch(threads: int, *, fixed_shapes: bool = True) -> Iterator[None]:
    """Sets torch's thread count and cuDNN's benchmark mode, and puts the earlier values back on exit."""
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = fixed_shapes  # each new shape costs a search
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]

"""Seeds, saves and restores torch's random number generators."""

import contextlib
from collections.abc import Iterator

import torch

from dqn.tensors import to_arrays
from qcade_core.learner import State


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the generators of the CPU and of `device`, and puts their earlier states back on exit."""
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
    """Restores the generators. If `state` was saved on another kind of device, `device` is seeded with `seed`."""
    _seed(seed, device)
    torch.set_rng_state(torch.tensor(state["cpu"]))
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(torch.tensor(state[device.type]))


def _seed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed every other device too
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)

"""Checks that a run fits in memory, and chooses where its replay goes, before anything large is allocated."""

import gc
import math

import torch

from dqn.config import DQNConfig
from dqn.fast import devices
from dqn.networks.network import q_network
from dqn.replay.buffer import replay_bytes
from qcade_core.action_space import MOST_ACTIONS
from qcade_core.errors import UserError
from qcade_core.machine import available_memory, gigabytes
from qcade_core.settings import CUSTOM
from qcade_core.spaces import Spaces
from qcade_core.task import Task

CUDA_RESERVE = 2.5e9  # for activations, graphs and cuDNN
HOST_SHARE = 0.9


def place_replay(config: DQNConfig, task: Task) -> torch.device:
    """Returns the device for replay: CUDA if it fits there beside the networks, and otherwise the CPU.

    Raises UserError if the networks or replay do not fit anywhere.
    """
    device = devices.choose_device(config.device)
    replay, training = replay_bytes(config.replay_size, task, config.num_envs), _training_bytes(config, task.spaces)
    cuda = device.type == "cuda"
    if cuda:  # an earlier run in this process may still hold its replay
        gc.collect()
        torch.cuda.empty_cache()
    host = HOST_SHARE * available_memory()
    room = torch.cuda.mem_get_info()[0] if cuda else host
    if training > room:
        raise UserError(
            f"Training this network needs {gigabytes(training)}, and {gigabytes(room)} is free. "
            "Lower --batch-size, --hidden or --width, or use --pool."
        )
    if cuda and replay + training + CUDA_RESERVE <= room:
        return device
    if replay > (host if cuda else host - training):
        raise UserError(
            f"Replay needs {gigabytes(replay)}, and {gigabytes(host)} of memory is free. "
            "Free some or, in a new run, lower --replay-size."
        )
    return torch.device("cpu")


def _training_bytes(config: DQNConfig, spaces: Spaces) -> int:
    """Estimates the bytes that the networks, their gradients, the optimiser and one batch need."""
    if spaces.action.count > MOST_ACTIONS:
        raise UserError(f"{spaces.action.count:,} actions are too many for a Q-network; the limit is {MOST_ACTIONS:,}.")
    with torch.device("meta"):  # which allocates nothing
        tensors = {} if config.torso == CUSTOM else q_network(config, spaces).state_dict()
    inputs = sum(sum(part.sizes) or math.prod(part.shape) for part in spaces.observation.leaves)
    pairs = config.quantiles**2 if config.returns in ("qr", "iqn") else 0
    samples = config.sequences * (config.burn_in + config.sequence_length) if config.memory else config.batch_size
    return 6 * sum(tensor.nbytes for tensor in tensors.values()) + 16 * samples * (inputs + pairs)

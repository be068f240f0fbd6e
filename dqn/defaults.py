"""Chooses a DQN run's default preset, and estimates the resources that it needs."""

from dqn.config import PROCESS_BYTES, DQNConfig
from dqn.fast.devices import device_type
from dqn.replay.buffer import replay_bytes
from qcade_core.learner import Needs
from qcade_core.observation_space import ObservationSpace
from qcade_core.task import Task

SMALLEST_SCREEN = 32 * 32  # pixels; a smaller image is a grid or a board


def default_preset(config: DQNConfig, task: Task) -> str:
    if task.atari:
        return "gpu" if device_type(config.device) == "cuda" else "laptop"
    if task.against:
        return "self-play"
    if config.memory:
        return "memory"
    if images := task.spaces.observation.images:
        return "pixels" if max(map(_pixels, images)) >= SMALLEST_SCREEN else "boards"
    return "one-hot" if task.spaces.observation.kind == "discrete" else "mlp"


def _pixels(image: ObservationSpace) -> int:
    *_, height, width = image.shape[:-1] if image.channels_last and len(image.shape) > 2 else image.shape
    return height * width


def needs(config: DQNConfig, task: Task) -> Needs:
    """Estimates the run's needs. Replay counts as host memory, even though it may be placed on a GPU."""
    memory = PROCESS_BYTES + replay_bytes(config.replay_size, task, config.num_envs)
    return Needs(memory, network=True, heavy=bool(task.spaces.observation.images))

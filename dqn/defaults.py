"""What a DQN run gets, and what it needs of a machine, before it begins."""

from dqn.config import DQNConfig
from dqn.fast.devices import choose_device
from dqn.replay.buffer import replay_bytes
from qcade_core.learner import Needs
from qcade_core.task import Task

PROCESS_BYTES = 1_200_000_000  # beside replay
TUNED_PRESETS = {
    "CartPole-v1": "cartpole",
    "Acrobot-v1": "acrobot",
    "MountainCar-v0": "mountaincar",
    "LunarLander-v3": "lunarlander",
}


def default_preset(config: DQNConfig, task: Task) -> str:
    if task.family == "atari":
        return "gpu" if config.device == "cuda" or choose_device(config.device).type == "cuda" else "laptop"
    by_kind = {"vector": "mlp", "discrete": "one-hot", "image": "pixels"}[task.spaces.kind]
    return TUNED_PRESETS.get(task.name, by_kind) if by_kind == "mlp" else by_kind


def needs(config: DQNConfig, task: Task) -> Needs:
    """Replay is counted even where it may end up on a GPU."""
    memory = PROCESS_BYTES + replay_bytes(config.replay_size, task, config.num_envs)
    return Needs(memory, network=True, heavy=task.spaces.kind == "image")

"""Declares the policy gradient's settings, without importing torch."""

import dataclasses
import math

import numpy as np

from dqn.config import PROCESS_BYTES, SoftmaxConfig
from qcade_core.errors import UserError
from qcade_core.learner import Needs
from qcade_core.settings import setting
from qcade_core.task import Task


@dataclasses.dataclass(frozen=True)
class PolicyGradientConfig(SoftmaxConfig):
    """The policy gradient"""

    has_critic = True

    num_envs: int = setting(16, "environments stepped side by side", 1, 1024)
    rollout_steps: int = setting(32, "steps of each environment between rounds of updates", 1, 100_000)
    epochs: int = setting(4, "passes over each rollout", 1, 64)
    gae_lambda: float = setting(0.95, "λ of the advantages: 1 is the whole return, 0 the one-step TD error", 0, 1)
    clip: float = setting(0.2, "PPO's limit on how far a probability's ratio counts; 0: none", 0, 1)
    entropy_weight: float = setting(0.01, "the bonus for an uncertain policy", 0, 100)
    value_weight: float = setting(0.5, "the weight of the baseline's squared error", 0, 100)

    def check(self) -> None:
        super().check()
        if self.num_envs * self.rollout_steps < 2:
            raise UserError("Advantages are standardised over a rollout, which needs two steps. Raise --rollout-steps.")


def default_preset(config: PolicyGradientConfig, task: Task) -> str:
    return "ppo"


def rollout_bytes(config: PolicyGradientConfig, task: Task) -> int:
    observation = math.prod(task.spaces.observation.shape) * np.dtype(task.spaces.observation.dtype).itemsize
    return config.rollout_steps * config.num_envs * (observation + task.spaces.action.count)


def needs(config: PolicyGradientConfig, task: Task) -> Needs:
    return Needs(
        PROCESS_BYTES + rollout_bytes(config, task), network=True, heavy=task.spaces.observation.kind == "image"
    )

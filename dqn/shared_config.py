"""The settings of the other learners that are built from the DQN's parts. Imports no torch."""

import dataclasses
from typing import Any

from dqn.config import AtariSettings, DQNConfig, OptimizerSettings, SpeedSettings, TorsoSettings
from qcade_core.config import RunConfig
from qcade_core.settings import setting

PROCESS_BYTES = 1_200_000_000  # beside a rollout or a dataset


@dataclasses.dataclass(frozen=True)
class NetworkRunConfig(SpeedSettings, OptimizerSettings, TorsoSettings, AtariSettings, RunConfig):
    def as_dqn(self, **more: Any) -> DQNConfig:
        """The settings with which the DQN's parts build this run's network, optimiser and fast path."""
        shared = {name: getattr(self, name) for name in DQNConfig.fields() if name in self.fields()}
        return DQNConfig.from_dict({"target_every": 0} | shared | more)


@dataclasses.dataclass(frozen=True)
class SoftmaxConfig(NetworkRunConfig):
    """A network that gives probabilities"""

    hidden: int = setting(64, "units in the head's hidden layer", 1, 16_384)
    batch_size: int = setting(256, "steps in an update", 1, 65_536)

"""Declares the settings of cloning and of offline Q-learning, without importing torch."""

import dataclasses

from dqn.config import PROCESS_BYTES, NetworkRunConfig, QConfig, SoftmaxConfig
from qcade_core.errors import UserError
from qcade_core.learner import Needs
from qcade_core.settings import flag, setting
from qcade_core.task import Task


@dataclasses.dataclass(frozen=True)
class CloningConfig(SoftmaxConfig):
    """Cloning"""

    held_out: float = setting(0.1, "the share of the log that measures accuracy, and is never learned from", 0, 0.5)
    patience: int = setting(10, "stop after so many checks without a held-out gain; 0: never", 0, 1e6, resumable=True)

    def inactive_settings(self, task: Task) -> dict[str, str]:
        idle = _without_effect("cloning", "gamma", "track_inputs", "clip_rewards", "life_ends_return")
        return super().inactive_settings(task) | idle


@dataclasses.dataclass(frozen=True)
class OfflineQConfig(QConfig):
    """Offline Q-learning"""

    cql_alpha: tuple[float, ...] = setting(
        (0.1,), "the weight of the conservative term; given several, held-out episodes choose one", 0, 1e4
    )
    cautious_n_step: int = setting(1, "the n-step that goes with the largest of several --cql-alpha values", 1, 100)
    folds: int = setting(0, "parts of the log that are held out in turn, to judge the policy; 0: none", 0, 20)
    weight_prior: float = setting(
        0.0, "how strongly weights are shrunk when the log is small or noisy; 0: not at all", 0, 1e6
    )
    exact_targets: bool = setting(False, "where observations repeat, fit the values that solve the log exactly")
    limit_outliers: bool = setting(False, "clip rewards that are too large and too rare to learn from")

    def check(self) -> None:
        super().check()
        if self.folds == 1:
            raise UserError("With --folds 1, the whole log would be held out. Give 2 or more, or 0.")

    def inactive_settings(self, task: Task) -> dict[str, str]:
        idle = _without_effect("offline-q", "replay_size", "track_inputs", "life_ends_return", "update_every")
        return super().inactive_settings(task) | idle

    @property
    def steps_per_update(self) -> float:
        return self.batch_size  # a step is one sample drawn


def default_preset(config: NetworkRunConfig, task: Task) -> str:
    return config.algo


def needs(config: NetworkRunConfig, task: Task) -> Needs:
    return Needs(
        PROCESS_BYTES + task.dataset.frames.nbytes, network=True, heavy=task.spaces.observation.kind == "image"
    )


def _without_effect(algo: str, *names: str) -> dict[str, str]:
    return {name: f"{flag(name)} has no effect on --algo {algo}. Leave it out." for name in names}

"""What the training session asks of a learner."""

import dataclasses
from typing import Any, Protocol

import numpy as np

from qcade_core.policy import Policy

State = dict[str, Any]
"""Nested dicts whose leaves are JSON values, NumPy arrays or `checkpoints.Pieces`. Keys hold no "/"."""


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Whole training episodes that have just ended, oldest first, with their raw scores."""

    scores: np.ndarray
    lengths: np.ndarray


class Learner(Protocol):
    steps: int
    warmup_steps: int
    cores: int  # that the run may use, evaluations included; 0: all

    @property
    def updates(self) -> int: ...

    def describe(self) -> dict[str, str]:
        """Lines for the opening banner, by label."""

    def advance(self, until: int) -> Episodes:
        """Train for at least one step and a fraction of a second at most, stopping at step `until`.

        Parallel environments may overshoot by less than their number. Where the calls are cut has no
        effect on what is learned. Raises RunError once values are no longer finite.
        """

    def metrics(self) -> dict[str, float]:
        """Figures since the previous call, by TensorBoard tag."""

    def policy(self) -> Policy: ...

    def state(self) -> State:
        """Everything that training needs to go on, apart from `policy().arrays()`."""

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        """Go on from a checkpoint. Returns whether the episodes in progress go on too."""

    def close(self) -> None: ...

"""What the training session asks of a learner."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from qcade_core.errors import UserError
from qcade_core.policy import Policy

SECONDS_AT_A_TIME = 0.25  # that `Learner.advance` trains for, so that signals and the progress bar are not kept waiting

State = dict[str, Any]
"""Nested dicts whose leaves are JSON values, NumPy arrays or `checkpoints.Pieces`. Keys hold no "/"."""

Log = Callable[[str], None]
"""Shows the user a line of text."""

UserCode = Mapping[str, Callable[..., Any]]
"""The functions that a user gave in place of settings, such as `torso`. Each such setting is then "custom"."""


class Needs(NamedTuple):
    """What a run asks of a machine, for sweeps."""

    memory: int  # bytes
    network: bool = False  # it may train on a GPU
    heavy: bool = False  # it gains from several cores, and from a GPU


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Whole training episodes that have just ended, oldest first, with their raw scores."""

    scores: np.ndarray
    lengths: np.ndarray
    infos: Sequence[dict[str, Any]] = ()  # the last `info` of each, where the environment gives one

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0), np.zeros(0, int))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        scores, lengths = np.concatenate([p.scores for p in parts]), np.concatenate([p.lengths for p in parts])
        return cls(scores, lengths, [info for part in parts for info in part.infos])


class Learner(Protocol):
    steps: int
    warmup_steps: int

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


@runtime_checkable
class WarmStartable(Protocol):
    """A learner that --init-from works for."""

    def start_from(self, policy: dict[str, np.ndarray]) -> None:
        """Takes another run's `Policy.arrays()`, before the first step."""


@runtime_checkable
class NetworkLearner(Protocol):
    """A learner whose networks and optimiser a callback can reach."""

    trainer: Any  # a `dqn.trainer.Trainer`


class Findings(NamedTuple):
    """What can be said of a policy without playing it."""

    figures: dict[str, Any]  # for the summary, under "data"
    text: str
    files: Mapping[str, bytes] = {}  # for the run's folder, by name


@runtime_checkable
class DataLearner(Protocol):
    """A learner from a log. A step is one sample drawn."""

    @property
    def is_finished(self) -> bool:
        """More steps would not help."""

    def conclude(self, check_interrupts: Callable[[], None]) -> Findings:
        """Called once training is over and saved. It changes nothing."""


def missing_code(name: str) -> UserError:
    return UserError(f"This run's {name} is its user's own code. In Python, pass the same function as {name}=.")

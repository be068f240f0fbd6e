"""Defines the interface that a learner must have for a `Session` to run it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from qcade_core.errors import UserError
from qcade_core.policy import Policy

SECONDS_AT_A_TIME = 0.25  # that `Learner.advance` trains for, so that signals and the progress bar are not kept waiting

State = dict[str, Any]
"""What a checkpoint can store: nested dicts of JSON values, NumPy arrays or `Pieces`. No key may contain "/"."""

Log = Callable[[str], None]
"""Shows the user a line of text."""

UserCode = Mapping[str, Callable[..., Any]]
"""The functions that a user passed to `qcade.train`, by keyword. The config says "custom" for each of them."""


class Needs(NamedTuple):
    """Estimates the resources of one run, so that a sweep knows how many fit on a machine."""

    memory: int  # bytes
    network: bool = False  # it may train on a GPU
    heavy: bool = False  # it gains from several cores, and from a GPU


@dataclasses.dataclass(frozen=True)
class Episodes:
    """Holds the raw scores and lengths of the training episodes that have just ended, oldest first."""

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
        """Returns lines for the banner that a run prints at its start, by label."""

    def advance(self, until: int) -> Episodes:
        """Trains for a fraction of a second, or until step `until`, and returns the episodes that ended.

        It takes at least one step, and parallel environments may overshoot by less than their number. How training is
        divided into calls has no effect on what is learned. Raises RunError once values are no longer finite.
        """

    def metrics(self) -> dict[str, float]:
        """Returns the metrics since the previous call, by TensorBoard tag."""

    def policy(self) -> Policy: ...

    def state(self) -> State:
        """Returns everything that a resume needs, apart from `policy().arrays()`."""

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        """Loads a checkpoint. Returns whether the episodes that were in progress continue where they were."""

    def close(self) -> None: ...


@runtime_checkable
class WarmStartable(Protocol):
    """A learner that can start from another run's policy, as --init-from asks."""

    def start_from(self, policy: dict[str, np.ndarray]) -> None:
        """Loads another run's `Policy.arrays()`, before the first step."""


@runtime_checkable
class NetworkLearner(Protocol):
    """A learner whose networks and optimiser a callback can reach."""

    trainer: Any  # a `dqn.trainer.Trainer`


class Findings(NamedTuple):
    """Holds the results of judging a policy on a log, such as its estimated score."""

    figures: dict[str, Any]  # for the summary, under "data"
    text: str
    files: Mapping[str, bytes] = {}  # for the run's folder, by name


@runtime_checkable
class DataLearner(Protocol):
    """A learner that trains on a log. Each sample that it draws counts as one step."""

    @property
    def is_finished(self) -> bool:
        """True once more training would not help, so that the run can stop early."""

    def conclude(self, check_interrupts: Callable[[], None]) -> Findings:
        """Judges the policy on the log, once training is over and saved. It does not change the learner."""


def missing_code(name: str) -> UserError:
    return UserError(f"This run's {name} is its user's own code. In Python, pass the same function as {name}=.")

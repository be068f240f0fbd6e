"""Describes the environment or log that a run learns from, once its name and settings have been resolved."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym

from qcade_core.mask_history import MaskHistory
from qcade_core.running_statistics import RunningStatistics
from qcade_core.spaces import Spaces

if TYPE_CHECKING:
    from qcade_core.data.dataset import Dataset

Send = Callable[[Any, int], None]
"""Called with (env, action), it starts that step in the background. The `env.step(action)` that must follow waits."""


class Fixed(NamedTuple):
    """Holds the value of a setting that the environment decides, so that the user cannot change it."""

    value: Any
    why: str  # for a user who asks for another value


@dataclasses.dataclass(frozen=True)
class Parallelism:
    """Holds the ways in which a task's environment can run in parallel: in processes, or on an emulator's threads."""

    evaluation_copies: int = 10
    single_copy: bool = False  # there can be only one, which training and evaluation share
    make_remote: Callable[[], gym.Env] | None = None  # where it pays to step each copy in a process of its own
    make_vector: Callable[[int, int, int], Any] | None = None  # (copies, threads, seed): a `VectorEnv` for training
    send: Send | None = None  # for an emulator, which steps on threads of its own


@dataclasses.dataclass(frozen=True)
class AtariFrames:
    """Marks a task whose observations are stacks of Atari frames, so that it gets Atari's presets and settings."""

    frame_skip: int = 1  # emulator frames in a step
    preprocessing: str = ""  # how a screen becomes an observation, in words
    is_built_in: bool = False  # the settings alone define the game: none of the user's code takes part


@dataclasses.dataclass(frozen=True)
class Task:
    """Holds what learners and evaluation need to know of an environment or a log, and makes the environment."""

    name: str
    protocol: str  # the rules that a score was earned under, in words
    spaces: Spaces
    make: Callable[..., gym.Env]  # make(render_mode=None): a fresh copy as learners want it, time limit included
    has_action_masks: bool = False  # or may come to have
    mask_history: MaskHistory = dataclasses.field(default_factory=MaskHistory)
    step_limit: int = 27_000
    protocol_if_cut: str = ""  # in a run shorter than the protocol's time limit, whose `step_limit` is lower
    parallelism: Parallelism = Parallelism()
    atari: AtariFrames | None = None

    # For planning a run
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # its own defaults, such as a model's γ
    fixed: dict[str, Fixed] = dataclasses.field(default_factory=dict)
    notes: dict[str, str] = dataclasses.field(default_factory=dict)  # lines for the opening banner, by label

    # For users' own environments
    make_unadapted: Callable[..., gym.Env] | None = None  # where `make` adds an `Adapter`
    statistics: RunningStatistics | None = None
    sources: tuple[Any, ...] = ()  # the functions and classes that were named to make it

    # For a two-player game, in which `make` has a random opponent. Called with another `Opponent` and its name, it
    # returns the task against that one. With None, the agent makes both players' moves.
    against: Callable[[Any, str], "Task"] | None = None

    # For learning from a log
    load_data: Callable[[], "Dataset"] | None = None
    has_environment: bool = True  # else `make` raises a UserError

    @property
    def frame_stack(self) -> int:
        return self.spaces.observation.frames

    @property
    def is_built_in_game(self) -> bool:
        return self.atari is not None and self.atari.is_built_in

    @property
    def dataset(self) -> "Dataset":
        assert self.load_data, "only a run with --data has one"
        return self.load_data()

    def make_raw(self, render_mode: str | None = None) -> gym.Env:
        """Makes a copy of the environment whose observations and actions are the user's own, not yet encoded."""
        return (self.make_unadapted or self.make)(**({"render_mode": render_mode} if render_mode else {}))

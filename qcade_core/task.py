"""What a learner is told about its environment."""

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
"""(env, action): starts that step in the background. `env.step(action)` must follow, and only waits for it."""


class Fixed(NamedTuple):
    """A setting that the environment decides."""

    value: Any
    why: str  # for a user who asks for another value


@dataclasses.dataclass(frozen=True)
class Task:
    """An environment under fixed rules."""

    name: str
    protocol: str  # the rules that a score was earned under, in words
    spaces: Spaces
    make: Callable[..., gym.Env]  # make(render_mode=None): a fresh copy as learners want it, time limit included
    has_action_masks: bool = False  # or may come to have
    mask_history: MaskHistory = dataclasses.field(default_factory=MaskHistory)
    step_limit: int = 27_000
    side_by_side: int = 10  # copies that an evaluation plays at once
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # its own defaults, such as a model's γ
    fixed: dict[str, Fixed] = dataclasses.field(default_factory=dict)
    notes: dict[str, str] = dataclasses.field(default_factory=dict)  # lines for the opening banner, by label
    protocol_if_cut: str = ""  # in a run shorter than the protocol's time limit, whose `step_limit` is lower

    # For users' own environments
    make_unadapted: Callable[..., gym.Env] | None = None  # where `make` adds an `Adapter`
    make_remote: Callable[[], gym.Env] | None = None  # where it pays to step each copy in a process of its own
    single_copy: bool = False  # training and evaluation take turns with it
    statistics: RunningStatistics | None = None
    sources: tuple[Any, ...] = ()  # the functions and classes that were named to make it

    # For learning from a log
    load_data: Callable[[], "Dataset"] | None = None
    has_environment: bool = True  # else `make` raises a UserError

    # For emulators
    family: str = ""  # such as "atari": picks the default preset, and the settings that apply
    make_vector: Callable[[int, int, int], Any] | None = None  # (copies, threads, seed): a quicker `VectorEnv`
    releases_gil: bool = False  # so that it can run beside the network, or other copies
    send: Send | None = None  # for the copies that `make` gives
    frame_skip: int = 1  # emulator frames in a step
    preprocessing: str = ""  # how a screen becomes an observation, in words

    @property
    def frame_stack(self) -> int:
        return self.spaces.frames

    @property
    def dataset(self) -> "Dataset":
        assert self.load_data, "only a run with --data has one"
        return self.load_data()

    def make_raw(self, render_mode: str | None = None) -> gym.Env:
        """With the observations and actions that the user wrote."""
        return (self.make_unadapted or self.make)(**({"render_mode": render_mode} if render_mode else {}))

"""Lists the learners that `--algo` can name, each with the functions that build and load it.

Those functions import their learner on first use, so that tabular runs and --help never import torch.
"""

import dataclasses
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from dqn.config import DQNConfig
from dqn.offline.config import CloningConfig, OfflineQConfig
from dqn.policy_gradient.config import PolicyGradientConfig
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import Learner, Log, Needs, UserCode
from qcade_core.policy import Policy
from qcade_core.settings import CUSTOM
from qcade_core.spaces import Spaces
from qcade_core.task import Task
from tabular.learning.config import TabularConfig

LARGEST_DEFAULT_TABLE = 10**7


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """Describes one learner: its settings, how to build it, how to load its policy, and which tasks it takes."""

    config: type[RunConfig]
    make_learner: Callable[[Any, Task, UserCode, Log], Learner]  # from a config of that type
    load_policy: Callable[[Any, Spaces, dict[str, np.ndarray], UserCode], Policy]  # from `Policy.arrays()`
    default_preset: Callable[[Any, Task], str]  # from the settings that the user gave, over the defaults
    needs: Callable[[Any, Task], Needs]
    observations: tuple[str, ...] = ("discrete", "vector", "image", "mixed")  # the kinds that it takes
    uses_torch: bool = True
    learns_from: tuple[Literal["play", "data"], ...] = ("play",)
    sized_to: Callable[[Task], dict[str, Any]] = lambda task: {}  # settings that follow from the task, over a preset's


def _later(path: str) -> Callable[..., Any]:
    """Returns a function that imports `module:name` when it is called, and calls that."""
    return lambda *arguments: pkgutil.resolve_name(path)(*arguments)


def _by_source(playing: str, from_data: str) -> Callable[..., Any]:
    """Returns a function that calls `from_data` for a run with --data, and `playing` otherwise."""
    return lambda config, *rest: _later(from_data if config.data else playing)(config, *rest)


_TABLE = Algorithm(
    TabularConfig,
    make_learner=_later("tabular.learning.learner:make_learner"),
    load_policy=_later("tabular.learning.policy:load_policy"),
    default_preset=_later("tabular.learning.config:default_preset"),
    needs=_later("tabular.learning.config:needs"),
    observations=("discrete",),
    uses_torch=False,
)
ALGORITHMS = {
    "dqn": Algorithm(
        DQNConfig,
        make_learner=_later("dqn.learner:DQNLearner"),
        load_policy=_later("dqn.policy:load_policy"),
        default_preset=_later("dqn.defaults:default_preset"),
        needs=_later("dqn.defaults:needs"),
    ),
    "q-learning": _TABLE,
    "model-based": dataclasses.replace(
        _TABLE,
        make_learner=_by_source("tabular.learning.learner:make_learner", "tabular.learning.from_log:LogLearner"),
        load_policy=_by_source("tabular.learning.policy:load_policy", "tabular.learning.from_log:load_policy"),
        learns_from=("play", "data"),
        sized_to=_later("tabular.learning.config:whole_log"),
    ),
    "cloning": Algorithm(
        CloningConfig,
        make_learner=_later("dqn.offline.cloning:CloningLearner"),
        load_policy=_later("dqn.softmax:load_policy"),
        default_preset=_later("dqn.offline.config:default_preset"),
        needs=_later("dqn.offline.config:needs"),
        learns_from=("data",),
    ),
    "offline-q": Algorithm(
        OfflineQConfig,
        make_learner=_later("dqn.offline.learner:OfflineQLearner"),
        load_policy=_later("dqn.policy:load_policy"),
        default_preset=_later("dqn.offline.config:default_preset"),
        needs=_later("dqn.offline.config:needs"),
        learns_from=("data",),
    ),
    "policy-gradient": Algorithm(
        PolicyGradientConfig,
        make_learner=_later("dqn.policy_gradient.learner:PolicyGradientLearner"),
        load_policy=_later("dqn.softmax:load_policy"),
        default_preset=_later("dqn.policy_gradient.config:default_preset"),
        needs=_later("dqn.policy_gradient.config:needs"),
    ),
}


def algorithm(name: str) -> Algorithm:
    if name not in ALGORITHMS:
        hint = " PPO, Rainbow and other published agents are presets: see qcade list presets."
        raise UserError(f"--algo must be one of {', '.join(ALGORITHMS)}, not {name[:60]!r}.{hint}")
    return ALGORITHMS[name]


def default_algorithm(task: Task, user_values: Mapping[str, Any]) -> str:
    """Chooses a tabular learner for a small discrete task, and a network otherwise or if the run needs one."""
    spaces = task.spaces
    small = (
        spaces.observation.kind == "discrete"
        and spaces.observation.states * spaces.action.count <= LARGEST_DEFAULT_TABLE
    )
    table, network = ("model-based", "offline-q") if task.load_data else ("q-learning", "dqn")
    needs_network = (
        task.against
        or CUSTOM in map(str, user_values.values())
        or DQNConfig.parse("memory", user_values.get("memory", False))
    )
    return table if small and not needs_network else network


def all_settings() -> list[str]:
    return list({name: None for record in ALGORITHMS.values() for name in record.config.fields()})

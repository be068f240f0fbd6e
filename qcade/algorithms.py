"""One record for each `--algo`. The front door knows a learner only through its record.

The functions import their learner on first use, so that tables and --help need no torch.
"""

import dataclasses
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dqn.config import DQNConfig
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import Learner, Log, Needs, UserCode
from qcade_core.policy import Policy
from qcade_core.settings import CUSTOM
from qcade_core.task import Spaces, Task
from tabular.learning.config import TabularConfig

LARGEST_DEFAULT_TABLE = 10**7


@dataclasses.dataclass(frozen=True)
class Algorithm:
    config: type[RunConfig]
    make_learner: Callable[[Any, Task, UserCode, Log], Learner]  # from a config of that type
    load_policy: Callable[[Any, Spaces, dict[str, np.ndarray], UserCode], Policy]  # from `Policy.arrays()`
    default_preset: Callable[[Any, Task], str]  # from the settings that the user gave, over the defaults
    needs: Callable[[Any, Task], Needs]
    observations: tuple[str, ...] = ("discrete", "vector", "image", "mixed")  # the kinds that it takes
    uses_torch: bool = True


def _later(path: str) -> Callable[..., Any]:
    """The function `module:name`, imported when it is called."""
    return lambda *arguments: pkgutil.resolve_name(path)(*arguments)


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
    "model-based": _TABLE,
}


def algorithm(name: str) -> Algorithm:
    if name not in ALGORITHMS:
        raise UserError(f"--algo must be one of {', '.join(ALGORITHMS)}, not {name[:60]!r}.")
    return ALGORITHMS[name]


def default_algorithm(task: Task, user_values: Mapping[str, Any]) -> str:
    """A table where one is small, unless the user has described a network."""
    spaces = task.spaces
    small = spaces.kind == "discrete" and spaces.states * spaces.actions <= LARGEST_DEFAULT_TABLE
    return "q-learning" if small and CUSTOM not in map(str, user_values.values()) else "dqn"


def all_settings() -> list[str]:
    return list({name: None for record in ALGORITHMS.values() for name in record.config.fields()})

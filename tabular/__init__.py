"""Small problems: models, exact planning, and learning with tables. Never imports torch."""

import importlib
from typing import TYPE_CHECKING, Any

from tabular.models.names import BUILT_IN, is_model, is_model_file

if TYPE_CHECKING:
    from tabular.learning.testbed import testbed
    from tabular.learning.update import q_update
    from tabular.models.loading import load_model
    from tabular.models.mdp import MDP
    from tabular.planning.solution import Solution
    from tabular.planning.solver import NotConverged, evaluate, solve

__all__ = [
    "BUILT_IN",
    "MDP",
    "NotConverged",
    "Solution",
    "evaluate",
    "is_model",
    "is_model_file",
    "load_model",
    "q_update",
    "solve",
    "testbed",
]

# Loaded on first use: `qcade --help` and Atari runs import this package, and need no SciPy.
_EXPORTS = {
    "models.loading": ("load_model",),
    "models.mdp": ("MDP",),
    "planning.solution": ("Solution",),
    "planning.solver": ("NotConverged", "evaluate", "solve"),
    "learning.testbed": ("testbed",),
    "learning.update": ("q_update",),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"tabular.{module}"), name)
    raise AttributeError(f"module 'tabular' has no attribute {name!r}")

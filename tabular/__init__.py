"""Small problems: models, exact planning, and learning with tables. Never imports torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabular.built_in import BUILT_IN, load_model
    from tabular.mdp import MDP
    from tabular.planning import NotConverged, Solution, evaluate, solve
    from tabular.update import q_update

__all__ = ["BUILT_IN", "MDP", "NotConverged", "Solution", "evaluate", "load_model", "q_update", "solve"]

# Loaded on first use: `qcade --help` and Atari runs import this package, and need no SciPy.
_EXPORTS = {
    "built_in": ("BUILT_IN", "load_model"),
    "mdp": ("MDP",),
    "planning": ("NotConverged", "Solution", "evaluate", "solve"),
    "update": ("q_update",),
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"tabular.{module}"), name)
    raise AttributeError(f"module 'tabular' has no attribute {name!r}")

"""Solves small Markov decision processes exactly, and learns them with tables of Q-values. Never imports torch."""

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

# These are imported on first use, because `qcade --help` and Atari runs import this package and need no SciPy.
_MODULES = {
    "load_model": "models.loading",
    "MDP": "models.mdp",
    "Solution": "planning.solution",
    "NotConverged": "planning.solver",
    "evaluate": "planning.solver",
    "solve": "planning.solver",
    "testbed": "learning.testbed",
    "q_update": "learning.update",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tabular' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tabular.{_MODULES[name]}"), name)

"""Q-learning from a 3×3 grid to Atari pixels: start with `qcade.train` and `qcade.load`."""

import importlib
from typing import TYPE_CHECKING, Any

from qcade.packages import import_own_packages
from qcade_core.errors import RunError, UserError

if TYPE_CHECKING:
    from qcade.arcade.watching import watch
    from qcade.onnx.exporting import export
    from qcade.reports.reporting import report
    from qcade.runs.estimating import estimate
    from qcade.runs.loading import load
    from qcade.runs.scoring import evaluate
    from qcade.runs.training import train
    from qcade.sweeps.sweeping import sweep

__version__ = "0.6.0"
__all__ = ["RunError", "UserError", "estimate", "evaluate", "export", "load", "report", "sweep", "train", "watch"]

_HOMES = {
    "estimate": "qcade.runs.estimating",
    "evaluate": "qcade.runs.scoring",
    "export": "qcade.onnx.exporting",
    "load": "qcade.runs.loading",
    "report": "qcade.reports.reporting",
    "sweep": "qcade.sweeps.sweeping",
    "train": "qcade.runs.training",
    "watch": "qcade.arcade.watching",
}

import_own_packages()


def __getattr__(name: str) -> Any:
    """Imports a public function on first use, so that each command loads only what it needs."""
    if name not in _HOMES:
        raise AttributeError(f"module 'qcade' has no attribute {name!r}")
    from qcade.keywords import naming_keywords

    function = globals()[name] = naming_keywords(getattr(importlib.import_module(_HOMES[name]), name))
    function.__module__ = __name__  # where pickle looks for it
    return function

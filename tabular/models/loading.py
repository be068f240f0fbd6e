"""From a name to a model."""

import functools
import inspect
from pathlib import Path
from typing import Any

from qcade_core.errors import UserError, did_you_mean
from tabular.models.built_in import MODELS
from tabular.models.mdp import MDP


def load_model(name_or_path: str | Path, /, *, format_1: bool = False, **kwargs: Any) -> MDP:
    """A built-in model or a model file. Every model takes `gamma`, and some built-in ones take more.

    `format_1` reads a file as stored runs of that format did.
    """
    name, gamma = str(name_or_path), kwargs.pop("gamma", None)
    known: list[str] = []
    if make := MODELS.get(name.lower()):
        known = list(inspect.signature(make).parameters)
    elif Path(name).suffix or Path(name).is_file():
        make = functools.partial(MDP.from_csv, name, format_1=format_1)
    else:
        hint = did_you_mean(name, MODELS) or f" Name a file, or one of {', '.join(MODELS)}."
        raise UserError(f"There is no model called {name!r}.{hint}")
    if unknown := [key for key in kwargs if key not in known]:
        raise UserError(f"{name} has no argument {unknown[0]!r}. It takes: {', '.join([*known, 'gamma'])}.")
    return make(**kwargs).with_gamma(gamma)

"""From a name to a model."""

import functools
import inspect
import itertools
from pathlib import Path
from typing import Any

from qcade_core.csv_table import LINES_SEARCHED_FOR_HEADER, has_header, open_text
from qcade_core.errors import UserError, did_you_mean
from tabular.models.built_in import MODELS
from tabular.models.from_csv import COLUMNS
from tabular.models.from_map import looks_like_map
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
        make = functools.partial(_read_file, Path(name), format_1)
    else:
        hint = did_you_mean(name, MODELS) or f" Name a file, or one of {', '.join(MODELS)}."
        raise UserError(f"There is no model called {name!r}.{hint}")
    if unknown := [key for key in kwargs if key not in known]:
        raise UserError(f"{name} has no argument {unknown[0]!r}. It takes: {', '.join([*known, 'gamma'])}.")
    return make(**kwargs).with_gamma(gamma)


def _read_file(path: Path, format_1: bool) -> MDP:
    """A table or a map, told apart by content: a run keeps its copy of either as model.csv."""
    with open_text(path) as file:
        top = list(itertools.islice(file, LINES_SEARCHED_FOR_HEADER))
        is_map = not format_1 and not has_header(top, COLUMNS) and looks_like_map(text := "".join([*top, *file]))
    if not is_map:
        return MDP.from_csv(path, format_1=format_1)
    try:
        return MDP.from_map(text)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None

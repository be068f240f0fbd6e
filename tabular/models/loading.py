"""From a name to a model."""

import functools
import inspect
from pathlib import Path
from typing import Any

from qcade_core.errors import UserError, did_you_mean
from tabular.models.built_in import MODELS
from tabular.models.from_map import looks_like_map
from tabular.models.mdp import MDP

LARGEST_FILE = 200_000_000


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
    from tabular.models.from_csv import has_header  # pandas takes a while to import

    text = _text_of(path)
    if format_1 or has_header(text[: 2**20].splitlines()) or not looks_like_map(text):
        return MDP.from_csv(path, format_1=format_1)
    try:
        return MDP.from_map(text)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _text_of(path: Path) -> str:
    try:
        if not path.is_file():
            raise UserError(f"There is no file {path}. Check the path.")
        if path.stat().st_size > LARGEST_FILE:
            raise UserError(f"{path} is over {LARGEST_FILE // 10**6} MB. Give its numbers as arrays instead.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        cure = 'A model is a CSV file or a map: save it as UTF-8 text (in a spreadsheet, "CSV UTF-8").'
        raise UserError(f"{path} is not UTF-8 text. {cure}") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None

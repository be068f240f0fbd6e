"""Loads a built-in model by its name, or a model file by its path."""

import functools
import inspect
from pathlib import Path
from typing import Any

from qcade_core.errors import UserError, did_you_mean
from tabular.models.built_in import MODELS
from tabular.models.from_map import looks_like_map
from tabular.models.mdp import MDP

LARGEST_FILE = 200_000_000


def load_model(name_or_path: str | Path, /, **kwargs: Any) -> MDP:
    """Loads a built-in model, a CSV file of transitions or a text map.

    Args:
        name_or_path: The name of a built-in model, such as "mario", or the path of a file.
        **kwargs: `gamma` sets the discount of any model. `bandit` also takes `arms`, and `gambler` takes `heads` and
            `goal`.

    Returns:
        The model, as an `MDP`.
    """
    name, gamma = str(name_or_path), kwargs.pop("gamma", None)
    from_old_run = kwargs.pop("format_1", False)  # set in the settings of a run that version 0.2 stored
    known: list[str] = []
    if make := MODELS.get(name.lower()):
        known = list(inspect.signature(make).parameters)
    elif Path(name).suffix or Path(name).is_file():
        make = functools.partial(_read_file, Path(name), from_old_run)
    else:
        hint = did_you_mean(name, MODELS) or f" Name a file, or one of {', '.join(MODELS)}."
        raise UserError(f"There is no model called {name!r}.{hint}")
    if unknown := [key for key in kwargs if key not in known]:
        raise UserError(f"{name} has no argument {unknown[0]!r}. It takes: {', '.join([*known, 'gamma'])}.")
    return make(**kwargs).with_gamma(gamma)


def _read_file(path: Path, from_old_run: bool) -> MDP:
    """Reads a CSV file or a map. The content decides which, because a run stores either kind as model.csv."""
    from tabular.models.from_csv import has_header  # pandas takes a while to import

    text = _text_of(path)
    if from_old_run or has_header(text[: 2**20].splitlines()) or not looks_like_map(text):
        return MDP._from_file(path, from_old_run)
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

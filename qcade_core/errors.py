"""Defines the errors that end a command with a short message in place of a traceback."""

import difflib
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from qcade_core.shell import command_line


class UserError(ValueError):
    """Raised for a mistake in the user's input. Its message names the cause and the cure. The exit status is 2."""


class SpaceError(UserError):
    """Raised for an observation, an action or a mask that does not fit its space."""


class RunError(RuntimeError):
    """Raised when a run cannot go on, as after a NaN loss or a full disk. The exit status is 1."""


def brief(value: object) -> str:
    """Returns the start of a value's repr on one line, to quote in a message."""
    return " ".join(repr(value).split())[:60]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean …?" with the known names that are close to `name`, or "" if none is."""
    spellings = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), spellings, n=3)
    return f" Did you mean {' or '.join(spellings[match] for match in close)}?" if close else ""


def missing_extra(extra: str, purpose: str) -> UserError:
    """Returns an error with the pip command that installs an optional dependency into this Python."""
    root = Path(__file__).parents[1]
    in_clone = (root / "pyproject.toml").exists() and (root / "train.py").exists()
    # pip finds an installed qcade sufficient, and fetches only what the extra adds.
    target = ["-e", f"{root}[{extra}]"] if in_clone else [f"qcade[{extra}]"]
    command = command_line([sys.executable, "-m", "pip", "install", *target])
    return UserError(f'{purpose} needs the "{extra}" extra. Run: {command}')


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if not all(importlib.util.find_spec(module) for module in modules):
        raise missing_extra(extra, purpose)

"""The failures that end a command with a short message in place of a traceback."""

import difflib
import importlib.util
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in what the user gave us. The message names the cause and the cure; the exit status is 2."""


class RunError(RuntimeError):
    """Work that could not go on, such as a diverged loss or a full disk. The exit status is 1."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests close spellings, with a space before it, or nothing."""
    spellings = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), spellings, n=3)
    return f" Did you mean {' or '.join(spellings[match] for match in close)}?" if close else ""


def missing_extra(extra: str, purpose: str) -> UserError:
    return UserError(f'{purpose} needs the "{extra}" extra. In qcade\'s folder, run: pip install ".[{extra}]"')


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if not all(importlib.util.find_spec(module) for module in modules):
        raise missing_extra(extra, purpose)

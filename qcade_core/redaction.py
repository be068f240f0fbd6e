"""Keeps secrets and home folders out of reports, summaries and exported files.

Any text among an environment's arguments may be a password, so all such text is hidden unless the user asks for it.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

HIDDEN = "<hidden>"
SECRET_ENDINGS = ("pin", "key", "token", "secret", "password", "passcode", "account")  # of a number's name
MOST_DIGITS = 8  # a longer whole number is more likely an identifier than a quantity


def redact(arguments: Mapping[str, Any], show: Collection[str] = ()) -> dict[str, Any]:
    """Returns the arguments with `HIDDEN` in place of each value that is not a plain number or named in `show`."""
    return {name: value if name in show or _is_harmless(name, value) else HIDDEN for name, value in arguments.items()}


def redacted_pairs(arguments: Mapping[str, Any], show: Collection[str] = ()) -> list[str]:
    """Returns the redacted arguments as `name=value` texts."""
    return [f"{name}={value}" for name, value in redact(arguments, show).items()]


def redact_settings(settings: Mapping[str, Any], show: Collection[str] = ()) -> dict[str, Any]:
    """Returns a run's settings with the environment's arguments redacted, and absolute paths cut to the file's name."""
    shown = dict(settings)
    for name, value in settings.items():
        if name in (*show, "label"):
            continue
        if name == "env_kwargs":
            shown[name] = redact(value, show)
        elif name == "wrapper":
            calls = [text.partition("(") for text in value]
            shown[name] = [redact_location(wrapper) + (f"({HIDDEN})" if rest else "") for wrapper, _, rest in calls]
        elif isinstance(value, str):
            shown[name] = redact_location(value)
    return shown


def redact_location(text: str) -> str:
    """Returns an absolute path without its folders, and `HIDDEN` for a URL. Other text is returned as it is."""
    if "://" in text:
        return HIDDEN
    path = PureWindowsPath(text)  # which understands both kinds of slash
    return path.name if path.root or text.startswith(("~", "..")) else text


def redact_run_path(path: Path, settings: Mapping[str, Any], show: Collection[str] = ()) -> str:
    """Returns a run's path without the home folder, and without hidden values in a sweep's NAME=VALUE folders."""
    shown = redact_settings(settings, show)
    hidden = {name for name, value in settings.items() if isinstance(value, str) and shown[name] != value}
    hidden |= {name for name, value in shown["env_kwargs"].items() if value == HIDDEN}
    parts = []
    for part in Path(without_home(path)).parts:
        name, equals, _ = part.partition("=")
        parts.append(f"{name}={HIDDEN}" if equals and name in hidden else part)
    return str(Path(*parts))


def without_home(path: Path) -> str:
    """Returns a path to the same file that does not spell out the home folder, which is named after its owner."""
    home, whole = Path.home().resolve(), path.resolve()
    if not whole.is_relative_to(home) or home.name not in path.parts:
        return str(path)
    return os.path.relpath(whole) if Path.cwd().is_relative_to(home) else str("~" / whole.relative_to(home))


def _is_harmless(name: str, value: Any) -> bool:
    """Returns whether a value is None, true, false, an ordinary number, or a list of those."""
    if isinstance(value, list | tuple):
        return all(_is_harmless(name, item) for item in value)
    if value is None or isinstance(value, bool):
        return True
    is_identifier = isinstance(value, int) and len(str(abs(value)).strip("0")) > MOST_DIGITS
    return isinstance(value, int | float) and not is_identifier and not name.lower().endswith(SECRET_ENDINGS)

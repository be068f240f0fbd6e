"""Keeps secrets and home folders out of what is made for sharing.

A secret need not be named like one, nor look like one. So text is hidden unless both its name and its shape are
plainly harmless. A hidden value leaves no digest behind: a short password can be guessed from one.
"""

import ast
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

HIDDEN = "<hidden>"

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|passcode|pwd|cred|auth|bearer|cookie|session|login|account|header|licen[cs]e"
    r"|(?:api|access|private)key|username|(?<![a-z])(?:keys?|jwt|psk|pass|pw|pin|otp|cvv|salt|sig|user)(?![a-z])"
)
_CHOICE_NAME = re.compile(
    r"(?:.*_)?(?:mode|difficulty|level|map|desc|layout|scenario|task|game|variant|version|type|kind|style|method"
    r"|strategy|policy|distribution|shape|size|colou?r|direction|goal|reward|obs|observation|action|file|data)s?"
    r"(?:_name)?"
)
_COUNT_NAME = re.compile(r"(?:n|num|max|min)_.*|.*_(?:count|length|size|limit|cost|reward|rate)")
_WORD = r"(?:[a-z]{1,14}|(?:[A-Z][a-z]{2,13}){1,3}|[A-Z]{1,14}|\d{1,4}|\d{1,3}x\d{1,3}|[A-Za-z]\d{1,2})"
_PLAIN_TEXT = re.compile(rf"(?:{_WORD}(?:[ _./-]{_WORD}){{0,2}})?")
_PLAIN_KEY = re.compile(rf"{_WORD}\d?(?:[ _-]{_WORD}\d?){{0,4}}")
_ABSOLUTE_PATH = re.compile(r"[/\\~]|[A-Za-z]:[/\\]|\.\.[/\\]")
MOST_DIGITS = 8  # a longer whole number is more likely an identifier than a quantity


def redact(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a user's code, with `HIDDEN` for each value, at any depth, that might be a secret."""
    return {name: _redact(name, value) for name, value in arguments.items()}


def redacted_pairs(arguments: Mapping[str, Any]) -> list[str]:
    """The same, as `name=value`."""
    return [f"{name}={value}" for name, value in redact(arguments).items()]


def redact_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings, without what its arguments and its paths might give away."""
    return {name: _redact_setting(name, value) for name, value in settings.items()}


def redact_location(text: str) -> str:
    """A setting that may name a file, without the folders above it; or an address, which is hidden whole."""
    if "://" in text:
        return HIDDEN
    return re.split(r"[/\\]", text.rstrip("/\\"))[-1] if _ABSOLUTE_PATH.match(text) else text


def without_home(path: Path) -> str:
    """A path that still leads to the file, but does not spell out the home folder, which is named after its owner."""
    home, whole = Path.home().resolve(), path.resolve()
    if not whole.is_relative_to(home) or home.name not in path.parts:
        return str(path)
    return os.path.relpath(whole) if Path.cwd().is_relative_to(home) else str("~" / whole.relative_to(home))


def redact_run_path(path: Path, settings: Mapping[str, Any]) -> str:
    """A run's path for sharing. A sweep names folders NAME=VALUE, and that value is hidden where the setting's is."""
    shown = redact_settings(settings)
    arguments = settings["env_kwargs"]
    hidden = {name for name in settings if shown[name] != settings[name] and isinstance(settings[name], str)}
    hidden |= {name for name in arguments if HIDDEN in repr(shown["env_kwargs"][name])}
    parts = [(part, part.partition("=")[0]) for part in Path(without_home(path)).parts]
    return str(Path(*(f"{name}={HIDDEN}" if name != part and name in hidden else part for part, name in parts)))


def _redact_setting(name: str, value: Any) -> Any:
    if name == "env_kwargs":
        return redact(value)
    if name == "wrapper":
        return list(map(_redact_call, value))
    return redact_location(value) if isinstance(value, str) and name != "label" else value


def _redact_call(text: str) -> str:
    """`MODULE:NAME`, or `MODULE:NAME(4, size=5)`."""
    if not (match := re.fullmatch(r"(.*?:[\w.]+)\s*(\(.*\))?", text.strip(), re.DOTALL)):
        return HIDDEN
    name = redact_location(match[1])
    try:
        call: Any = ast.parse(f"f{match[2] or '()'}", mode="eval").body
        # An argument without a name has only the wrapper's to go by.
        words = [str(_redact(name, ast.literal_eval(argument))) for argument in call.args]
        words += redacted_pairs({keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords})
    except (SyntaxError, ValueError, TypeError, AttributeError):
        words = [HIDDEN]
    return f"{name}({', '.join(words)})" if words else name


def _redact(name: str, value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        named_secret = _suggests_secret(name) and not _COUNT_NAME.fullmatch(name)
        identifier = isinstance(value, int) and len(str(abs(value)).strip("0")) > MOST_DIGITS
        return HIDDEN if named_secret or identifier else value
    if _suggests_secret(name):
        return HIDDEN
    if isinstance(value, str):
        harmless = _CHOICE_NAME.fullmatch(name) and _PLAIN_TEXT.fullmatch(value) and not _suggests_secret(value)
        return value if harmless else HIDDEN
    if isinstance(value, Mapping) and all(_PLAIN_KEY.fullmatch(str(key)) for key in value):
        return {key: _redact(str(key), item) for key, item in value.items()}
    # In ["--password", "swordfish"], one item names the next.
    if isinstance(value, list | tuple) and not any(isinstance(item, str) and _suggests_secret(item) for item in value):
        return [_redact(name, item) for item in value]
    return HIDDEN


def _suggests_secret(text: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower()))

"""Rewrites error messages for callers from Python, so that they name keywords in place of command-line flags."""

import functools
import re
import typing
from collections.abc import Callable
from typing import Any

from qcade.algorithms import ALGORITHMS
from qcade_core.errors import RunError, UserError

_COMMAND = r"(?:\bqcade [a-z]+|\btrain\.py)(?: [^\s-]\S*(?<![.,;:]))? -.*?(?=\.\s|\.?$)"  # meant for a terminal
_USERS_TEXT = r"(?<!\w)'[^']*'"
_FLAG = r"""(?P<verb>\b(?:without|[Uu]se|[Aa]dd)\ )?(?<![^\s(])--(?P<name>[a-z][a-z\d-]*)
            (?:\ (?P<next>"[^"]*"|[^\s{'(]\S*?(?=[.,;:)]?(?:\s|$))))?"""
_PARTS = re.compile(rf"{_COMMAND}|{_USERS_TEXT}|(?x:{_FLAG})", re.MULTILINE)
_PLAIN_WORDS = ("out", "config", "resume", "env", "data", "video")  # would not stand out in a sentence


def naming_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function so that the flags in its errors' messages are rewritten as keywords."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (UserError, RunError) as error:
            error.args = (as_keywords(str(error)),)
            raise

    return call


def as_keywords(message: str) -> str:
    """Rewrites the flags in a message: `--n-step` becomes `n_step`, and `--no-double` becomes `double=False`."""
    fields = [field for record in ALGORITHMS.values() for field in record.config.fields().values()]
    switches = {field.name for field in fields if field.type is bool}
    choices = {*ALGORITHMS, "best", "last", *(choice for field in fields for choice in typing.get_args(field.type))}

    def rewrite(part: re.Match[str]) -> str:
        if not part["name"]:
            return part[0]
        verb, name, word = part["verb"] or "", part["name"].replace("-", "_"), part["next"] or ""
        if name.removeprefix("no_") in switches:
            name = f"{name[3:]}=False" if name not in switches else f"{name}=True" if verb else name
        elif re.fullmatch(r"-?\d[\d,.e-]*", word):
            return f"{verb}{name}={word.replace(',', '_')}"
        elif word in choices or (re.search(r"^[A-Z\"]|[/\\.:\d]", word) and not re.match(r"--|\w+=", word)):
            return f'{verb}{name}="{word.strip(chr(34))}"'
        elif name in _PLAIN_WORDS and part.start() > 0:
            name += "="
        return f"{verb}{name} {as_keywords(word)}" if word else verb + name

    return _PARTS.sub(rewrite, message)

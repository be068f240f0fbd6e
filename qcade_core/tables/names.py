"""Normalises a table's cells and headings as names. Imports nothing slow, because every policy uses it."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

IN_MEMORY = "<DataFrame>"  # replaces a path in messages and in config.toml, for a table in memory


def as_name(value: Any) -> str:
    """Returns a cell's value as text. The number 3.0 becomes "3", and a missing value becomes ""."""
    if isinstance(value, str):
        return value
    text = str(value)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text.removesuffix(".0")


def as_clean_name(value: Any) -> str:
    """Returns a cell's value as text, with Unicode forms and no-break spaces normalised and outer spaces removed."""
    return unicodedata.normalize("NFC", as_name(value)).replace("\xa0", " ").strip()


def loose_key(name: str) -> str:
    """Returns a key that is equal for names which differ only in letter case, spaces, or a final "." or ".0"."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".0").rstrip(".")


def lookalike_notes(names: Iterable[Any]) -> list[str]:
    """Returns a list with one sentence if two names have the same `loose_key`, and otherwise an empty list."""
    first: dict[str, str] = {}
    for name in names:
        if isinstance(name, str) and first.setdefault(loose_key(name), name) != name:
            return [f"{first[loose_key(name)]!r} and {name!r} count as different names."]
    return []


def heading_key(heading: Any) -> str:
    """Returns a key that is equal for headings such as "Next State", "next_state" and "nextState".

    A prime is kept, so that s′ differs from s.
    """
    text = re.sub("[’′]", "'", unicodedata.normalize("NFC", str(heading)).casefold())
    return re.sub(r"[^\w']|_", "", text) or text

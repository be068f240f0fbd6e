"""Cells and headings as names. Imports nothing heavy, as every policy needs these."""

import re
import unicodedata
from typing import Any

IN_MEMORY = "<DataFrame>"  # stands for its path, in messages and in config.toml


def as_name(value: Any) -> str:
    """A cell as text. 3.0 is "3", and a missing value is ""."""
    if isinstance(value, str):
        return value
    text = str(value)
    return "" if text in ("None", "nan", "<NA>", "NaT") else text.removesuffix(".0")


def as_typed(value: Any) -> str:
    """As `as_name`, without the differences that nobody can see: two ways to write é, and a no-break space."""
    return unicodedata.normalize("NFC", as_name(value)).replace("\xa0", " ").strip()


def heading_key(heading: Any) -> str:
    """The same for "Next State", "next_state" and "nextState". The prime of s′ is kept."""
    text = re.sub("[’′]", "'", unicodedata.normalize("NFC", str(heading)).casefold())
    return re.sub(r"[^\w']|_", "", text) or text

"""Builds and prints the warnings that tell a user how a table was read."""

import logging
from collections.abc import Sequence

from qcade_core.progress import printable


def warn(text: str) -> None:
    """Logs a warning, which goes to standard error unless the user has set up logging."""
    logging.getLogger("qcade").warning(printable(text))


def first_few(texts: Sequence[str], count: int = 10) -> str:
    """Returns the first `count` texts, joined by commas, and says how many more there are."""
    shown = ", ".join(text[:60] for text in texts[:count])
    return f"{shown} and {len(texts) - count:,} more" if len(texts) > count else shown

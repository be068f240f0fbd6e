"""Sets environment variables for the length of a `with` block. pygame takes its options from them."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def default_variables(**values: str) -> Iterator[None]:
    """Sets those of the variables that the user has not set, and removes them again afterwards."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)

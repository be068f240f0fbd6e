"""Reads and shortens metrics.jsonl, the file that has one JSON object for each logged point of a run."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def read_metrics(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the file's rows, without a last line that is still being written."""
    return (row for row, _ in _rows_with_ends(path))


def cut_metrics(path: Path, last_step: int) -> int:
    """Removes the rows after `last_step` from the file, and returns how many there were."""
    ends = [(row["step"], end) for row, end in _rows_with_ends(path)]
    os.truncate(path, max((end for step, end in ends if step <= last_step), default=0))
    return sum(step > last_step for step, _ in ends)


def _rows_with_ends(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Yields each whole row, with the offset at which its line ends."""
    with path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if line.endswith(b"\n") and isinstance(row, dict) and isinstance(row.get("step"), int):
                yield row, file.tell()

"""Keeps each measurement as it is made, so that a benchmark can be run a row at a time.

Your rows go to runs/benchmarks/, apart from the published ones, which are from other machines.
"""

import json
from pathlib import Path

from qcade_core.storage.files import write_atomically

PUBLISHED = Path(__file__).parent / "results"
YOURS = Path(__file__).parent.parent / "runs/benchmarks"


def keep(name, row):
    YOURS.mkdir(parents=True, exist_ok=True)
    with (YOURS / f"{name}.jsonl").open("a") as file:
        print(json.dumps(row), file=file)
    print(json.dumps(row), flush=True)


def rewrite(name, rows):
    YOURS.mkdir(parents=True, exist_ok=True)
    write_atomically(YOURS / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())


def kept(name, folder=YOURS):
    file = folder / f"{name}.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

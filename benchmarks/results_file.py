"""Keeps each measurement as it is made, so that a benchmark can be run a row at a time."""

import json
from pathlib import Path

from qcade_core.storage.files import write_atomically

FOLDER = Path(__file__).parent / "results"


def keep(name, row):
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"{name}.jsonl").open("a") as file:
        print(json.dumps(row), file=file)
    print(json.dumps(row), flush=True)


def rewrite(name, rows):
    write_atomically(FOLDER / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())


def kept(name):
    file = FOLDER / f"{name}.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

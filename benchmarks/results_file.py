"""Keeps each measurement as it is made, so that a benchmark can be run a row at a time."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent / "results"


def keep(name, row):
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"{name}.jsonl").open("a") as file:
        print(json.dumps(row), file=file)
    print(json.dumps(row), flush=True)


def rewrite(name, rows):
    (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def kept(name):
    file = FOLDER / f"{name}.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

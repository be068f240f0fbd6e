"""Decide for each row of a table: writes the rows as they came, with the action and each action's value."""

import argparse
import sys
from pathlib import Path

import numpy as np

from qcade.runs.loading import load
from qcade_core.data.to_table import SUFFIXES, csv_text, write_table
from qcade_core.errors import UserError
from qcade_core.progress import printable
from qcade_core.storage.outputs import output_path

DIGITS = 6  # that a network's values can bear


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="the folder of a run that learned from a table")
    parser.add_argument("table", help="a CSV, Parquet, Excel or JSON lines file that has the policy's columns")
    parser.add_argument("--out", metavar="FILE", help=f"{', '.join(SUFFIXES)} (default: CSV on standard output)")
    parser.add_argument("--checkpoint", choices=["last", "best"], help="default: best, unless it is outdated")


def run(args: argparse.Namespace) -> int:
    from qcade.runs.predicting import action_labels, decide  # pandas takes a while to import
    from qcade_core.tables.reading import read_table

    out = output_path(args.out, *SUFFIXES) if args.out else None
    policy = load(args.run, args.checkpoint)
    for source in (Path(args.table), Path(policy.config.data or args.table)):
        if out and out.exists() and source.exists() and out.samefile(source):
            raise UserError(
                f"{out} is {'the table' if source == Path(args.table) else 'the log'} itself. Give --out another name."
            )
    table = read_table(args.table, policy.spaces.headings)
    decisions = decide(policy, table)
    names = [f"{decisions.kind}_{label}" for label in action_labels(policy.spaces)]
    added = {"action": decisions.actions} | dict(zip(names, _rounded(decisions.figures).T, strict=True))
    prefix = ""
    while any(table.find(prefix + name) for name in added):
        prefix += "new_"
    frame = table.frame.assign(**{prefix + name: column for name, column in added.items()})
    dialect = table.separator or ",", table.decimal_mark() or "."
    if out is None:
        sys.stdout.write(csv_text(frame, *dialect))
        return 0
    write_table(frame, out, *dialect)
    counts = frame[f"{prefix}action"].value_counts().head(10)
    print(printable(f"Wrote {out}: {len(frame):,} rows, with the decisions in the column {prefix}action."))
    print(printable(", ".join(f"{action}: {count:,}" for action, count in counts.items())))
    return 0


def _rounded(figures: np.ndarray) -> np.ndarray:
    """An action that the log never tried in a state is left blank."""
    known = np.where(np.isfinite(figures), figures, np.nan)
    largest = np.nanmax(abs(known), initial=0) or 1
    return known.round(DIGITS - int(np.log10(largest)))

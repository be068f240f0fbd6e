"""Choose an action for each row of a table, and write the rows with that action and each action's value."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from qcade.runs.loading import TrainedPolicy, load
from qcade.runs.predicting import Decisions, action_labels, decide, read_inputs
from qcade_core.data.to_table import SUFFIXES, csv_text, write_table
from qcade_core.errors import UserError
from qcade_core.progress import printable
from qcade_core.storage.outputs import output_path

DIGITS = 6  # digits after the first; a network's values are float32
ACTIONS_COUNTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run's folder")
    parser.add_argument("table", help="a CSV, Parquet, Excel or JSON lines file that has the policy's columns")
    parser.add_argument("--out", metavar="FILE", help=f"{', '.join(SUFFIXES)} (default: CSV on standard output)")
    parser.add_argument("--checkpoint", choices=["last", "best"], help="default: best, unless it is outdated")


def run(args: argparse.Namespace) -> int:
    from qcade.runs.output_rows import rows_to_write  # pandas takes a while to import

    out = output_path(args.out, *SUFFIXES) if args.out else None
    policy = load(args.run, args.checkpoint)
    for what, source in {"table": args.table, "run's log": policy.config.data}.items():
        if out and out.exists() and source and Path(source).exists() and out.samefile(source):
            raise UserError(f"{out} is the {what} itself. Give --out another name.")
    table = read_inputs(policy, args.table)
    added, prefix = _new_columns(policy, decide(policy, table)), ""
    while any(table.find(prefix + name) for name in added):
        prefix += "new_"
    frame = rows_to_write(table, out.suffix.lower() if out else ".csv")
    frame = frame.assign(**{prefix + name: column for name, column in added.items()})
    dialect = table.separator or ",", table.decimal_mark() or ("," if table.separator == ";" else ".")
    actions = frame[f"{prefix}action"]
    if out is None:
        sys.stdout.write(csv_text(frame, *dialect))
    else:
        write_table(frame, out, *dialect)
        counts = actions.value_counts().head(ACTIONS_COUNTED)
        print(printable(f"Wrote {out}: {len(frame):,} rows, with the decisions in the column {actions.name}."))
        print(printable(", ".join(f"{action}: {count:,}" for action, count in counts.items())))
    if blanks := actions.isna().sum():
        print(f"warning: No action is known for {blanks:,} of the rows: the log never acted there.", file=sys.stderr)
    return 0


def _new_columns(policy: TrainedPolicy, decisions: Decisions) -> dict[str, Any]:
    import pandas as pd

    (choices, figures), labels, kind = decisions, action_labels(policy.spaces), "value"
    if labels.ndim > 1:  # a combination of choices
        labels = np.array([" ".join(map(str, label.ravel())) for label in labels])
    names = pd.array(labels, "str" if labels.dtype.kind == "U" else None)  # a pandas type that allows blanks
    actions = names.take(np.where(np.isfinite(figures.max(1)), choices, -1), allow_fill=True)
    if policy.can_draw:
        weights = np.exp(figures - figures.max(1, keepdims=True))
        figures, kind = weights / weights.sum(1, keepdims=True), "probability"
    return {"action": actions} | {
        f"{kind}_{label}": each for label, each in zip(labels, _rounded(figures).T, strict=True)
    }


def _rounded(figures: np.ndarray) -> np.ndarray:
    """Rounds values to about seven digits. An illegal or untried action's value becomes NaN, which is left blank."""
    known = np.where(np.isfinite(figures), figures, np.nan)
    largest = np.nanmax(abs(known), initial=0) or 1
    return known.round(DIGITS - int(np.log10(largest)))

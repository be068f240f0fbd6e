"""Compare runs over their seeds: print a table, and write a web page, a figure or a table for a paper."""

import argparse
import json
from pathlib import Path
from typing import Any

from qcade_core.errors import UserError
from qcade_core.progress import Display

DEFAULT_PAGE = Path("report.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", metavar="DIR", help="runs, or folders with runs at any depth")
    add("--out", metavar="FILE", help=f".html, .pdf, .png, .svg, .csv or .tex (default without --json: {DEFAULT_PAGE})")
    add("--metric", metavar="TAG", help="a logged metric, such as train/loss (default: the return in evaluation)")
    add("--threshold", type=float, metavar="X", help="also give the steps that the metric took to reach X")
    add("--better", metavar="higher|lower", help="which values of the metric count as reaching the threshold")
    add("--band", default="range", metavar="range|std|sem|none", help="what a figure shades (default: range)")
    add(
        "--by-game",
        action="store_true",
        help="draw each Atari game's score beside the 2015 paper's DQN, in place of curves",
    )
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    add("--pool-over", **names, help="group runs although they differ in these settings, or in versions")
    add("--show", **names, help="show the text of these arguments of the environment, which is otherwise hidden")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    from qcade.reports.reporting import report
    from qcade.reports.text import as_json, as_text

    out = args.out or (None if args.json else _default_page())
    options = {
        name: getattr(args, name) for name in ("metric", "threshold", "better", "band", "by_game", "pool_over", "show")
    }
    result = report(args.folders, out, **options)
    if args.json:
        print(json.dumps(as_json(result.groups, result.aggregates, result.chosen_metric)))
    else:
        Display().log(f"{as_text(result.groups, result.aggregates, result.chosen_metric)}\n\nWrote {out}")
    return 0


def _default_page() -> Path:
    """Returns the default page's path. Refuses to replace a file there that is not an earlier report."""
    from qcade.reports.page import OPENING

    if DEFAULT_PAGE.is_file() and not DEFAULT_PAGE.read_text(encoding="utf-8", errors="replace").startswith(OPENING):
        raise UserError(f"{DEFAULT_PAGE} exists, and is not a report of ours. Name a page with --out FILE.html")
    return DEFAULT_PAGE

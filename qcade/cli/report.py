"""Compare runs: a table here, and curves, intervals and published scores in one HTML page."""

import argparse
import json
import sys
from pathlib import Path

from qcade_core.errors import UserError
from qcade_core.progress import printable
from qcade_core.storage.outputs import output_path, replacing

DEFAULT_PAGE = Path("report.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="runs, or folders with runs at any depth")
    parser.add_argument("--out", metavar="FILE.html", help=f"default: {DEFAULT_PAGE}, or no page with --json")
    parser.add_argument(
        "--pool-over",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="pool runs although they differ in these, named as in the labels, or in versions",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    from qcade.report.groups import aggregate_games, group_records
    from qcade.report.records import read_records
    from qcade.report.text import as_json, as_text

    page = output_path(args.out, ".html", ".htm") if args.out else None if args.json else _default_page()
    groups = group_records(read_records(args.folders, _warn), args.pool_over)
    aggregates = aggregate_games(groups)
    if page:
        from qcade.report.page import as_page

        with replacing(page) as partial:
            partial.write_text(as_page(groups, aggregates), encoding="utf-8")
    if args.json:
        print(json.dumps(as_json(groups, aggregates)))
    else:
        print(as_text(groups, aggregates))
        print(printable(f"\nCurves and published scores: {page}"))
    return 0


def _default_page() -> Path:
    """Replaces an earlier report, but not some other file that the user never named."""
    from qcade.report.page import OPENING

    path = output_path(DEFAULT_PAGE, ".html")
    if path.exists() and not path.read_text(encoding="utf-8", errors="replace").startswith(OPENING):
        raise UserError(f"{path} exists, and is not a report of ours. Name a page with --out FILE.html")
    return path


def _warn(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)

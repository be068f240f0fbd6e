"""A report for a terminal, and as JSON."""

import dataclasses
from typing import Any

from qcade.report.groups import Aggregate, Group, partition
from qcade.report.tables import TEXT_COLUMNS, Table, aggregates_table, scores_table
from qcade_core.progress import printable


def as_text(groups: list[Group], aggregates: list[Aggregate]) -> str:
    blocks = [
        _block(f"{part[0].env} ({part[0].protocol})", scores_table(part))
        for part in partition(groups, lambda group: (group.env, group.protocol))
    ] + [
        _block(f"Across games, human-normalised ({part[0].protocol})", aggregates_table(part))
        for part in partition(aggregates, lambda aggregate: aggregate.protocol)
    ]
    return "\n\n".join(blocks)


def as_json(groups: list[Group], aggregates: list[Aggregate]) -> dict[str, Any]:
    shared = ("label", "protocol", "mean", "iqm", "interval", "notes")
    return {
        "groups": [
            {
                "env": group.env,
                "runs": len(group.scores),
                **{key: getattr(group, key) for key in (*shared, "human_normalised", "scores", "settings")},
                "folders": [
                    {"path": str(run.path), "seed": run.seed, "state": run.state, "score": run.score}
                    for run in group.records
                ],
                "published": [dataclasses.asdict(result) for result in group.published],
            }
            for group in groups
        ],
        "aggregates": [
            {key: getattr(aggregate, key) for key in ("games", "runs", *shared, "median", "atari5")}
            for aggregate in aggregates
        ],
    }


def _block(title: str, table: Table) -> str:
    """Never wrapped or cut to the terminal's width, which would lose digits."""
    rows = [[_one_line(cell) for cell in row] for row in (table.headings, *table.rows)]
    formats = [
        f"{'<' if column[0] in TEXT_COLUMNS else '>'}{max(map(len, column))}" for column in zip(*rows, strict=True)
    ]
    return "\n".join([_one_line(title), *("  " + "  ".join(map(format, row, formats)).rstrip() for row in rows)])


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")

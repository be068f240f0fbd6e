"""Formats a report for a terminal, or as JSON."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from qcade.reports.curves import Metric, summarise
from qcade.reports.groups import Aggregate, Group, by_environment, by_protocol, compare
from qcade.reports.metric_table import caption, metric_rows, metric_table
from qcade.reports.nature import game_scores
from qcade.reports.tables import (
    BESIDE_THE_PAPER,
    TEXT_COLUMNS,
    Table,
    aggregates_table,
    comparisons_table,
    estimates_table,
    nature_table,
    scores_table,
)
from qcade.reports.traits import differing
from qcade.runs.provenance import PACKAGES
from qcade_core.progress import printable

MOST_NAMED = 8


def as_text(groups: list[Group], aggregates: list[Aggregate], metric: Metric | None) -> str:
    """Returns the report's tables as aligned text."""
    blocks = []
    for rivals in by_environment(groups):
        tables = scores_table(rivals), estimates_table(rivals), comparisons_table(rivals)
        blocks.append(_block(f"{rivals[0].env} ({rivals[0].protocol})", *tables) + _unlabelled(rivals))
    for methods in by_protocol(aggregates):
        title = f"Across games, human-normalised ({methods[0].protocol})"
        blocks.append(_block(title, aggregates_table(methods), comparisons_table(methods)))
        if scores := game_scores([group for method in methods for group in method.groups]):
            blocks.append(_block(BESIDE_THE_PAPER, nature_table(scores)))
    if metric:
        blocks.append(_block(caption(metric), metric_table(summarise(groups, metric), metric, standalone=True)))
    if any("<hidden" in group.label for group in groups):
        blocks.append("To see a hidden value, add --show with its name.")
    return "\n\n".join(blocks)


def as_json(groups: list[Group], aggregates: list[Aggregate], metric: Metric | None) -> dict[str, Any]:
    """Returns the report as plain values, under the keys that docs/reports.md lists."""
    shared = ("label", "protocol", "mean", "iqm", "interval", "notes")
    return {
        "groups": [
            {
                "env": group.env,
                "runs": len(group.scores),
                **{key: getattr(group, key) for key in (*shared, "human_normalised", "scores", "settings")},
                "versions": {name: text for name, text in group.texts.items() if name in PACKAGES},
                "folders": [
                    {"path": run.shareable_path, "seed": run.seed, "state": run.state, "score": run.score}
                    | ({"verdict": run.verdict} | run.references if run.references else {})
                    | ({"estimate": run.estimate.to_summary()} if run.estimate else {})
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
        "nature2015": [
            {key: getattr(method, key) for key in ("label", "rules", "normalised", "median", "human_level_games")}
            for method in game_scores(groups)
        ],
        "comparisons": [
            *(pair for part in by_environment(groups) for pair in _comparisons(part[0].env, part)),
            *(pair for part in by_protocol(aggregates) for pair in _comparisons(None, part)),
        ],
        "metric": metric_rows(summarise(groups, metric), metric) if metric else None,
    }


def _comparisons(env: str | None, rivals: Sequence[Group | Aggregate]) -> list[dict[str, Any]]:
    return [
        {"env": env, "protocol": rivals[0].protocol}
        | pair._asdict()
        | {"better": rivals[pair.better].label, "worse": rivals[pair.worse].label}
        for pair in compare(rivals)
    ]


def _unlabelled(groups: list[Group]) -> str:
    """Returns a line that names the differences between the groups that their labels leave out."""
    labels = " ".join(group.label for group in groups)
    names = [name for name in differing([g.texts for g in groups]) if name != "label" and f" {name}=" not in labels]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED:] = [f"and {len(names) - MOST_NAMED} more, which the page lists"]
    return "\n\n" + _one_line(f"  The groups also differ in: {', '.join(names)}") if names else ""


def _block(title: str, *tables: Table) -> str:
    return _one_line(title) + "\n" + "\n\n".join(_aligned(table) for table in tables if table.rows)


def _aligned(table: Table) -> str:
    """Formats a table in aligned columns. It is never cut to the terminal's width, which would lose digits."""
    rows = [[_one_line(cell) for cell in row] for row in (table.headings, *table.rows)]
    formats = [
        f"{'<' if column[0] in TEXT_COLUMNS else '>'}{max(map(len, column))}" for column in zip(*rows, strict=True)
    ]
    return "\n".join("  " + "  ".join(map(format, row, formats)).rstrip() for row in rows)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")

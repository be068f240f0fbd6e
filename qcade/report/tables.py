"""A report's tables, as plain text cells that the terminal and the page both show."""

from collections.abc import Iterable
from typing import NamedTuple

from qcade.report import published
from qcade.report.groups import Aggregate, Group, differing_settings, setting_text
from qcade_core.progress import clock

TEXT_COLUMNS = {"settings", "agent", "protocol", "source", "games", "notes", "folder", "state", "setting"}


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def scores_table(groups: list[Group]) -> Table:
    return _table(
        {
            "settings": group.label,
            "runs": str(len(group.scores)),
            "steps": _count(group.typical("steps")),
            "time": _time(group.typical("seconds")),
            "mean": number(group.mean),
            "IQM": number(group.iqm),
            "95% interval": " to ".join(map(number, group.interval)) if group.interval else "-",
            "of human": _percent(group.human_normalised),
            "notes": "; ".join(group.notes),
        }
        for group in groups
    )


def published_table(groups: list[Group]) -> Table:
    env = groups[0].env
    return _table(
        {
            "agent": result.name,
            "steps": _count(result.steps),
            "score": number(result.score),
            "of human": _percent(published.human_normalised(env, result.score)),
            "protocol": result.protocol,
            "source": result.source,
        }
        for result in groups[0].published
    )


def aggregates_table(aggregates: list[Aggregate]) -> Table:
    return _table(
        {
            "settings": aggregate.label,
            "games": ", ".join(aggregate.games) if len(aggregate.games) < 57 else "all 57",
            "runs": str(aggregate.runs),
            "mean": _percent(aggregate.mean),
            "median": _percent(aggregate.median),
            "IQM": _percent(aggregate.iqm),
            "95% interval": " to ".join(map(_percent, aggregate.interval)) if aggregate.interval else "-",
            "Atari-5": _percent(aggregate.atari5),
            "notes": "; ".join(aggregate.notes),
        }
        for aggregate in aggregates
    )


def settings_table(groups: list[Group]) -> Table:
    rows = [[name, *(setting_text(g.settings.get(name)) for g in groups)] for name in differing_settings(groups)]
    return Table(["setting", *(f"#{index + 1}" for index in range(len(groups)))], rows)


def runs_table(groups: list[Group]) -> Table:
    return _table(
        {
            "settings": group.label,
            "seed": str(record.seed),
            "steps": _count(record.steps),
            "time": _time(record.seconds),
            "score": number(record.score),
            "state": record.state,
            "folder": str(record.path),
        }
        for group in groups
        for record in group.records
    )


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:z.4g}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:z,.1%}"


def _count(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else clock(seconds)


def _table(rows: Iterable[dict[str, str]]) -> Table:
    """Without the columns that are empty throughout."""
    listed = list(rows)
    filled = {heading for row in listed for heading, cell in row.items() if cell not in ("", "-")}
    headings = [heading for heading in (listed[0] if listed else ()) if heading in filled]
    return Table(headings, [[row[heading] for heading in headings] for row in listed])

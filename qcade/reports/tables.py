"""Builds a report's tables as cells of plain text, which both the terminal and the web page show."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from qcade.reports import published
from qcade.reports.groups import Aggregate, Group, compare, reference_scores
from qcade.reports.nature import HUMAN_LEVEL, GameScores, papers_scores
from qcade.reports.traits import differing
from qcade.runs.reference_scores import REFERENCES
from qcade_core import progress

TEXT_COLUMNS = {
    *("environment", "group", "games", "notes", "folder", "state", "setting", "beside the log", "verdict"),
    *("agent", "score of", "protocol", "source", "a run of", "beats one of"),
}
MOST_PAIRS = 6
BESIDE_THE_PAPER = "Beside the 2015 paper, by its own random and human scores"


class Table(NamedTuple):
    """A table whose cells are text."""

    headings: list[str]
    rows: list[list[str]]


def scores_table(groups: list[Group]) -> Table:
    """Returns a row for each group, with the statistics of its runs' final scores."""
    return table_of(
        {
            "group": group.label,
            "runs": str(len(group.scores)),
            "steps": _count(group.typical("steps")),
            "time": _time(group.typical("seconds")),
            "mean": number(group.mean),
            "IQM": number(group.iqm),
            "95% interval": _span(group.interval, number),
            "range": _span((min(group.scores), max(group.scores)), number) if len(group.scores) > 1 else "-",
            "of human": _percent(group.human_normalised),
            **{name: number(reference_scores([group]).get(key)) for key, name in REFERENCES.items()},
            "verdict": group.verdicts,
            "notes": "; ".join(group.notes),
        }
        for group in groups
    )


def estimates_table(groups: list[Group]) -> Table:
    """Returns a row for each run that learned from a log, with the score estimated from that log."""
    return table_of(
        {
            "group": group.label,
            "seed": str(record.seed),
            "estimated score": estimate.rounded(estimate.score),
            "95% interval": _span((estimate.low, estimate.high), estimate.rounded),
            "horizon": f"{estimate.horizon}",
            "the log's score": estimate.rounded(estimate.log_score),
            "beside the log": " ".join(map(str, [f"{estimate.verdict}.", *estimate.doubts])),
        }
        for group in groups
        for record in group.records
        if (estimate := record.estimate)
    )


def published_table(groups: list[Group]) -> Table:
    """Returns a row for each score that others have published on these groups' environment."""
    env = groups[0].env
    return table_of(
        {
            "agent": result.name,
            "steps": _count(result.steps),
            "score": number(result.score),
            "of human": _percent(published.human_normalised(env, result.score)),
            "score of": result.measure,
            "protocol": result.protocol,
            "source": result.source,
        }
        for result in groups[0].published
    )


def aggregates_table(aggregates: list[Aggregate]) -> Table:
    """Returns a row for each method, with its human-normalised scores across games."""
    return table_of(
        {
            "group": aggregate.label,
            "games": _games(aggregate.games),
            "runs": str(aggregate.runs),
            "mean": _percent(aggregate.mean),
            "median": _percent(aggregate.median),
            "IQM": _percent(aggregate.iqm),
            "95% interval": _span(aggregate.interval, _percent),
            "Atari-5": _percent(aggregate.atari5),
            "notes": "; ".join(aggregate.notes),
        }
        for aggregate in aggregates
    )


def nature_table(methods: list[GameScores]) -> Table:
    """Returns a row for each method, and one for the 2015 paper's DQN on the same games, on that paper's scale."""
    return table_of(
        {
            "group": method.label,
            "games played": str(len(method.scores)),
            "median": _percent(method.median),
            f"at {HUMAN_LEVEL:.0%} or more": str(method.human_level_games),
            "protocol": method.rules,
        }
        for method in [*methods, papers_scores(*methods)]
    )


def comparisons_table(rivals: Sequence[Group | Aggregate]) -> Table:
    """Returns a row for each pair of rivals. With many pairs, it keeps only those of the rival that wins most."""
    pairs = [pair for pair in compare(rivals) if pair.probability is not None]
    if len(pairs) > MOST_PAIRS:
        leader = statistics.mode(pair.better for pair in pairs)
        pairs = [pair for pair in pairs if leader in (pair.better, pair.worse)]
    return table_of(
        {
            "a run of": rivals[pair.better].label,
            "beats one of": rivals[pair.worse].label,
            "probability": f"{pair.probability:.0%}",
            "p-value": "-" if pair.p_value is None else f"{pair.p_value:.2g}",
        }
        for pair in pairs
    )


def settings_table(groups: list[Group]) -> Table:
    """Returns a row for each setting in which the groups differ."""
    texts = [group.texts for group in groups]
    rows = [[name, *(own.get(name, "-") for own in texts)] for name in differing(texts)]
    return Table(["setting", *(f"#{index + 1}" for index in range(len(groups)))], rows)


def runs_table(groups: list[Group]) -> Table:
    """Returns a row for each run."""
    return table_of(
        {
            "group": group.label,
            "seed": str(record.seed),
            "steps": _count(record.steps),
            "time": _time(record.seconds),
            "score": number(record.score),
            "verdict": record.verdict or "",
            "state": record.state,
            "folder": record.shareable_path,
        }
        for group in groups
        for record in group.records
    )


def number(value: float | None) -> str:
    return "-" if value is None else progress.number(value, 4)


def _games(games: list[str]) -> str:
    """Lists the games, unless they are one of the large suites."""
    is_suite = any(set(games) == set(published.suites()[name]) for name in ("atari49", "atari57"))
    return f"all {len(games)}" if is_suite else ", ".join(games)


def _span(ends: tuple[float, float] | None, text: Callable[[float], str]) -> str:
    return " to ".join(map(text, ends)) if ends else "-"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:z,.1%}"


def _count(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else progress.clock(seconds)


def table_of(rows: Iterable[dict[str, str]]) -> Table:
    """Builds a table from rows that map headings to cells, leaving out the columns that are empty in every row."""
    listed = list(rows)
    filled = {heading for row in listed for heading, cell in row.items() if cell not in ("", "-")}
    headings = [heading for heading in (listed[0] if listed else ()) if heading in filled]
    return Table(headings, [[row[heading] for heading in headings] for row in listed])

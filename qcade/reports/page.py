"""Builds the report as one HTML page with no script and nothing to fetch. A tree of elements keeps users' text safe."""

import base64
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from qcade.reports import charts, published, tables
from qcade.reports.curves import Metric, summarise
from qcade.reports.groups import Aggregate, Group, by_environment, by_protocol
from qcade.reports.metric_table import caption, metric_table
from qcade.reports.nature import game_scores
from qcade.reports.statistics import BANDS
from qcade_core.progress import printable

OPENING = "<!doctype html>\n<!-- qcade report -->\n"
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 1100px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin: 1.6em 0 0; padding-top: .8em; border-top: 1px solid #d8dde4 }
p { color: #556070; margin: .3em 0 .8em }
nav a { margin-right: 1em; color: #0072b2; display: inline-block }
img { width: 100% }
figure { margin: .6em 0; overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums;
  overflow-wrap: normal }
th, td { padding: .25em .7em; text-align: right; white-space: nowrap; border-bottom: 1px solid #e8ebef;
  vertical-align: top }
th { color: #556070; font-weight: 600 }
.text { text-align: left; white-space: normal }
summary { cursor: pointer; font-weight: 600; margin-top: .5em }
"""
HOW_TO_READ = (
    "A curve is the mean over seeds, with a shaded band ({}). A thin line is a seed that ran longer than others. "
    "A training return is the mean of the last 100 episodes, which include exploration. A run's final score is its "
    "mean over fresh episodes, played after training. IQM is the interquartile mean of those scores. It has a 95% "
    "interval if there are at least ten runs, and at least three of each game."
)
HOW_TO_READ_ESTIMATES = (
    "These scores are estimated from the log, on episodes that the policy did not learn from. They hold if the log's "
    "decisions rested only on what the policy sees."
)
HOW_TO_COMPARE = (
    "The probability is the share of pairs of runs that the first group wins. The p-value says how often seeds alone "
    "would set two equal methods so far apart."
)


def as_page(groups: list[Group], aggregates: list[Aggregate], metric: Metric | None, spread: str) -> str:
    """Returns the page's HTML. With a `metric`, each environment also gets that metric's chart and table."""
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": POLICY})
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", "qcade report")
    _add(head, "style", STYLE)
    _add(body, "h1", "qcade report")
    _add(body, "p", HOW_TO_READ.format(BANDS[spread]))
    contents = SubElement(body, "nav")

    def section(title: str, protocol: str, *, sticky: bool) -> Element:
        anchor, title = f"section-{len(contents)}", f"{title} (sticky actions)" if sticky else title
        _add(contents, "a", title, href=f"#{anchor}")
        element = SubElement(body, "section", id=anchor)
        _add(element, "h2", title)
        _add(element, "p", protocol)
        return element

    for methods in by_protocol(aggregates):
        element = section("Across games", methods[0].protocol, sticky=_is_sticky(methods[0].groups[0]))
        _add_chart(element, charts.aggregates_chart(methods), "The IQM of each method, as in the table below")
        _add_table(element, tables.aggregates_table(methods), numbered=True)
        _add(element, "p", "0% is random play and 100% the human. Compare only rows that have the same games.")
        _add_comparisons(element, methods)
        if scores := game_scores([group for method in methods for group in method.groups]):
            _add(element, "h3", tables.BESIDE_THE_PAPER)
            _add_chart(element, charts.games_chart(scores), "Each game's score, beside the paper's DQN")
            _add_table(element, tables.nature_table(scores))
    for part in by_environment(groups):
        _add_environment(section(part[0].env, part[0].protocol, sticky=_is_sticky(part[0])), part, metric, spread)
    return OPENING + tostring(page, "unicode", method="html")


def _add_environment(section: Element, groups: list[Group], metric: Metric | None, spread: str) -> None:
    """Adds one environment's chart and tables to its section of the page."""
    estimates = tables.estimates_table(groups)
    if metric or not estimates.rows or any(group.scores for group in groups):
        _add_chart(section, charts.environment_chart(groups, metric, spread), "Learning curves and final scores")
    _add_table(section, tables.scores_table(groups), numbered=True)
    if metric:
        _add_table(section, metric_table(summarise(groups, metric), metric), numbered=True)
        _add(section, "p", caption(metric))
    if estimates.rows:
        _add_table(section, estimates)
        _add(section, "p", HOW_TO_READ_ESTIMATES)
    if groups[0].atari and groups[0].env in published.random_and_human():
        random, human = map(tables.number, published.random_and_human()[groups[0].env])
        _add(section, "p", f"Random play scores {random} and the human {human} (from DeepMind's DQN Zoo).")
    _add_comparisons(section, groups)
    for title, table, unfolded in (
        ("Settings that differ", tables.settings_table(groups), True),
        ("Published scores: mind their budgets and protocols", tables.published_table(groups), True),
        ("Each run", tables.runs_table(groups), False),
    ):
        if table.rows:
            details = SubElement(section, "details", {"open": ""} if unfolded else {})
            _add(details, "summary", title)
            _add_table(details, table)


def _add_comparisons(section: Element, rivals: Sequence[Group | Aggregate]) -> None:
    table = tables.comparisons_table(rivals)
    if table.rows:
        details = SubElement(section, "details", open="")
        _add(details, "summary", "Which is better")
        _add_table(details, table)
        _add(details, "p", HOW_TO_COMPARE)


def _add_table(parent: Element, table: tables.Table, *, numbered: bool = False) -> None:
    """Adds a table. If `numbered`, each row starts with its group's number and colour in the charts."""
    element = SubElement(SubElement(parent, "figure"), "table")
    for index, cells in enumerate([table.headings, *table.rows]):
        row = SubElement(element, "tr")
        if numbered:
            _add(row, "th", f"■ #{index}" if index else "", style=f"color: {charts.colour(index - 1)}")
        for heading, cell in zip(table.headings, cells, strict=True):
            attributes = {"class": "text"} if heading in tables.TEXT_COLUMNS else {}
            _add(row, "td" if index else "th", cell, **attributes)


def _add_chart(parent: Element, svg: bytes, description: str) -> None:
    SubElement(parent, "img", src="data:image/svg+xml;base64," + base64.b64encode(svg).decode(), alt=description)


def _add(parent: Element, tag: str, text: str, **attributes: str) -> None:
    SubElement(parent, tag, attributes).text = printable(text)


def _is_sticky(group: Group) -> bool:
    return group.atari and bool(group.settings.get("sticky_actions"))

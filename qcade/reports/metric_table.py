"""A metric's summaries as a table: in numbers for CSV and JSON, and in words for LaTeX, the page and the terminal."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qcade.reports.curves import SCORE_METRICS, Metric, MetricSummary
from qcade.reports.tables import TEXT_COLUMNS, Table, number, table_of
from qcade_core.progress import printable

MOST_DECIMALS = 6
FORMULA_STARTS = ("=", "+", "-", "@")
GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
LATEX_ESCAPES = {
    **{letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθκλμνξπρστφχψω", GREEK.split(), strict=True)},
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after the end of a row, [ or * would be read as an option
    "*": "{*}",
    "\n": " ",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
}


def metric_rows(summaries: list[MetricSummary], metric: Metric) -> list[dict[str, Any]]:
    """Returns a row of plain values for each group. A figure that does not exist is None."""
    rows = []
    for summary in summaries:
        group, (first, last) = summary.group, summary.span or (None, None)
        names = {"env": group.env, "protocol": group.protocol, "label": group.label, "metric": metric.tag}
        numbers: dict[str, Any] = {"runs": len(summary.curves)}
        for name, values in (("score", group.scores), ("last", summary.last_values), ("auc", summary.areas)):
            numbers[f"{name}_mean"], numbers[f"{name}_std"] = _mean_and_std(values)
        numbers |= {"auc_from_step": first, "auc_to_step": last}
        if metric.threshold is not None:
            reached, median, exact = summary.steps_to_threshold or (None, None, False)
            numbers |= {"threshold": metric.threshold, "reached": reached}
            numbers |= {"steps_to_threshold": median if exact else None, "steps_to_threshold_at_least": median}
        rows.append(names | numbers | {"notes": "; ".join(summary.notes)})
    return rows


def metric_table(summaries: list[MetricSummary], metric: Metric, *, standalone: bool = False) -> Table:
    """Returns the table in words. A `standalone` table also names the environments, and gives the final scores."""
    protocols = {(summary.group.env, summary.group.protocol) for summary in summaries}
    one_protocol_each = len(protocols) == len({env for env, _ in protocols})
    rows = []
    for summary in summaries:
        group = summary.group
        row = {
            "environment": group.env if standalone else "",
            "protocol": "" if one_protocol_each else group.protocol,
            "group": group.label,
            "runs": str(len(summary.curves)),
            "final score": _plus_minus(group.scores) if standalone and metric.tag in SCORE_METRICS else "",
            "last value": _plus_minus(summary.last_values),
            "AUC": _plus_minus(summary.areas),
            "AUC steps": "{:,.0f} to {:,.0f}".format(*summary.span) if summary.span and summary.areas else "-",
            "reached": "-",
            "median steps": "-",
            "notes": "; ".join(summary.notes),
        }
        if summary.steps_to_threshold:
            reached, median, exact = summary.steps_to_threshold
            row["reached"] = f"{reached} of {len(summary.curves)}"
            row["median steps"] = f"{'' if exact else '≥ '}{median:,.0f}"
        rows.append(row)
    return table_of(rows)


def caption(metric: Metric) -> str:
    """Returns the sentences that explain the columns of `metric_table`."""
    text = (
        f"Metric: {metric.name}, as the mean ± the standard deviation over seeds. "
        "AUC is the area under the curve divided by its number of steps."
    )
    if metric.threshold is not None:
        comparison = "≤" if metric.lower_is_better else "≥"
        text += f" A run reaches the threshold at its first logged value {comparison} {metric.threshold:g}."
    return text


def as_csv(rows: list[dict[str, Any]]) -> str:
    """Returns the rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([rows[0], *(map(cell, row.values()) for row in rows)])
    return text.getvalue()


def as_latex(table: Table, caption: str) -> str:
    """Returns a `tabular` for the booktabs package, with a suggested caption in a comment above it."""

    def line(cells: list[str]) -> str:
        return " & ".join(map(_latex, cells)) + r" \\"

    alignment = "".join(map(_alignment, table.headings))
    lines = [r"% Needs \usepackage{booktabs}.", f"% {_latex(caption)}", rf"\begin{{tabular}}{{{alignment}}}"]
    lines += [r"\toprule", line(table.headings), r"\midrule", *map(line, table.rows), r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _alignment(heading: str) -> str:
    if heading in ("notes", "protocol"):  # long text, which must wrap
        return "p{3cm}"
    return "l" if heading in TEXT_COLUMNS else "r"


def _latex(text: str) -> str:
    escaped = printable(text).translate(str.maketrans(LATEX_ESCAPES))
    return f"$-${escaped[1:]}" if escaped[:1] == "-" and escaped[1:2].isdigit() else escaped


def _mean_and_std(values: Sequence[float]) -> tuple[float | None, float | None]:
    mean = float(np.mean(values)) if values else None
    return mean, float(np.std(values, ddof=1)) if len(values) > 1 else None


def _plus_minus(values: Sequence[float]) -> str:
    """Returns the mean ± the standard deviation, both rounded where the deviation has its second digit."""
    mean, std = _mean_and_std(values)
    if not std:
        return number(mean) if std is None else f"{number(mean)} ± 0"
    decimals = max(0, 1 - math.floor(math.log10(std)))
    if decimals > MOST_DECIMALS:
        return f"{number(mean)} ± {std:.1e}"
    return f"{mean:z,.{decimals}f} ± {std:,.{decimals}f}"

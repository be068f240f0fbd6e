"""Prints tables of text in terminals and notebooks."""

import html
import io
import math
from collections.abc import Callable, Container, Sequence
from typing import Literal, NamedTuple

import numpy as np
import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from qcade_core.progress import printable

REPR_ROWS = 16


class TextTable(NamedTuple):
    """Holds a table of plain text to print. In a numeric column, a cell that begins with * is shown in bold."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Container[int] = ()  # the columns to align right
    above: str = ""
    below: str = ""

    def show(self, console: Console | None = None) -> None:
        """Prints the table on `console`, or by default on standard output."""
        console = console or Console(width=1000)  # wide enough for any table: a squeezed column would lose digits
        table = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column, heading in enumerate(self.headings):
            table.add_column(Text(heading), justify=self._side(column))
        for row in self.rows:
            table.add_row(*(Text(cell, "bold" if self._is_best(at, cell) else "") for at, cell in enumerate(row)))
        if self.above:
            console.print(Text(self.above + "\n"))
        console.print(table)
        if self.below:
            console.print(Text(self.below))

    def __repr__(self) -> str:
        text = io.StringIO()
        self.show(Console(file=text, width=1000, color_system=None, force_jupyter=False))
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            shown = []
            for column, cell in enumerate(cells):
                text = f"<b>{html.escape(cell)}</b>" if self._is_best(column, cell) else html.escape(cell)
                shown.append(f'<{tag} style="text-align:{self._side(column)}">{text}</{tag}>')
            return f"<tr>{''.join(shown)}</tr>"

        above, below = (html.escape(text).replace("\n", "<br>") for text in (self.above, self.below))
        body = "".join(line("td", row) for row in self.rows)
        table = f"<table><thead>{line('th', self.headings)}</thead><tbody>{body}</tbody></table>"
        # The classes keep MathJax away from names such as $5.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{above}</p>{table}<p>{below}</p></div>'

    def _side(self, column: int) -> Literal["left", "right"]:
        return "right" if column in self.numeric else "left"

    def _is_best(self, column: int, cell: str) -> bool:
        return column in self.numeric and cell.startswith("*")


class ShownAsTable:
    """Makes an object print as the table that its `_overview` returns, in a terminal and in a notebook."""

    _overview: Callable[..., TextTable]

    def __repr__(self) -> str:
        return repr(self._overview())

    def _repr_html_(self) -> str:
        return self._overview()._repr_html_()


def label(name: str) -> str:
    """Returns a user's name for a state or action on one short line, with control characters escaped."""
    name = printable(name).replace("\n", "\\n")
    return name if len(name) <= 40 else name[:39] + "…"


def decimals(values: np.ndarray) -> int:
    """Returns how many decimals to print for these values: four, or more if they are all small."""
    largest = abs(values[np.isfinite(values)]).max(initial=0)
    return min(max(4, 3 - math.floor(math.log10(largest))), 12) if largest else 4


def number(value: float, places: int) -> str:
    return f"{value:z.{places}f}" if abs(value) < 1e15 else f"{value:.6e}"


def more_rows(total: int, shown: int, things: str) -> str:
    """Returns a line such as "… and 5 more states" for a table that was cut short, and otherwise ""."""
    return f"… and {total - shown:,} more {things}" if total > shown else ""

"""Prints a run's progress: as a live bar in a terminal or notebook, and as plain lines when output is piped."""

import contextlib
import datetime
import sys
import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from qcade_core.errors import RunError, UserError

ERROR_PREFIX = "error: "
SECONDS_BETWEEN_LINES = 10


def printable(text: str) -> str:
    """Returns `text` with control characters escaped, so that a name from a file cannot control the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def print_error(error: UserError | RunError) -> int:
    """Prints an error and its notes to standard error, and returns the exit status that it calls for."""
    print(printable("\n".join([f"{ERROR_PREFIX}{error}", *getattr(error, "__notes__", [])])), file=sys.stderr)
    return 2 if isinstance(error, UserError) else 1


def clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, 1e9))))


def number(value: float, digits: int) -> str:
    """Formats a number to `digits` significant digits, but writes a large one in full: 1,283 and not 1.28e+03."""
    text = f"{value:z,.{digits}g}"
    return f"{value:,.0f}" if "e+" in text and abs(value) < 1e15 else text


def in_notebook() -> bool:
    return Console().is_jupyter


class Display:
    def __init__(self, *, quiet: bool = False) -> None:
        self._notebook = in_notebook() and not quiet
        self._notebook_bar: Any = None
        self.console = Console(
            quiet=quiet,
            markup=False,
            emoji=False,
            highlight=False,
            soft_wrap=True,
            force_jupyter=False,  # rich's own bar needs ipywidgets there
            force_terminal=False if self._notebook else None,
        )
        self._bar = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            transient=True,
            auto_refresh=False,
            disable=not self.console.is_terminal,
        )
        self._task = self._bar.add_task("", total=1)
        self._shown_at = time.monotonic()

    def __enter__(self) -> Self:
        with despite_lost_output():
            self._bar.start()
        if self._notebook:
            from IPython.display import display

            self._notebook_bar = display({"text/plain": ""}, raw=True, display_id=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._notebook_bar:
            self._notebook_bar.update({"text/plain": ""}, raw=True)
        if not self._bar.disable:
            with despite_lost_output():
                self._bar.stop()

    def log(self, text: str) -> None:
        encoding = self.console.encoding  # redirected output on Windows has no ε
        with despite_lost_output():
            self.console.print(printable(text).encode(encoding, "backslashreplace").decode(encoding))

    def status(self, text: str) -> None:
        """Prints a status line, unless progress or a status was shown in the last 10 seconds."""
        if time.monotonic() - self._shown_at >= SECONDS_BETWEEN_LINES:
            self._shown_at = time.monotonic()
            self.log(text)

    def table(self, rows: dict[str, str]) -> None:
        width = max(map(len, rows))
        self.log("\n".join(f"{label:<{width}}  {text}" for label, text in rows.items()))

    def progress(
        self,
        share: float,
        steps: int,
        score: float | None,
        speed: float,
        seconds_left: float,
        may_end_sooner: bool = False,
    ) -> None:
        live = self._notebook or not self._bar.disable
        if time.monotonic() - self._shown_at < (0.25 if live else SECONDS_BETWEEN_LINES):
            return
        self._shown_at = time.monotonic()
        shown = "-" if score is None else number(score, 4)
        line = f"step {steps:,}  score {shown}  {speed:,.0f} steps/s  {clock(seconds_left)} left"
        line += " at most" if may_end_sooner else ""
        if self._notebook_bar:
            html = f'<progress value="{share:.3f}"></progress> <code>{share:.0%}  {line}</code>'
            self._notebook_bar.update({"text/html": html, "text/plain": line}, raw=True)
        elif live:
            with despite_lost_output():
                self._bar.update(self._task, completed=share, description=line, refresh=True)
        else:
            self.log(f"{share:4.0%}  {line}")


def despite_lost_output() -> contextlib.suppress:
    """Returns a context manager that ignores errors from a closed terminal or pipe, so that the run can still save."""
    return contextlib.suppress(SystemExit, OSError)

"""What a run shows: a live bar on a terminal, plain lines when piped."""

import contextlib
import datetime
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

SECONDS_BETWEEN_LINES = 10


def printable(text: str) -> str:
    """Names come from users and from strangers' files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, 1e9))))


class Display:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            auto_refresh=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=1)
        self._shown_at = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def log(self, text: str) -> None:
        # rich exits on a closed pipe, as when Ctrl-C ends `| tee`, and the run must still save.
        with contextlib.suppress(SystemExit, BrokenPipeError):
            self._console.print(printable(text))

    def table(self, rows: dict[str, str]) -> None:
        width = max(map(len, rows))
        self.log("\n".join(f"{label:<{width}}  {text}" for label, text in rows.items()))

    def progress(self, share: float, steps: int, score: float | None, speed: float, seconds_left: float) -> None:
        if time.monotonic() - self._shown_at < (SECONDS_BETWEEN_LINES if self._bar.disable else 0.25):
            return
        self._shown_at = time.monotonic()
        shown = "-" if score is None else f"{score:,.4g}" if abs(score) < 1e4 else f"{score:,.0f}"
        line = f"step {steps:,}  score {shown}  {speed:,.0f} steps/s  {clock(seconds_left)} left"
        if self._bar.disable:
            self.log(f"{share:4.0%}  {line}")
        else:
            self._bar.update(self._task, completed=share, description=line, refresh=True)

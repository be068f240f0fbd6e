"""Shows a sweep's progress: live bars on a terminal, and plain lines when the output is piped."""

import time
from collections.abc import Collection
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from qcade.sweeps.jobs import Job
from qcade_core.progress import Display, clock, despite_lost_output, number, printable

SECONDS_BETWEEN_FRAMES, SECONDS_BETWEEN_LINES = 1, 60


class SweepView:
    """Shows a progress bar for each running job, and a line for each job that ends."""

    def __init__(self, total: int, display: Display) -> None:
        self.log, self._console = display.log, display.console
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[state]}", markup=False),
            console=self._console,
            transient=True,
            auto_refresh=False,
        )
        self._total, self._ended = total, 0
        self._began = self._shown_at = time.time()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            with despite_lost_output():
                self._bars.stop()

    def ended(self, job: Job, outcome: str) -> None:
        self._ended += 1
        self.log(f"[{self._ended}/{self._total}] {job.name}: {outcome}")

    def refresh(self, started: Collection[Job]) -> None:
        live, now = self._console.is_terminal, time.time()
        if now - self._shown_at < (SECONDS_BETWEEN_FRAMES if live else SECONDS_BETWEEN_LINES):
            return
        self._shown_at = now
        rows = [(job.name, *_progress(job)) for job in started if _is_training(job)]
        done = self._ended + sum(share for _, share, _ in rows)
        rows.append(("sweep", done / self._total, f"{self._ended} of {self._total} runs  {clock(now - self._began)}"))
        if not live:
            self.log("\n".join(f"{share:4.0%}  {name}  {state}" for name, share, state in rows))
            return
        for bar in self._bars.task_ids:
            self._bars.remove_task(bar)
        for name, share, state in rows[1 - self._console.height :]:
            with despite_lost_output():
                self._bars.add_task(printable(name), total=1000, completed=int(1000 * share), state=state)


def _is_training(job: Job) -> bool:
    """Returns whether the job has written to its log. A job that still waits in Ray's queue has not."""
    try:
        return job.log_file.stat().st_mtime > job.plan_file.stat().st_mtime
    except OSError:
        return False


def _progress(job: Job) -> tuple[float, str]:
    """Returns the share of its budget that the job has used, and a line with its step and score."""
    latest, config = job.latest_metrics(), job.config
    step, score = latest.get("step", 0), latest.get("rollout/ep_rew_mean")
    shares = [
        step / config.steps if config.steps else 0,
        latest.get("seconds", 0) / 60 / config.minutes if config.minutes else 0,
    ]
    return min(max(shares), 1), f"step {step:,}" + ("" if score is None else f"  score {number(score, 4)}")

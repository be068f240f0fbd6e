"""Starts jobs as room comes free, until all have ended or a signal asks them to save and stop."""

from typing import Protocol

from qcade.sweeps.jobs import Job
from qcade.sweeps.shares import Resources
from qcade.sweeps.view import SweepView
from qcade_core.interrupts import Interrupted, Interrupts
from qcade_core.progress import Display, number

POLL_SECONDS = 0.1


class Runner(Protocol):
    """Something that trains jobs side by side: this machine, or a Ray cluster."""

    node: Resources  # what one machine has
    nodes: int  # the number of machines

    def start(self, job: Job, share: Resources) -> bool:
        """Starts the job if there is room for its share, and returns whether it did."""

    def ended(self, wait: float) -> list[tuple[Job, str | None]]:
        """Returns the jobs that ended since the last call, each with its error message or None."""

    def stop(self) -> None:
        """Asks the running jobs to stop, and returns once they have saved."""


def run_jobs(runner: Runner, jobs: list[tuple[Job, Resources]], at_once: int, display: Display) -> list[str]:
    """Trains the jobs, at most `at_once` at a time, and returns a message for each one that failed."""
    for job, _ in jobs:
        job.prepare()
    waiting = list(jobs)
    started: list[Job] = []
    faults: list[str] = []
    with Interrupts() as interrupts, SweepView(len(jobs), display) as view:
        try:
            while waiting or started:
                for job, share in list(waiting):
                    if len(started) < at_once and runner.start(job, share):
                        waiting.remove((job, share))
                        started.append(job)
                while not (ended := runner.ended(POLL_SECONDS)):
                    interrupts.check()
                    view.refresh(started)
                interrupts.check()  # before the runs that the same Ctrl-C ended are taken for failures
                for job, fault in ended:
                    started.remove(job)
                    if fault is not None:
                        faults.append(f"{job.name}: {fault}")
                    view.ended(job, _result(job) if fault is None else f"failed. {fault} See {job.log_file}")
        except Interrupted:
            display.log("Stopping: the runs are saving. Repeat the sweep to go on.")
            raise
        finally:
            runner.stop()
    return faults


def _result(job: Job) -> str:
    score = job.folder.read_summary().get("score")
    return "finished, not evaluated" if score is None else f"score {number(score, 6)}"

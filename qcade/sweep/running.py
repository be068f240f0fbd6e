"""Feeds jobs to a runner until all have ended, or a signal asks them to save and stop."""

from typing import Protocol

from qcade.sweep.jobs import Job
from qcade.sweep.shares import Resources
from qcade.sweep.view import SweepView
from qcade_core.interrupts import Interrupted, Interrupts
from qcade_core.progress import number

POLL_SECONDS = 0.1


class Runner(Protocol):
    node: Resources  # of one machine,
    nodes: int  # and how many there are

    def start(self, job: Job, share: Resources) -> bool:
        """False if there is no room for it yet."""

    def ended(self, wait: float) -> list[tuple[Job, str | None]]:
        """The jobs that ended since the last call, each with what went wrong, if anything."""

    def stop(self) -> None:
        """Returns once the running jobs have saved."""


def run_jobs(runner: Runner, jobs: list[tuple[Job, Resources]], at_once: int) -> list[Job]:
    """Returns the jobs that failed."""
    for job, _ in jobs:
        job.prepare()
    waiting = list(jobs)
    started: list[Job] = []
    failed: list[Job] = []
    with Interrupts() as interrupts, SweepView(len(jobs)) as view:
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
                        failed.append(job)
                    view.ended(job, _result(job) if fault is None else f"failed. {fault} See {job.log_file}")
        except Interrupted:
            view.log("Stopping: the runs are saving. Repeat the command to go on.")
            raise
        finally:
            runner.stop()
    return failed


def _result(job: Job) -> str:
    score = job.folder.read_summary().get("score")
    return "finished, not evaluated" if score is None else f"score {number(score, 6)}"

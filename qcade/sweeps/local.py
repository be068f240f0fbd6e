"""Runs jobs as processes on this machine, as many at once as fit."""

import os
import subprocess
import time
from typing import NamedTuple

from qcade.sweeps.jobs import Job
from qcade.sweeps.processes import start_process, stop_processes
from qcade.sweeps.shares import Resources
from qcade_core.machine import available_memory, usable_cores


def this_machine(jobs: list[Job]) -> Resources:
    """Returns the cores, memory and GPUs that are free here. GPUs are counted only if a job has a network."""
    gpus = 0
    if any(job.needs.network for job in jobs):
        import torch

        gpus = torch.cuda.device_count()
    return Resources(usable_cores(), available_memory(), gpus)


class _Running(NamedTuple):
    job: Job
    share: Resources
    gpu: int | None
    process: subprocess.Popen[bytes]


class LocalRunner:
    """A `Runner` that starts a process for each job."""

    nodes = 1

    def __init__(self, node: Resources) -> None:
        self.node = node
        self._running: list[_Running] = []

    def start(self, job: Job, share: Resources) -> bool:
        cores = share.cores + sum(other.share.cores for other in self._running)
        memory = share.memory + sum(other.share.memory for other in self._running)
        gpu = min(range(int(self.node.gpus)), key=self._gpu_load) if share.gpus else None
        gpu_load = 0 if gpu is None else round(self._gpu_load(gpu) + share.gpus, 6)
        if cores > self.node.cores or memory > self.node.memory or gpu_load > 1:
            return False
        variables = {"OMP_NUM_THREADS": str(share.cores), "PYTHONIOENCODING": "utf-8"}
        if gpu is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
        with job.log_file.open("ab") as log:
            process = start_process(job.train, variables, log, errors=log)
        self._running.append(_Running(job, share, gpu, process))
        return True

    def ended(self, wait: float) -> list[tuple[Job, str | None]]:
        time.sleep(wait)
        ended = [running for running in self._running if running.process.poll() is not None]
        for running in ended:
            self._running.remove(running)
        return [(running.job, _fault(running.job, running.process.returncode)) for running in ended]

    def stop(self) -> None:
        stop_processes([running.process for running in self._running])

    def _gpu_load(self, gpu: int) -> float:
        return sum(running.share.gpus for running in self._running if running.gpu == gpu)


def _fault(job: Job, status: int) -> str | None:
    if status == 0:
        return None
    return f"Ended by signal {-status}." if status < 0 else job.failure()

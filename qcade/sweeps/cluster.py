"""Runs jobs as Ray tasks. Ray retries a task whose worker or node died, and the retry resumes from the checkpoint."""

import contextlib
import dataclasses
import logging
import math
import os
import socket
import sys
import time
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import qcade
from qcade.sweeps.jobs import Job
from qcade.sweeps.private_ray import start_private_ray
from qcade.sweeps.processes import exit_status_of
from qcade.sweeps.shares import Resources
from qcade_core.errors import UserError

RETRIES = 5
CONNECT_SECONDS = 20
LOCK_SECONDS = 180  # NFS frees a dead node's locks only when its lease ends, by default after 90 s


@contextlib.contextmanager
def ray_runner(address: str, machine: Resources) -> Iterator["RayRunner"]:
    """Yields a runner on the cluster at `address`, or on a new private Ray if the address is "local"."""
    users_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if address == "local":
        start_private_ray(machine)
    elif not users_ray:
        _connect(address)
    import ray

    try:  # Ray's own count of a machine's memory misses some limits, such as SLURM's
        yield RayRunner(machine.memory if address == "local" else math.inf)
    finally:
        if not users_ray:
            ray.shutdown()


class RayRunner:
    """A `Runner` that submits a Ray task for each job."""

    def __init__(self, most_memory: float) -> None:
        import ray

        self._ray, self._most_memory = ray, most_memory
        workers = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not workers:
            raise UserError("The Ray cluster has no node with CPUs. Start a worker node first.")
        # Shares are cut to the smallest node that can take the work, so that no task waits for ever.
        workers = [node for node in workers if node.get("GPU")] or workers
        cores, memory, gpus = (min(node.get(key, 0) for node in workers) for key in ("CPU", "memory", "GPU"))
        self.node, self.nodes = Resources(max(1, int(cores)), int(min(memory, most_memory)), gpus), len(workers)
        # A fresh process for each run: torch's threads and GPU memory outlive a call.
        self._train = ray.remote(max_calls=1, max_retries=RETRIES)(_train)
        self._tasks: dict[Any, tuple[Job, Resources]] = {}
        self._reserved_memory = 0

    def start(self, job: Job, share: Resources) -> bool:
        if self._reserved_memory + share.memory > self._most_memory:
            return False
        task = self._train.options(num_cpus=share.cores, num_gpus=share.gpus, memory=share.memory, name=job.name)
        anywhere = dataclasses.replace(job, out=job.out.absolute())
        self._tasks[task.remote(anywhere, Path.cwd(), qcade.__version__)] = job, share
        self._reserved_memory += share.memory
        return True

    def ended(self, wait: float) -> list[tuple[Job, str | None]]:
        ready, _ = self._ray.wait(list(self._tasks), timeout=wait)
        self._reserved_memory -= sum(self._tasks[task][1].memory for task in ready)
        return [(self._tasks.pop(task)[0], self._fault(task)) for task in ready]

    def stop(self) -> None:
        """Cancels every task. Cancelling acts as Ctrl-C in the worker, so the run saves."""
        for task in reversed(self._tasks):  # the waiting ones first, or they would take the freed places
            self._ray.cancel(task)
        if self._tasks:
            self._ray.wait(list(self._tasks), num_returns=len(self._tasks))

    def _fault(self, task: Any) -> str | None:
        try:
            return self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            return f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}"


def _train(job: Job, working_folder: Path, version: str) -> str | None:
    """Trains the job inside a Ray worker, and returns an error message or None."""
    node = socket.gethostname()
    if version != qcade.__version__:
        return f"{node} has qcade {qcade.__version__}, and the sweep has {version}. Install the same on every node."
    if not job.plan_file.exists():
        return f"{node} cannot see {job.out}. Put --out on storage that all nodes mount there."
    with contextlib.suppress(OSError):  # only the user's own modules and CSV files need it
        os.chdir(working_folder)
    _wait_for_lock(job)
    with (
        job.log_file.open("a", buffering=1, encoding="utf-8") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        print(f"Ray worker {os.getpid()} on {node}")
        status = exit_status_of(job.train)
    return job.failure() if status else None


def _wait_for_lock(job: Job) -> None:
    """Waits until the run's folder is unlocked. A node that has died may hold the lock a while longer."""
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(UserError), job.folder.locked():
            return
        time.sleep(1)


def _connect(address: str) -> None:
    try:
        server = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
        if server.port:  # Ray would keep trying a wrong address for minutes
            socket.create_connection((server.hostname, server.port), CONNECT_SECONDS).close()
        import ray

        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray raises many kinds, some of its own
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(f"Cannot join Ray at {address}: {reason}. Check the address, or use --ray local.") from None

"""Runs jobs as Ray tasks. Ray retries a task whose worker died, and the retry resumes from the checkpoint."""

import contextlib
import dataclasses
import logging
import os
import secrets
import socket
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from qcade import cli
from qcade.sweep.jobs import Job
from qcade.sweep.shares import Resources
from qcade_core.errors import UserError

RETRIES = 5
OBJECT_STORE_BYTES = 100_000_000  # results travel through files, so Ray's own store stays all but empty


@contextlib.contextmanager
def ray_runner(address: str, machine: Resources) -> Iterator["RayRunner"]:
    if address == "local":
        _start_private_ray(machine)
    else:
        _connect(address)
    import ray

    try:
        yield RayRunner()
    finally:
        ray.shutdown()


class RayRunner:
    def __init__(self) -> None:
        import ray

        self._ray = ray
        workers = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not workers:
            raise UserError("The Ray cluster has no node with CPUs. Start a worker node first.")
        # Shares are cut to the smallest node that can take the work, so that no task waits for ever.
        workers = [node for node in workers if node.get("GPU")] or workers
        cores, memory, gpus = (min(node.get(key, 0) for node in workers) for key in ("CPU", "memory", "GPU"))
        self.node, self.nodes = Resources(max(1, int(cores)), int(memory), gpus), len(workers)
        # A fresh process for each run: torch's threads and GPU memory outlive a call.
        self._train = ray.remote(max_calls=1, max_retries=RETRIES)(_train)
        self._tasks: dict[Any, Job] = {}

    def start(self, job: Job, share: Resources) -> bool:
        task = self._train.options(num_cpus=share.cores, num_gpus=share.gpus, memory=share.memory, name=job.name)
        self._tasks[task.remote(dataclasses.replace(job, out=job.out.absolute()), Path.cwd())] = job
        return True

    def ended(self, wait: float) -> list[tuple[Job, str | None]]:
        ready, _ = self._ray.wait(list(self._tasks), timeout=wait)
        return [(self._tasks.pop(task), self._fault(task)) for task in ready]

    def stop(self) -> None:
        """Cancelling acts as Ctrl-C in the worker, so the run saves."""
        for task in reversed(self._tasks):  # the waiting ones first, or they would take the freed places
            self._ray.cancel(task)
        if self._tasks:
            self._ray.wait(list(self._tasks), num_returns=len(self._tasks))

    def _fault(self, task: Any) -> str | None:
        try:
            return self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            return f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}"


def _train(job: Job, working_folder: Path) -> str | None:
    """In the worker's own process, so that no orphan keeps the run locked when the worker dies."""
    if not job.plan_file.exists():
        return f"{socket.gethostname()} cannot see {job.out}. Put --out on storage that all nodes mount there."
    with contextlib.suppress(OSError):  # only the user's own modules and CSV files need it
        os.chdir(working_folder)
    with (
        job.log_file.open("a", buffering=1, encoding="utf-8") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        print(f"Ray worker {os.getpid()} on {socket.gethostname()}")
        try:
            status = cli.main(job.arguments())
        except Exception:
            traceback.print_exc()
            status = 1
    return job.last_words() if status else None


def _start_private_ray(machine: Resources) -> None:
    """A Ray that listens on loopback alone, and contacts nobody."""
    if "ray" in sys.modules:  # it has read the settings below already
        raise UserError("Ray was imported too early to keep it private. Import it later in your module, or drop --ray.")
    os.environ |= {
        # Despite its name, this acts everywhere: the node's address is loopback, and is not probed for.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        # Loopback is open to the machine's other users.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    import ray

    # With dashboard and statistics off, Ray's API server still asks cloud metadata addresses where it runs.
    # No setting stops that, and tasks don't need the server.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            "local",
            num_cpus=machine.cores,
            num_gpus=int(machine.gpus),
            resources={"TPU": 0},  # a detected one would be looked up in cloud metadata too
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )


def _connect(address: str) -> None:
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ImportError, ray.exceptions.RayError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(f"Cannot join Ray at {address}: {reason}. Check the address, or use --ray local.") from None

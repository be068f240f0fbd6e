"""Decides how many cores, how much memory and what share of a GPU each run gets."""

import dataclasses
import math

from qcade.sweeps.jobs import Job
from qcade_core.errors import UserError

MOST_CORES_WITHOUT_GPU = 8


@dataclasses.dataclass(frozen=True)
class Resources:
    """What a machine has, or what a run reserves of it. Memory is in bytes."""

    cores: int
    memory: int
    gpus: float


def share_out(
    jobs: list[Job], node: Resources, nodes: int, at_once: int, gpus_per_run: float | None
) -> list[tuple[Job, Resources]]:
    """Returns each job with its cores and device set, and with the resources to reserve for it.

    There are `nodes` machines, each like `node`. Separate runs use cores better than one run's threads do, so a run
    gets more than one core only where cores would otherwise be idle.
    """
    gpu_shares = [_gpu_share(job, node, gpus_per_run) for job in jobs]
    if gpus_per_run and not any(gpu_shares):
        raise UserError("--gpus-per-run is given, but no run would train on a GPU. Leave it out.")
    shared = []
    for job, gpus in zip(jobs, gpu_shares, strict=True):
        config, cores, memory = job.config, 1, min(job.needs.memory, node.memory)
        if job.needs.network:
            together = min(math.ceil(min(at_once, len(jobs)) / nodes), node.memory // max(memory, 1))
            if gpus:
                together = min(together, int(node.gpus * (1 // gpus)))
            if job.needs.heavy:
                cores = max(1, node.cores // max(together, 1))
            cores = config.cores or (cores if gpus else min(cores, MOST_CORES_WITHOUT_GPU))
            device = "cpu" if node.gpus and not gpus else config.device
            job = dataclasses.replace(job, config=dataclasses.replace(config, cores=cores, device=device))
        shared.append((job, Resources(min(cores, node.cores), memory, gpus)))
    return shared


def _gpu_share(job: Job, node: Resources, gpus_per_run: float | None) -> float:
    """Returns the share of a GPU that the job gets. By default only networks on images get one, as GPUs are few."""
    config, heavy = job.config, job.needs.heavy
    if not job.needs.network or config.device not in ("auto", "cuda"):
        return 0
    if config.device == "cuda" and not node.gpus:
        raise UserError("There is no CUDA GPU for --device cuda. Use --device auto.")
    if not node.gpus or (config.device == "auto" and not heavy):
        return 0
    return gpus_per_run or (1 if heavy else 0.25)

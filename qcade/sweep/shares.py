"""How much of a machine each run gets."""

import dataclasses
import math

from dqn.config import DQNConfig
from qcade.runs.environments import find_game
from qcade.sweep.jobs import Job
from qcade_core.errors import UserError

TABLE_PROCESS_BYTES, TORCH_PROCESS_BYTES = 400_000_000, 1_200_000_000  # beside the table or the replay
BYTES_PER_PAIR = 48  # values, counts and their copies in a checkpoint
MOST_CORES_WITHOUT_GPU = 8


@dataclasses.dataclass(frozen=True)
class Resources:
    cores: int
    memory: int
    gpus: float


def share_out(
    jobs: list[Job], node: Resources, nodes: int, at_once: int, gpus_per_run: float | None
) -> list[tuple[Job, Resources]]:
    """Each job, told its cores and device, with what to reserve for it on one of `nodes` like `node`.

    Runs side by side use cores better than threads in one run do, so a run gets more than one only if they
    would otherwise be idle.
    """
    gpu_shares = [_gpu_share(job, node, gpus_per_run) for job in jobs]
    if gpus_per_run and not any(gpu_shares):
        raise UserError("--gpus-per-run is given, but no run would train on a GPU. Leave it out.")
    shared = []
    for job, gpus in zip(jobs, gpu_shares, strict=True):
        config, cores, memory = job.config, 1, min(_memory(job), node.memory)
        if isinstance(config, DQNConfig):
            together = min(math.ceil(min(at_once, len(jobs)) / nodes), node.memory // max(memory, 1))
            if gpus:
                together = min(together, int(node.gpus * (1 // gpus)))
            if job.spaces.kind == "image":
                cores = max(1, node.cores // max(together, 1))
            cores = config.cores or (cores if gpus else min(cores, MOST_CORES_WITHOUT_GPU))
            device = "cpu" if node.gpus and not gpus else config.device
            job = dataclasses.replace(job, config=dataclasses.replace(config, cores=cores, device=device))
        shared.append((job, Resources(min(cores, node.cores), memory, gpus)))
    return shared


def _gpu_share(job: Job, node: Resources, gpus_per_run: float | None) -> float:
    """Unless told otherwise, only networks on images get a GPU: there are more cores than GPUs."""
    config, image = job.config, job.spaces.kind == "image"
    if not isinstance(config, DQNConfig) or config.device not in ("auto", "cuda"):
        return 0
    if config.device == "cuda" and not node.gpus:
        raise UserError("There is no CUDA GPU for --device cuda. Use --device auto.")
    if not node.gpus or (config.device == "auto" and not image):
        return 0
    return gpus_per_run or (1 if image else 0.25)


def _memory(job: Job) -> int:
    """Replay is counted even where it may end up on a GPU."""
    if not isinstance(job.config, DQNConfig):
        return TABLE_PROCESS_BYTES + BYTES_PER_PAIR * job.spaces.states * job.spaces.actions
    from dqn.replay.buffer import replay_bytes

    stack = job.config.frame_stack if find_game(job.config.env) else 1
    return TORCH_PROCESS_BYTES + replay_bytes(job.config, job.spaces, stack, masked=False)

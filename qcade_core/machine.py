"""Finds how many cores and how much memory this process may use, under the limits of containers, systemd and SLURM."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

# These settings change where and how fast a run goes, but not what it learns.
MACHINE_SETTINGS = {
    "device",
    "cores",
    "torch_threads",
    "sparse_pixels",
    "cuda_graphs",
    "cpu_graphs",
    "checkpoint_minutes",
    "env_processes",
}

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    slurm_cores = _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")
    if slurm_cores:
        limits.append(slurm_cores)
    return min(limits)


def available_memory() -> int:
    """Returns how many more bytes this process can allocate before it reaches any memory limit."""
    left = [psutil.virtual_memory().available]
    for group in _cgroups("memory"):
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        if limits:
            left.append(min(limits) - _used_memory(group))
    # Some clusters enforce this by watching the job, with no cgroup.
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    if megabytes:
        left.append(megabytes * 2**20 - psutil.Process().memory_info().rss)
    return max(0, min(left))


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def _cgroups(controller: str) -> Iterator[Path]:
    """Yields the folders of this process's Linux cgroups and their parents. In a container, some do not exist."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            mount = CGROUPS / controller if controllers else CGROUPS
            own = Path(path.lstrip("/"))
            yield from (mount / group for group in (own, *own.parents))


def _used_memory(group: Path) -> int:
    """Returns the bytes that a cgroup uses, not counting the caches that the kernel can free."""
    stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
    caches = ("active_file", "inactive_file", "slab_reclaimable")
    cached = sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in caches)  # version 1 has totals apart
    return max(0, sum(_numbers(group, "memory.current", "memory.usage_in_bytes")) - cached)


def _numbers(group: Path, *files: str) -> list[int]:
    """Returns the whole numbers in a cgroup's files. Missing files, and "max" or -1 for no limit, are skipped."""
    return [int(word) for file in files for word in _read(group / file).split() if word.isdigit()]


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except OSError:
        return ""


def _slurm(name: str) -> int:
    """Returns the number in the environment variable SLURM_`name`, or 0 if it is not set."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdigit() else 0

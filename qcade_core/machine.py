"""The cores and memory that this process may really use: a container's limits count."""

import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if len(quota := _cgroup_numbers("cpu.max")) == 2:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def available_memory() -> int:
    return min([psutil.virtual_memory().available, *_cgroup_numbers("memory.max")])


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"


def _cgroup_numbers(name: str) -> list[int]:
    file = _CGROUP / name
    return [int(word) for word in file.read_text().split() if word.isdigit()] if file.exists() else []

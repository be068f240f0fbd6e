"""The limits of cgroups and SLURM, on made-up machines of 64 cores and 23 GB."""

import os
from types import SimpleNamespace

import psutil
import pytest

from qcade_core import machine

MB = 10**6


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=23_000 * MB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=24 * 2**20))

    def limits(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        return machine.usable_cores(), machine.available_memory()

    return limits


def test_no_cgroups_as_on_windows_and_macos(host):
    assert host({}) == (64, 23_000 * MB)


def test_a_container_in_version_2(host):
    files = {"own": "0::/", "cpu.max": "150000 100000", "memory.max": 1000 * MB, "memory.current": 900 * MB}
    files["memory.stat"] = f"file {800 * MB}\nshmem {100 * MB}\nactive_file {300 * MB}\ninactive_file {400 * MB}"
    assert host(files) == (2, 800 * MB)


def test_the_tightest_of_nested_systemd_groups(host):
    files = {"own": "0::/user.slice/a.scope", "user.slice/cpu.max": "400000 100000"}
    files |= {"user.slice/a.scope/cpu.max": "max 100000", "user.slice/a.scope/memory.max": "max"}
    files |= {"user.slice/a.scope/memory.high": 1000 * MB, "user.slice/a.scope/memory.current": 100 * MB}
    assert host(files) == (4, 900 * MB)
    assert host({"user.slice/memory.max": 5000 * MB, "user.slice/memory.current": 4700 * MB}) == (4, 300 * MB)
    assert host({"user.slice/a.scope/memory.current": 1100 * MB}) == (4, 0)


@pytest.mark.parametrize("job", ["slurm/job_7/", ""], ids=["slurm", "container"])
def test_version_1(host, job):
    files = {"own": "5:pids:/x\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7/step_0\n0::/"}
    files |= {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000, "memory/memory.limit_in_bytes": 2**63}
    assert host(files) == (64, 23_000 * MB)
    files = {f"cpu/{job}cpu.cfs_quota_us": 300_000, f"cpu/{job}cpu.cfs_period_us": 100_000}
    files |= {f"memory/{job}memory.limit_in_bytes": 1000 * MB, f"memory/{job}memory.usage_in_bytes": 700 * MB}
    files[f"memory/{job}memory.stat"] = f"inactive_file 0\ntotal_inactive_file {500 * MB}"
    assert host(files) == (3, 800 * MB)


@pytest.mark.parametrize(
    ("variables", "limits"),
    [
        ({"MEM_PER_NODE": "1024", "CPUS_PER_TASK": "2", "CPUS_ON_NODE": "8"}, (2, 1000 * 2**20)),
        ({"MEM_PER_CPU": "256", "CPUS_ON_NODE": "4"}, (4, 1000 * 2**20)),
        ({"MEM_PER_NODE": "0"}, (64, 23_000 * MB)),
    ],
)
def test_slurm_without_cgroups(host, variables, limits):
    os.environ.update({f"SLURM_{name}": value for name, value in variables.items()})
    assert host({}) == limits

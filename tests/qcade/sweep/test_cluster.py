"""`qcade sweep --ray local`, on a real Ray."""

import contextlib
import importlib.util
import ipaddress
import os
import re
import signal
import time

import numpy as np
import psutil
import pytest

import qcade
from qcade.sweep import cluster
from qcade_core.storage.run_folder import RunFolder
from tests.qcade.sweep.test_sweep import WALK, has_logged, outcome, plan, sweeping, wait_until

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("ray") or os.name != "posix", reason="needs Ray and POSIX signals"
)


def is_loopback(address):
    ip = ipaddress.ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def assert_private(processes):
    sockets, commands = [], []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets += process.net_connections("inet")
            commands += process.cmdline()
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    assert all(is_loopback(end) for socket in sockets for end in (socket.laddr, socket.raddr) if end)
    assert not any(word.endswith("dashboard.py") for word in commands)  # it would probe for cloud metadata


def test_a_killed_worker_resumes_to_the_same_table(tmp_path):
    run, slow = RunFolder(tmp_path / "out/Walk-v0/seed-0"), tmp_path / "slow"
    log = run.path / "train.log"
    slow.touch()
    with sweeping(tmp_path, f"--envs walks:Broken-v0 {WALK} --checkpoint-minutes 0.005 --ray local") as sweep:
        wait_until(lambda: run.checkpoints.paths("last"), sweep)
        family = psutil.Process(sweep.pid).children(recursive=True)
        assert_private([psutil.Process(sweep.pid), *family])
        worker = int(re.search(r"Ray worker (\d+)", log.read_text())[1])
        next(process for process in family if process.pid == worker).kill()
        slow.unlink()
        status, out = outcome(sweep)
    assert status == 1 and "the walk broke" in out and "1 of 2 runs failed" in out
    assert "Resuming at step" in log.read_text()

    with sweeping(tmp_path, WALK.replace("--out out", "--out plain")) as sweep:
        assert outcome(sweep)[0] == 0
    plain = qcade.load(tmp_path / "plain/Walk-v0/seed-0", "last")
    np.testing.assert_array_equal(qcade.load(run.path, "last").learned.table, plain.learned.table)


def test_ctrl_c_saves_and_leaves_no_process(tmp_path):
    runs = [RunFolder(tmp_path / f"out/Walk-v0/seed-{seed}") for seed in range(3)]
    (tmp_path / "slow").touch()
    with sweeping(tmp_path, f"{WALK} --seeds 0 1 2 --ray local") as sweep:
        wait_until(lambda: any(map(has_logged, runs)), sweep)
        training, family = [*filter(has_logged, runs)], psutil.Process(sweep.pid).children(recursive=True)
        os.killpg(sweep.pid, signal.SIGINT)
        status, out = outcome(sweep)
    assert status == 130 and "failed" not in out and "Traceback" not in out
    assert all(run.read_summary()["finished"] is False and run.checkpoints.paths("last") for run in training)
    assert all(map(has_ended, family))


def has_ended(process):
    """An orphan stays a zombie until the system's first process collects it."""
    for _ in range(300):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.1)
    return False


def test_a_node_without_the_shared_folder_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (job,) = plan("mario")
    assert "storage that all nodes mount" in cluster._train(job, tmp_path)
    assert not list(tmp_path.iterdir())

"""`qcade sweep --ray`, on a real Ray that stays on loopback."""

import contextlib
import importlib.metadata
import importlib.util
import ipaddress
import os
import signal
import socket
import sys
import time
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

import qcade
from qcade.sweeps import cluster, private_ray
from qcade.sweeps.shares import Resources
from qcade_core.storage.run_folder import RunFolder
from tests.qcade.sweeps.test_sweep import WALK, has_logged, outcome, plan, sweeping, wait_until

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
    assert any(one.status == psutil.CONN_LISTEN for one in sockets)
    assert all(is_loopback(end) for one in sockets for end in (one.laddr, one.raddr) if end)
    assert not any(word.endswith("dashboard.py") for word in commands)  # it would probe for cloud metadata


def test_a_run_on_a_killed_node_resumes_on_the_other_to_the_same_table(tmp_path):
    runs, slow = [RunFolder(tmp_path / f"out/Walk-v0/seed-{seed}") for seed in range(2)], tmp_path / "slow"
    slow.touch()
    arguments = f"{WALK} --seeds 0 1 --checkpoint-minutes 0.005"
    with sweeping(tmp_path, arguments, program=["-P", Path(__file__).with_name("two_nodes.py")]) as sweep:
        wait_until(lambda: all(run.checkpoints.paths("last") for run in runs), sweep)
        assert_private([psutil.Process(sweep.pid), *psutil.Process(sweep.pid).children(recursive=True)])
        (tmp_path / "kill").touch()
        wait_until((tmp_path / "killed").exists, sweep)
        slow.unlink()
        status, out = outcome(sweep)
    assert status == 0, out
    (moved,) = [seed for seed, run in enumerate(runs) if b"Resuming at step" in (run.path / "train.log").read_bytes()]

    with sweeping(tmp_path, f"{WALK} --seeds {moved} --out plain") as sweep:
        assert outcome(sweep)[0] == 0
    plain = qcade.load(tmp_path / f"plain/Walk-v0/seed-{moved}", "last")
    np.testing.assert_array_equal(qcade.load(runs[moved].path, "last").learned.table, plain.learned.table)


def test_ctrl_c_saves_and_leaves_no_process(tmp_path):
    runs = [RunFolder(tmp_path / f"out/Walk-v0/seed-{seed}") for seed in range(3)]
    (tmp_path / "slow").touch()
    with sweeping(tmp_path, f"{WALK} --seeds 0 1 2 --ray local") as sweep:
        wait_until(lambda: any(map(has_logged, runs)), sweep)
        training, family = [*filter(has_logged, runs)], psutil.Process(sweep.pid).children(recursive=True)
        assert_private([psutil.Process(sweep.pid), *family])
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


def test_a_node_without_the_shared_folder_or_the_same_version_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (job,) = plan("mario")
    assert "storage that all nodes mount" in cluster._train(job, tmp_path, qcade.__version__)
    assert "the sweep has 0.0.1" in cluster._train(job, tmp_path, "0.0.1")
    assert not list(tmp_path.iterdir())


def test_a_retry_waits_for_the_dead_nodes_lock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (job,) = plan("mario", steps="10", eval_episodes="0")
    job.prepare()

    with contextlib.ExitStack() as dead_node:
        dead_node.enter_context(job.folder.locked())
        monkeypatch.setattr(cluster.time, "sleep", lambda _: dead_node.close())
        assert cluster._train(job, tmp_path, qcade.__version__) is None


def test_the_guards_refuse_a_ray_that_they_cannot_vouch_for(monkeypatch):
    project = tomllib.loads((Path(qcade.__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert project["optional-dependencies"]["cluster"] == [f"ray=={private_ray.CHECKED_RELEASE}.*"]
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(qcade.UserError, match="imported too early"):
        private_ray.install_guards()
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "2.99.0")
    with pytest.raises(qcade.UserError, match="known to stay private"):
        private_ray.install_guards()


def test_the_guards_drop_settings_for_another_cluster(monkeypatch):
    monkeypatch.setattr(os, "environ", {"RAY_REDIS_ADDRESS": "redis:1", "RAY_USE_TLS": "1", "RAY_TMPDIR": "here"})
    node = type("Node", (), {"start_api_server": pytest.fail})
    monkeypatch.setitem(sys.modules, "ray._private.node", mock.Mock(Node=node))
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    private_ray.install_guards()
    assert node().start_api_server() is None
    assert {"RAY_REDIS_ADDRESS", "RAY_USE_TLS", "RAY_TMPDIR"} & os.environ.keys() == {"RAY_TMPDIR"}


def test_an_address_where_no_ray_listens_is_refused(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", mock.Mock(__spec__=importlib.util.find_spec("ray"), is_initialized=bool))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        status, _, errors = cli("sweep", "--envs", "mario", "--out", "out", "--ray", address)
    assert status == 2 and f"Cannot join Ray at {address}" in errors


def test_a_private_ray_keeps_to_the_memory_that_is_left(monkeypatch):
    ray = mock.MagicMock()
    ray.nodes.return_value = [{"Alive": True, "Resources": {"CPU": 8, "memory": 99}}]
    ray.remote()().options().remote.side_effect = lambda *_: object()
    ray.wait.side_effect = lambda tasks, timeout: (tasks[:1], tasks[1:])
    monkeypatch.setitem(sys.modules, "ray", ray)
    (job,), runner = plan("mario"), cluster.RayRunner(most_memory=5)
    assert [runner.start(job, Resources(1, 2, 0)) for _ in range(3)] == [True, True, False]
    assert len(runner.ended(0)) == 1 and runner.start(job, Resources(1, 2, 0))

"""Files that are lost, or only late."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from lever import contents, raising, train
from toys import last

import qcade
from qcade_core.storage import files, pieces
from qcade_core.storage.checkpoints import CheckpointStore


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("late", [["checkpoints"], ["checkpoints/last-000000003"], ["checkpoints/last-*"]])
def test_a_resume_waits_for_checkpoints_that_have_not_come(late):
    train()
    whole = shutil.copytree("run", "whole")
    for path in [path for pattern in late for path in Path("run").glob(pattern)]:
        files.remove(path)
    before = contents("run")
    with pytest.raises(qcade.UserError, match="missing from"):
        train(steps=1100)
    assert contents("run") == before
    shutil.copytree(whole, "run", dirs_exist_ok=True)
    assert train(steps=1100).score == 5


def test_the_cure_for_a_checkpoint_that_never_comes():
    train()
    shutil.rmtree(last("run").path)
    Path("run/summary.json").unlink()
    assert train().score == 5


@pytest.mark.parametrize("name", ["checkpoint.json", "training.safetensors"])
def test_a_fallback_deletes_nothing_that_it_has_not_overtaken(name):
    train()
    newest = last("run").path
    before = contents(newest)
    (newest / name).rename("late")
    train(steps=900, checkpoint_minutes=0, log_every=10)
    Path("late").rename(newest / name)
    assert contents(newest) == before and Path("run/metrics-until-1000.jsonl").exists()
    train(steps=1100)
    assert len(list(Path("run").glob("checkpoints/last-*"))) == 2


@pytest.mark.parametrize("loss", ["one cut short", "all gone"])
def test_lost_replay_costs_replay_and_never_the_run(loss, cli, monkeypatch):
    monkeypatch.setattr("dqn.replay.buffer.PIECE_BYTES", 1280)
    settings = {"preset": "mlp", "warmup_steps": 300, "replay_size": 1000, "num_envs": 1, "eval_episodes": 0}
    qcade.train("CartPole-v1", steps=400, out="run", checkpoint_minutes=0, **settings)
    if loss == "all gone":
        shutil.rmtree("run/replay")
    else:
        os.truncate(next(iter(last("run").training["learner"]["replay"]["frames"].values())).path, 10)
    status, out, _ = cli("train", "--resume", "run", "--steps", 450)
    assert status == 0 and "Replay has lost" in out and "Resuming at step 400" in out
    assert all(last("run").training["learner"]["replay"]["frames"].values())


def save(store, step=1, cores=0):
    frames = pieces.Pieces({"a": lambda: np.ones(9), "b": lambda: np.zeros(9)})
    store.save("last", {"step": step, "config": {}}, {"q": np.ones(2)}, {"frames": frames}, cores)


def frames(warn=pytest.fail):
    return CheckpointStore(Path()).load("last", warn, training=True).training["frames"]


def test_a_lost_piece_is_none_until_it_comes_back():
    save(CheckpointStore(Path()))
    file = frames()["a"].path
    file.rename("late")
    assert frames(print)["a"] is None and frames(print)["b"]
    Path("late").rename(file)
    assert all(frames().values())


@pytest.mark.parametrize("resumed", [False, True])
def test_the_next_save_writes_a_lost_piece_again(resumed):
    save(store := CheckpointStore(Path()))
    os.truncate(frames()["a"].path, 3)
    if resumed:
        (store := CheckpointStore(Path())).load("last", print, training=True)
    save(store, 2)
    assert all(frames().values())


def test_compression_keeps_to_the_runs_cores(monkeypatch):
    sizes, pool = [], pieces.ThreadPoolExecutor
    monkeypatch.setattr(pieces, "ThreadPoolExecutor", lambda size: sizes.append(size) or pool(size))
    qcade.train("CartPole-v1", steps=10, cores=1, eval_episodes=0)
    assert set(sizes) == {1}


def test_a_rename_that_is_refused_for_a_moment(monkeypatch):
    refused = set()

    def once_refused(rename):
        def attempt(source, target):
            if (source, target) not in refused:
                refused.add((source, target))
                raise PermissionError(errno.EACCES, "The file is being used by another process")
            return rename(source, target)

        return attempt

    for name in ("replace", "rename"):
        monkeypatch.setattr(Path, name, once_refused(getattr(Path, name)))
    assert train().score == 5 and len(refused) > 5


def test_a_file_system_that_cannot_sync(monkeypatch):
    monkeypatch.setattr(os, "fsync", raising(OSError(errno.EINVAL, "Invalid argument")))
    assert train().score == 5


def test_a_write_that_did_not_reach_the_disk_replaces_nothing(monkeypatch):
    files.write_atomically(Path("file"), b"old")
    monkeypatch.setattr(os, "fsync", raising(OSError(errno.EIO, "Input/output error")))
    with pytest.raises(OSError):
        files.write_atomically(Path("file"), b"new")
    assert contents(".") == {Path("file"): b"old"}

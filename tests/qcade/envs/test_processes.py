"""Copies of a slow environment step in processes of their own."""

import contextlib
import functools
import os
import signal
import subprocess
import sys

import gymnasium as gym
import minari
import psutil
import pytest
from cues import Hangs, Slow
from toys import ROOT, last, metrics, same_weights

from qcade.envs import worker
from qcade.runs.configuration import plan_run

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def test_processes_are_chosen_by_measuring():
    slow = functools.partial(Slow, 0.02)
    assert plan_run(slow, {}).task.parallelism.make_remote
    assert (
        not plan_run(slow, {"steps": 100}).task.parallelism.make_remote
        and not plan_run(slow, {"env_processes": "off"}).task.parallelism.make_remote
    )


def test_one_slow_first_step_starts_no_processes():
    class Compiles(Slow):
        def step(self, action):
            result, self.seconds = super().step(action), 0
            return *result[:2], True, *result[3:]

    assert plan_run(lambda: Compiles(0.05), {}).task.parallelism.make_remote is None


def test_processes_give_the_same_run_and_pass_errors_on(train):
    small = {"steps": 150, "num_envs": 2, "eval_episodes": 2, "env_kwargs": {"seconds": 0}}
    here, there = (train(Slow, choice, env_processes=choice, **small) for choice in ("off", "on"))
    assert same_weights(here, there) and here.score == there.score
    assert metrics(here)[-1]["info/pid"] == os.getpid() != metrics(there)[-1]["info/pid"]
    with pytest.raises(KeyError, match="fell over"):
        train(Slow, env_processes="on", **small | {"env_kwargs": {"seconds": 0, "fails_at": 8}})


def test_a_run_that_steps_in_processes_is_recorded(train, cli):
    run = train("cues:Cue", env_processes="on", steps=1, num_envs=1, eval_episodes=0)
    assert cli("record", run.path, "games", "--env", "cues:Cue", "--episodes", 2)[0] == 0
    assert [len(episode) for episode in minari.MinariDataset("games/data")] == [10, 10]


@pytest.mark.parametrize(
    ("entry_point", "env"), [("__main__:Mine", "Mine-v0"), (None, lambda: gym.make("Mine-v0"))], ids=["id", "function"]
)
def test_an_id_that_the_script_registered_is_known_in_the_processes(entry_point, env, monkeypatch):
    class Mine(Slow):
        pass

    monkeypatch.setattr(sys.modules["__main__"], "Mine", Mine, raising=False)
    spec = gym.envs.registration.EnvSpec("Mine-v0", entry_point or Mine, kwargs={"seconds": 0})
    monkeypatch.setitem(gym.registry, "Mine-v0", spec)
    with plan_run(env, {"env_processes": "on"}).task.parallelism.make_remote() as remote:
        assert remote.reset(seed=0)[1]["pid"] != os.getpid()


def test_an_environment_that_the_script_has_changed_stays_in_its_process(monkeypatch):
    monkeypatch.setattr(Slow, "show", lambda self: Slow.observation_space.high)
    task = plan_run(functools.partial(Slow, 0.003), {}).task
    assert task.parallelism.make_remote is None and "behaves differently" in task.notes["Copies"]


def is_worker(process):
    with contextlib.suppress(psutil.Error):
        return worker.__file__ in process.cmdline()


def survivors(processes):
    """Kills and returns those that do not end by themselves. One that only waits to be collected has ended."""

    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    for _ in range(300):
        if not (processes := list(filter(lives, processes))):
            break
        psutil.wait_procs(processes, timeout=0.1)
    for process in processes:
        process.kill()
    return processes


@posix_only
@pytest.mark.parametrize("where", ["training", "evaluation"])
def test_a_signal_saves_the_run_while_a_copy_hangs(where, train, monkeypatch, tmp_path):
    monkeypatch.setattr("qcade_core.interrupts.GRACE_SECONDS", 0.1)
    monkeypatch.setattr(os, "_exit", print)  # so short a grace could take closing for a hang
    make, workers = functools.partial(Hangs, os.getpid(), tmp_path / "hang"), []

    def hang_from_now_on(event):
        if event.step == {"training": 10, "evaluation": 30}[where]:
            (tmp_path / "hang").touch()
            workers.extend(child for child in psutil.Process().children(recursive=True) if is_worker(child))

    with pytest.raises(KeyboardInterrupt):
        train(make, env_processes="on", num_envs=1, steps=30, log_every=10, eval_episodes=1, callback=hang_from_now_on)
    assert last(tmp_path / "run").metadata["step"] == {"training": 10, "evaluation": 30}[where]
    assert workers and not survivors(workers)


@posix_only
def test_no_process_outlives_a_killed_run(tmp_path):
    (tmp_path / "hang").touch()
    program = f"""
import functools, os, sys, cues
from qcade.envs.processes import remote_maker
remote = remote_maker(functools.partial(cues.Hangs, os.getpid(), "hang", {signal.SIGKILL:d}), None)()
remote.reset()
print(flush=True), sys.stdin.read()
remote.step(0)
"""
    paths = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests/support")])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", program], cwd=tmp_path, env=paths, **pipes) as run:
        run.stdout.readline()
        family = run.children(recursive=True)
        run.stdin.close()
        assert run.wait() == -signal.SIGKILL
    assert family and not survivors(family)

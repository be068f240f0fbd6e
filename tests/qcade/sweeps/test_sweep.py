"""`qcade sweep`: what it plans, how it shares a machine, and real processes that fail, stop and resume."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from qcade.sweeps import local
from qcade.sweeps.planning import parse_grid, plan_jobs
from qcade.sweeps.shares import Resources, share_out
from qcade_core.storage.run_folder import RunFolder

GB = 10**9
MODULE = """
import pathlib, time
import gymnasium as gym

class Walk(gym.Env):
    '''Crawls while a file named "slow" exists, which gives a test the time to step in.'''
    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def __init__(self, broken=False):
        self.broken, self.steps = broken, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.broken and self.steps > 500:  # an error at once would stop the sweep before it began
            raise RuntimeError("the walk broke")
        time.sleep(0.02 * pathlib.Path("slow").exists())
        return int(self.np_random.integers(3)), action + self.np_random.random(), False, False, {}

gym.register("Walk-v0", Walk, max_episode_steps=10)
gym.register("Broken-v0", Walk, max_episode_steps=10, kwargs={"broken": True})
"""
WALK = "--envs walks:Walk-v0 --steps 6000 --log-every 20 --eval-episodes 2 --out out"


@contextlib.contextmanager
def sweeping(folder, arguments, program=("-P", "-m", "qcade", "sweep")):
    """The command in a student's folder, where no file but the one named may be run."""
    (folder / "walks.py").write_text(MODULE)
    for name in ("dqn.py", "tabular.py"):
        (folder / name).write_text("raise SystemExit('The homework was run.')")
    command = [sys.executable, *program, *arguments.split()]
    with subprocess.Popen(
        command,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as sweep:
        try:
            yield sweep
        finally:
            if sweep.poll() is None:
                for process in [*psutil.Process(sweep.pid).children(recursive=True), sweep]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()


def outcome(sweep):
    out = sweep.communicate(timeout=180)[0]
    return sweep.returncode, out


def wait_until(condition, sweep):
    deadline = time.monotonic() + 120
    while not condition():
        assert sweep.poll() is None, sweep.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_logged(run):
    return run.metrics_file.exists() and run.metrics_file.stat().st_size > 0


def plan(envs, seeds="0", presets="", grid="", **flags):
    return plan_jobs(envs.split(), seeds.split(), presets.split(), parse_grid(grid.split()), flags, None, Path("out"))


def test_the_product_of_all_axes():
    jobs = plan("CartPole-v1", "0 1", "mlp pixels", "lr=1e-4,3e-4 mlp-layers=8x8,4")
    assert len({job.name for job in jobs}) == 16
    first = jobs[0]
    assert first.name == "CartPole-v1/mlp/lr=0.0001/mlp_layers=8x8/seed-0"
    assert (first.config.preset, first.config.lr, first.config.mlp_layers) == ("mlp", 1e-4, (8, 8))
    assert [job.config.seed for job in jobs] == [0] * 8 + [1] * 8


def test_a_flag_is_dropped_where_it_means_nothing():
    table, *networks = plan("mario CartPole-v1", grid="hidden=8,16", num_envs="2")
    assert table.name == "mario/seed-0"
    assert [(job.config.hidden, job.config.num_envs) for job in networks] == [(8, 2), (16, 2)]


def test_suites_and_spellings_make_each_run_once():
    jobs = plan("atari5 qbert ALE/Qbert-v5", "3 3", "laptop")
    games = ["BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert", "Qbert-sticky"]
    assert [job.name for job in jobs] == [f"{game}/laptop/seed-3" for game in games]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--envs mario Pnog", "Did you mean Pong"),
        ("--envs mario --num-envs 2", "--num-envs applies to none"),
        ("--envs mario --grid hidden=1,2", "--hidden applies to none"),
        ("--envs mario --grid gama=0.9", "Did you mean --gamma"),
        ("--envs mario --grid learning_rate=0.1", "Use --lr"),
        ("--envs mario --grid gamma=0.9,7", "--gamma must be"),
        ("--envs mario --grid gamma", "NAME=VALUE"),
        ("--envs mario --grid seed=1,2", "--seeds"),
        ("--envs mario --grid lr=0.1,0.2 --lr 0.3", "both fixed and swept"),
        ("--envs mario --seeds -1", "--seed must be"),
        ("--envs atari57 --seeds " + " ".join(map(str, range(200))), "10,000 at most"),
        ("--envs mario --jobs 0", "at least 1"),
    ],
    ids=lambda value: value[:40],
)
def test_mistakes_start_nothing(cli, arguments, words):
    status, _, errors = cli("sweep", *arguments.split(), "--out", "out")
    assert status == 2 and words in errors and not Path("out").exists()


def test_ray_names_its_extra(cli, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "[cluster]" in cli("sweep", "--envs", "mario", "--out", "out", "--ray", "local")[2]


def test_shares_follow_cores_memory_and_gpus():
    jobs = plan("Pong CartPole-v1 mario", "0 1 2 3", "", device="cpu", replay_size="1e6", frame_size="48")
    games = jobs[::3]

    def cores(jobs, node):
        return [share.cores for _, share in share_out(jobs, node, 1, len(jobs), None)]

    assert cores(jobs[:3], Resources(12, 99 * GB, 0)) == [4, 1, 1]
    assert cores(games, Resources(4, 99 * GB, 0)) == [1] * 4
    assert cores(games, Resources(4, 17 * GB, 0)) == [2] * 4  # two replays of 7 GB fit

    jobs = plan("Pong CartPole-v1 mario", "0 1 2")
    game, pole, table = share_out(jobs, Resources(16, 999 * GB, 2), 1, 9, 0.5)[:3]
    assert [share.gpus for _, share in (game, pole, table)] == [0.5, 0, 0]
    assert (game[0].config.cores, pole[0].config.device) == (4, "cpu")


@pytest.mark.parametrize(("device", "preset"), [("cuda", "gpu"), ("cpu", "laptop")])
def test_default_presets_suit_the_cluster_not_this_machine(device, preset):
    game, table = plan_jobs(["Pong", "mario"], ["0"], [], {}, {}, None, Path("out"), cluster_device=device)
    assert (game.config.preset, game.config.device, table.config.preset) == (preset, "auto", "tabular")


def test_the_local_runner_fills_gpus_and_never_overbooks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    (job,), devices = plan("mario"), []
    job.prepare()
    monkeypatch.setattr(
        local, "start_process", lambda _, env, log, errors: devices.append(env.get("CUDA_VISIBLE_DEVICES"))
    )
    runner = local.LocalRunner(Resources(6, 6 * GB, 2))
    assert [runner.start(job, Resources(1, GB, 0.5)) for _ in range(5)] == [True] * 4 + [False]
    assert devices == ["5", "7", "5", "7"]
    rest = [Resources(3, GB, 0), Resources(1, 3 * GB, 0), Resources(2, 2 * GB, 0)]
    assert [runner.start(job, share) for share in rest] == [False, False, True]


def test_a_failed_run_stops_no_other(tmp_path):
    (tmp_path / "gymnasium.py").write_text("raise SystemExit('The homework was run.')")
    with sweeping(tmp_path, "--envs walks:Broken-v0 --jobs 1 " + WALK) as sweep:
        status, out = outcome(sweep)
    assert status == 1 and "failed. RuntimeError: the walk broke" in out and "1 of 2 runs failed" in out
    assert RunFolder(tmp_path / "out/Walk-v0/seed-0").read_summary()["finished"]


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ("error: Old.\nerror: The disk is full.\nTo go on:\n  qcade train", "The disk is full."),
        ("step 1\nAborted", "Aborted"),
    ],
)
def test_the_reason_for_a_failure_is_found_in_the_log(tmp_path, monkeypatch, log, reason):
    monkeypatch.chdir(tmp_path)
    (job,) = plan("mario")
    job.prepare()
    job.log_file.write_text(log)
    assert job.failure() == reason


def test_a_repeat_skips_extends_or_refuses(cli):
    Path("m.csv").write_text("state,action,next_state,probability,reward\na,go,a,1,1\n")
    sweep = ["sweep", "--envs", "m.csv", "--eval-episodes", 1, "--out", "out"]
    summary = Path("out/m.csv/seed-0/summary.json")
    assert cli(*sweep, "--steps", 200)[0] == 0
    first = summary.read_text()
    assert "1 finished, 0 to resume, 0 to start" in cli(*sweep, "--steps", "2e2")[1]
    for changed, words in (
        (["--steps", 200, "--gamma", 0.5], "--gamma"),
        (["--steps", 100], "--steps 200, not 100"),
    ):
        status, _, errors = cli(*sweep, *changed)
        assert status == 2 and words in errors
    assert summary.read_text() == first
    assert cli(*sweep, "--steps", 300)[0] == 0
    assert json.loads(summary.read_text())["steps"] == 300
    assert "Resuming at step 200" in summary.with_name("train.log").read_text(encoding="utf-8")
    Path("m.csv").write_text("state,action,next_state,probability,reward\na,go,a,1,2\n")
    assert "another model" in cli(*sweep, "--steps", 300)[2]


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(("send", "number"), [("killpg", signal.SIGINT), ("kill", signal.SIGTERM)])
def test_a_signal_saves_and_a_repeat_resumes(tmp_path, cli, send, number):
    run, arguments = RunFolder(tmp_path / "out/Walk-v0/seed-0"), WALK + " --jobs 1"
    (tmp_path / "slow").touch()
    with sweeping(tmp_path, arguments + " --seeds 0 1") as sweep:
        wait_until(lambda: has_logged(run), sweep)
        assert "Another sweep" in cli("sweep", "--envs", "mario", "--out", "out")[2]
        getattr(os, send)(sweep.pid, number)
        status, out = outcome(sweep)
    saved = run.read_summary()
    assert status == 128 + number and "failed" not in out
    assert not saved["finished"] and not RunFolder(run.path.with_name("seed-1")).holds_run()

    (tmp_path / "slow").unlink()
    with sweeping(tmp_path, arguments) as sweep:
        assert outcome(sweep)[0] == 0
    assert f"Resuming at step {saved['steps']:,}" in (run.path / "train.log").read_text(encoding="utf-8")
    assert run.read_summary()["steps"] == 6000

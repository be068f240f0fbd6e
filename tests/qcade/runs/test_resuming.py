"""A resumed run is the run that would have been, with real processes and signals."""

import json
import os
import shutil
import signal
import time
import types

import numpy as np
import pytest
from lever import Lever
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from toys import flags, last, metrics, same_weights, start, wait_for

import qcade
from qcade_core.progress import Display

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows cannot send a process these signals")
EVERYTHING = {"returns": "iqn", "quantiles": 4, "noisy": True, "prioritized": True, "munchausen": True}
SMALL = {"device": "cpu", "warmup_steps": 200, "batch_size": 16, "replay_size": 600, "eval_episodes": 1}


def logged_steps(run):
    """As the event files hold them, with no purging by the reader."""
    events = [event for file in sorted(run.glob("events.*")) for event in EventFileLoader(str(file)).Load()]
    return [e.step for e in events for value in e.summary.value if value.tag == "rollout/exploration_rate"]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", SMALL | EVERYTHING),
        ("Acrobot-v1", SMALL | {"returns": "c51", "double": True, "target_tau": 0.1, "eval_episodes": 0}),
        (
            "MountainCar-v0",
            SMALL | {"optimizer": "centred-rmsprop", "lr_schedule": "cosine", "lr_steps": 900},
        ),
        ("LunarLander-v3", SMALL | {"num_envs": 2, "returns": "qr", "optimism": 2}),
        ("Taxi-v4", SMALL | {"algo": "dqn"}),
        ("FrozenLake-v1", {"double": True, "eval_episodes": 1}),
        ("Blackjack-v1", {"sarsa": True, "eval_episodes": 1}),
        ("machine", {"algo": "model-based", "plan_every": 100, "eval_episodes": 1}),
    ],
)
def test_cut_and_moved_runs_are_bit_identical(env, settings, tmp_path):
    whole = qcade.train(env, steps=1100, out=tmp_path / "whole", **settings)
    place = qcade.train(env, steps=37, out=tmp_path / "37", **settings).path
    for steps in (433, 801, 1100):
        place = shutil.move(place, tmp_path / str(steps))
        cut = qcade.train(resume=place, steps=steps)
    assert same_weights(whole, cut)
    for key in ("steps", "updates", "episodes", "training_score"):
        assert whole.summary[key] == cut.summary[key]


def test_extending_a_run_moves_no_schedule(cli):
    schedule = flags(warmup_steps=0, num_envs=1, epsilon_end=0.1, epsilon_steps=1000, log_every=1, eval_episodes=0)
    cli("train", "--env", "CartPole-v1", "--preset", "mlp", "--steps", 500, "--out", "run", *schedule)
    assert "finished at step 500" in cli("train", "--resume", "run")[1]
    assert "episodes go on where they were" in cli("train", "--resume", "run", "--steps", 510)[1]
    epsilons = [row["rollout/exploration_rate"] for row in metrics("run")]
    assert epsilons[499] == pytest.approx(0.55)
    assert epsilons == pytest.approx(1 - 0.0009 * np.arange(1, 511))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--gamma 0.5", "--gamma cannot change"),
        ("--env machine", "--env cannot change"),
        ("--steps 5", "the total"),
    ],
)
def test_a_fixed_setting_is_refused_by_name(arguments, message, cli):
    cli("train", "--env", "mario", "--steps", 100, "--out", "run")
    status, _, err = cli("train", "--resume", "run", *arguments.split())
    assert status == 2 and message in err


def test_an_environment_that_cannot_be_restored_starts_new_episodes(cli):
    cli("train", "--env", "toys:Unseeded-v0", "--out", "run", *flags(**SMALL, steps=20, num_envs=1))
    assert "new episodes start" in cli("train", "--resume", "run", "--env", "toys:Unseeded-v0", "--steps", 30)[1]
    assert last("run").training["learner"]["replay"]["fates"][18:23].tolist() == [2, 2, 0, 2, 2]


LONG = [
    "--env",
    "CartPole-v1",
    "--preset",
    "mlp",
    *flags(**SMALL, steps=8_000, log_every=100, eval_every=3000),
]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    run = tmp_path_factory.mktemp("whole")
    assert start(*LONG, "--out", run).wait() == 0
    return run


def reached(run, step):
    return lambda: any(row["step"] >= step for row in metrics(run))


def assert_ends_like(whole, run):
    qcade.train(resume=run)
    assert same_weights(whole, run)
    assert [row["step"] for row in metrics(run)] == [row["step"] for row in metrics(whole)] == logged_steps(run)
    assert [row.get("train/loss") for row in metrics(run)] == [row.get("train/loss") for row in metrics(whole)]
    assert len({json.loads((folder / "summary.json").read_text())["score"] for folder in (whole, run)}) == 1


@posix_only
def test_a_signal_saves_and_prints_the_resume_command(uninterrupted, tmp_path):
    process = start(*LONG, "--out", tmp_path)
    wait_for(reached(tmp_path, 500), process)
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode == 130
    assert f"--resume {tmp_path}" in output and "Traceback" not in output
    assert 500 <= last(tmp_path).metadata["step"] < 8_000
    assert_ends_like(uninterrupted, tmp_path)


@pytest.mark.parametrize(("step", "has_checkpoint"), [(300, False), (3500, True)])
def test_kill_9_leaves_one_curve(step, has_checkpoint, uninterrupted, tmp_path):
    process = start(*LONG, "--out", tmp_path)
    wait_for(reached(tmp_path, step), process)
    process.kill()
    process.communicate()
    assert (last(tmp_path) is not None) == has_checkpoint
    with (tmp_path / "metrics.jsonl").open("a") as torn:
        torn.write('{"step": 99')
    assert_ends_like(uninterrupted, tmp_path)


@posix_only
def test_a_live_run_can_be_read_but_not_written_and_a_second_ctrl_c_harms_nothing(tmp_path, cli):
    process = start(*LONG, "--out", tmp_path / "run", "--checkpoint-minutes", 0, "--steps", 1e9)
    try:
        wait_for(reached(tmp_path / "run", 300), process)
        assert "Another process is training" in cli("train", "--resume", "run")[2]
        for _ in range(10):
            assert cli("eval", "run", "--checkpoint", "last", "--episodes", 1)[::2] == (0, "")
        process.send_signal(signal.SIGINT)
        time.sleep(0.002)  # else the system merges the two
        process.send_signal(signal.SIGINT)
        assert process.wait(60) in (130, -signal.SIGINT)
    finally:
        process.kill()
        process.communicate()
    assert qcade.train(resume="run", steps=last("run").metadata["step"] + 100).summary["finished"]


def test_a_full_disk_leaves_the_last_checkpoint_usable(uninterrupted, tmp_path, cli):
    """A limit on file sizes makes writes fail half way, as a full disk does."""
    resource = pytest.importorskip("resource")
    assert cli("train", *LONG, "--out", tmp_path, "--steps", 3000)[0] == 0
    step = last(tmp_path).metadata["step"]
    limit = (100_000, 100_000)
    process = start(
        "--resume",
        tmp_path,
        "--steps",
        8_000,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    output = process.communicate()[0]
    assert process.returncode == 1 and "free some disk space" in output and "Traceback" not in output
    assert last(tmp_path).metadata["step"] == step
    assert_ends_like(uninterrupted, tmp_path)


def test_a_job_script_can_repeat_its_resume_command(cli):
    limits = flags(steps=1001, stop_at_score=1e9)
    cli("train", "--env", "CartPole-v1", "--out", "run", *flags(**SMALL), *limits)
    step = last("run").metadata["step"]
    assert step > 1001  # environments step together
    for limit in limits:
        assert f"finished at step {step:,}" in cli("train", "--resume", "run", limit)[1]
    assert "--minutes is the total" in cli("train", "--resume", "run", "--minutes", 1e-4)[2]


def test_a_closed_pipe_does_not_cost_the_run(uninterrupted, tmp_path):
    process = start(*LONG, "--out", tmp_path)
    process.stdout.close()
    process.wait()
    assert same_weights(uninterrupted, tmp_path)


def test_the_time_left_follows_the_machine_that_resumes(tmp_path, monkeypatch):
    clock, speeds = types.SimpleNamespace(now=time.monotonic(), step=1.0), []

    class Timed(Lever):
        def step(self, action):
            clock.now += clock.step
            return super().step(action)

    monkeypatch.setattr("qcade_core.session.time", types.SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Display, "progress", lambda _, share, steps, score, speed, left, _sooner: speeds.append(speed))
    qcade.train(Timed, out=tmp_path / "run", steps=500, log_every=100, eval_episodes=0)
    assert speeds[-1] == pytest.approx(1)
    clock.step = 4.0
    qcade.train(Timed, resume=tmp_path / "run", steps=600)
    assert speeds[-1] == pytest.approx(0.25)

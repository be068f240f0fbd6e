"""Whatever ends a run, what it learned is saved."""

import errno
import io
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
from lever import Lever, raising, summary, train
from toys import last

import qcade
from qcade_core import interrupts
from qcade_core.storage.checkpoints import CheckpointStore

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, and renames of open files")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("error", [ValueError("mine"), OSError(errno.EIO, "mine"), BrokenPipeError(), SystemExit(3)])
def test_an_error_in_step_is_saved_first_and_raised_as_it_is(error, capsys):
    with pytest.raises(type(error)) as raised:
        train(at=251, mishap=raising(error))
    said = capsys.readouterr().out + "".join(getattr(error, "__notes__", []))
    assert raised.value is error and "Saved at step 250" in said and "resume='run'" in said
    assert last("run").metadata["step"] == 250 and qcade.load("run").act(0) == 1
    assert train().score == 5


@pytest.mark.parametrize("algo", ["dqn", "model-based"])
def test_every_learner_goes_on_after_an_error_in_step(algo):
    network = {"num_envs": 1, "warmup_steps": 200} if algo == "dqn" else {}
    with pytest.raises(ValueError):
        train(at=1251, mishap=raising(ValueError()), algo=algo, steps=1400, **network)
    assert last("run").metadata["step"] == 1250 and train().summary["steps"] == 1400


def test_an_error_in_the_closing_evaluation_keeps_the_whole_run(monkeypatch):
    def break_the_environment(event):
        if event.step == 200:
            monkeypatch.setattr("qcade_core.session.evaluate", raising(ValueError()))

    with pytest.raises(ValueError):
        train(steps=300, callback=break_the_environment)
    assert last("run").metadata["step"] == 300
    monkeypatch.setattr("qcade_core.session.evaluate", sys.modules["qcade_core.evaluation"].evaluate)
    assert train().score == 5


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"])
def test_each_signal_saves_and_leaves_the_callers_handler(name):
    if not (number := getattr(signal, name, None)):
        pytest.skip("another system's signal")
    before = signal.signal(number, handler := raising(AssertionError()))
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            train(at=250, mishap=lambda: signal.raise_signal(number))
    finally:
        assert signal.signal(number, before) is handler
    assert raised.value.exit_status == 128 + number and last("run").metadata["step"] >= 250
    assert os.name != "posix" or signal.getitimer(signal.ITIMER_REAL) == (0, 0)


@posix_only
def test_a_schedulers_warning_saves():
    with pytest.raises(KeyboardInterrupt):
        train(at=250, mishap=lambda: signal.raise_signal(signal.SIGUSR1))
    assert last("run").metadata["step"] >= 250 and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


@posix_only
def test_nohup_is_respected():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert train(at=250, mishap=lambda: signal.raise_signal(signal.SIGHUP)).summary["finished"]
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_terminal_that_is_gone_does_not_cost_the_run(monkeypatch):
    class Gone(io.StringIO):
        write = raising(OSError(errno.EIO, "Input/output error"))

    monkeypatch.setattr(sys, "stdout", Gone())
    assert train().score == 5


def test_ctrl_c_that_also_ends_the_environments_process(capsys):
    def die():
        ctrl_c()
        raise BrokenPipeError

    with pytest.raises(KeyboardInterrupt):
        train(at=250, mishap=die)
    assert "Saved at step 2" in capsys.readouterr().out


@pytest.mark.parametrize("presses", [pytest.param(1, marks=posix_only), 2])
def test_a_step_that_blocks_in_python_is_interrupted_and_only_the_run_ends(presses, monkeypatch):
    monkeypatch.setattr(interrupts, "GRACE_SECONDS", 0.2 if presses == 1 else 600)

    def block():
        for _ in range(presses):
            ctrl_c()
        for _ in range(6000):
            time.sleep(0.01)
        pytest.fail("it was not interrupted")

    with pytest.raises(KeyboardInterrupt):
        train(at=250, mishap=block)
    assert last("run").metadata["step"] >= 200 and train().score == 5


def test_a_second_ctrl_c_in_a_save_names_the_last_checkpoint(monkeypatch, capsys):
    monkeypatch.setattr(interrupts, "DOUBLE_TAP_SECONDS", -1)

    def press_now_and_in_the_save():
        monkeypatch.setattr(CheckpointStore, "save", lambda *_: ctrl_c())
        ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        train(at=450, mishap=press_now_and_in_the_save)
    assert "is not saved. The last checkpoint is" in capsys.readouterr().out and last("run").metadata["step"] == 400


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_environments_own_process_can_still_be_terminated():
    def fork_and_terminate():
        context = multiprocessing.get_context("fork")
        ready = context.Event()
        child = context.Process(target=lambda: (ready.set(), time.sleep(30)))
        child.start()
        ready.wait()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM

    assert train(at=250, mishap=fork_and_terminate).summary["finished"]


def test_a_run_can_train_in_a_thread():
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()
    assert summary()["score"] == 5


@posix_only
def test_a_renamed_folder_is_an_error_and_its_successor_is_left_alone():
    def replace_the_folder():
        Path("run").rename("renamed")
        Path("run").mkdir()

    with pytest.raises(qcade.RunError, match="moved or deleted"):
        train(at=550, mishap=replace_the_folder)
    assert not list(Path("run").iterdir()) and train(resume="renamed").score == 5


def test_a_change_of_working_folder_does_not_scatter_the_run(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    train(at=550, mishap=lambda: os.chdir("elsewhere"))
    assert summary(tmp_path / "run")["score"] == 5 and not list((tmp_path / "elsewhere").iterdir())


def test_a_score_is_kept_until_there_is_a_new_one(monkeypatch):
    train()
    for _ in range(2):
        with pytest.raises(ValueError):
            train(at=150, mishap=raising(ValueError()), steps=2000)
    kept = summary()
    assert (kept["score"], kept["scored_at"], kept["finished"]) == (5, 1000, False) and kept["steps"] > 1000
    assert train(eval_episodes=0).score is None and summary()["earlier"]["score"] == 5
    monkeypatch.setattr(Lever, "pay", 2.0)
    assert train(steps=2100, eval_episodes=1).score == 10 and "earlier" not in summary()


def test_output_in_cp1252(monkeypatch):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    train()
    assert b"Score 5" in out.buffer.getvalue()


def test_a_csv_run_on_a_full_disk_says_so(cli, monkeypatch):
    Path("m.csv").write_text("state,action,next_state,probability,reward\na,go,a,1,1\n")
    monkeypatch.setattr(Path, "write_bytes", raising(OSError(errno.ENOSPC, "No space left on device")))
    status, _, err = cli("train", "--env", "m.csv", "--out", "run")
    assert status == 1 and "No space left on device" in err and "Traceback" not in err


def test_a_secret_reaches_no_banner_curve_or_summary(capsys):
    qcade.train(lambda token: Lever(), env_kwargs={"token": "abc123"}, steps=10, out="run")
    assert "abc123" not in capsys.readouterr().out
    assert not any(b"abc123" in file.read_bytes() for file in (*Path("run").glob("events.*"), Path("run/summary.json")))


def test_printed_commands_quote_for_every_shell(cli):
    out = cli("train", "--env", "mario", "--steps", 10, "--out", "my run")[1]
    assert '--logdir "my run"' in out and '--resume "my run"' in out and "'" not in out.partition("Next:")[2]

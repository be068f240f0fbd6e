"""What every command shares: the version, hints for unknown flags, and how failures end."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import qcade
from qcade.cli import list as list_command

ROOT = Path(qcade.__file__).parents[1]


def fail_with(error, monkeypatch):
    def users_step(_):
        error.add_note("To go on: qcade train --resume run")
        raise error

    monkeypatch.setattr(list_command, "run", users_step)


def test_the_version(cli):
    assert cli("--version") == (0, f"qcade {qcade.__version__}\n", "")
    from_clone = subprocess.check_output([sys.executable, ROOT / "train.py", "--version"], text=True)
    assert from_clone == f"qcade {qcade.__version__}\n"


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), BrokenPipeError("mine")])
def test_a_users_exception_is_shown_with_its_traceback_and_notes(cli, monkeypatch, error):
    fail_with(error, monkeypatch)
    status, _, errors = cli("list", "games")
    assert status == 1 and errors.startswith("Traceback") and "in users_step" in errors
    assert errors.endswith(f"{type(error).__name__}: mine\nTo go on: qcade train --resume run\n")


def test_a_short_error_keeps_its_notes(cli, monkeypatch):
    fail_with(qcade.RunError("It diverged."), monkeypatch)
    assert cli("list", "games") == (1, "", "error: It diverged.\nTo go on: qcade train --resume run\n")


@pytest.mark.skipif(os.name != "posix", reason="Windows reports a closed pipe otherwise")
def test_output_that_nobody_reads_ends_in_silence():
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run([sys.executable, "-m", "qcade", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("train --env mario --gama=0.5", "Did you mean --gamma"),
        ("sweep --envs mario --out out --dryrun", "Did you mean --dry-run"),
        ("train --env Pong --buffer_size 9", "Use --replay-size"),
        ("sweep --envs Pong --out out --learning-starts=9", "Use --warmup-steps"),
        ("list games --zzzzzz", "See: qcade list --help"),
    ],
)
def test_an_unknown_flag_gets_a_hint(cli, arguments, hint):
    status, _, errors = cli(*arguments.split())
    assert status == 2 and hint in errors

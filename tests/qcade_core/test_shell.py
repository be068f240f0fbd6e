"""Printed commands give the program exactly the words meant, in each shell."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from qcade_core import shell
from qcade_core.shell import command_line

AWKWARD = [
    "my runs/a",
    "it's",
    "$HOME",
    "`id`",
    "a&b;c|d",
    "%PATH%",
    "=ls",
    "~",
    "*",
    ".[video]",
    "a,b",
    "!!",
    "#",
    "é",
]
AWKWARD += ['say "a b"', "runs\\a", "\\\\host\\a b\\", "@a", "{a,b}", "“a”", "-a.b", "(a)"]


@pytest.mark.parametrize("name", ["bash", "cmd", "powershell"])
def test_ordinary_commands_are_the_same_in_every_shell(name, monkeypatch):
    monkeypatch.setattr(shell, "users_shell", lambda: name)
    words = ["qcade", "--resume", "runs/Pong-1", "-e", "my runs/it's", "runs\\Pong-1", ".[video]", "--env=a:B-v0"]
    assert (
        command_line(words) == r"""qcade --resume runs/Pong-1 -e "my runs/it's" "runs\Pong-1" ".[video]" --env=a:B-v0"""
    )


@pytest.mark.parametrize("name", ["bash", "zsh"])
def test_a_real_shell_passes_text_on_as_text(name, tmp_path):
    if psutil.WINDOWS or not shutil.which(name):
        pytest.skip(f"needs {name} on POSIX")
    line = command_line([sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *AWKWARD])
    assert json.loads(subprocess.check_output([name, "-c", line], cwd=tmp_path)) == AWKWARD


@pytest.mark.parametrize(
    ("name", "words", "line"),
    [
        ("cmd", ["a", "%PATH% & b", "$x"], 'a ^"^%PATH^% ^& b^" $x'),
        ("cmd", ["C:\\My Python\\python", "a b\\"], r'"C:\My Python\python" ^"a b\\^"'),
        ("powershell", ["a", "$it's", 'say "b"'], r"""a '$it''s' 'say \"b\"'"""),
        ("powershell", ["C:\\My Python\\python", "a b\\"], r"""& "C:\My Python\python" 'a b\\'"""),
    ],
)
def test_windows_shells(name, words, line, monkeypatch):
    monkeypatch.setattr(shell, "users_shell", lambda: name)
    assert command_line(words) == line


@pytest.mark.parametrize(("variables", "name"), [({}, "powershell"), ({"PROMPT": ""}, "cmd"), ({"SHELL": ""}, "bash")])
def test_the_shell_on_windows(variables, name, monkeypatch):
    monkeypatch.setattr(shell, "os", SimpleNamespace(name="nt", environ=variables))
    assert shell.users_shell() == name

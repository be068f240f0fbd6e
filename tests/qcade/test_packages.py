"""What is installed, and how it lives beside a user's own modules."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import qcade
from qcade_core import errors

ROOT = Path(qcade.__file__).parents[1]
USES_BOTH = "import qcade, dqn.config, tabular; print(tabular.MDP.__name__)"


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    sources = [file for top in ROOT.glob("*/__init__.py") for file in top.parent.rglob("*.py")]
    assert set(listed) == {".".join(file.parent.relative_to(ROOT).parts) for file in sources} | {"qcade.configs"}


def test_a_script_named_dqn_beside_a_folder_named_tabular_works(tmp_path):
    (tmp_path / "dqn.py").write_text(USES_BOTH)
    (tmp_path / "tabular").mkdir()
    ended = python(tmp_path, "dqn.py")
    assert (ended.stdout, ended.stderr) == ("MDP\n", "")


@pytest.mark.parametrize("file", ["dqn.py", "tabular/__init__.py"])
def test_a_users_module_is_not_run_and_the_clash_is_named(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("print('mine')")
    ended = python(tmp_path, "-c", USES_BOTH)
    assert ended.stdout == "MDP\n" and f"{Path(file)} has the same name as qcade's package" in ended.stderr


def test_a_users_module_that_was_imported_first_is_named(tmp_path):
    (tmp_path / "tabular.py").touch()
    last_line = python(tmp_path, "-c", "import tabular, qcade").stderr.splitlines()[-1]
    assert last_line.startswith("ImportError") and "tabular.py has the same name" in last_line


def test_the_advice_for_an_extra_keeps_the_kind_of_install(tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "command_line", repr)
    pip = [sys.executable, "-m", "pip", "install"]
    assert repr([*pip, "-e", f"{ROOT}[video]"]) in str(errors.missing_extra("video", "MP4"))
    monkeypatch.setattr(errors, "__file__", str(tmp_path / "site-packages/qcade_core/errors.py"))
    assert repr([*pip, "qcade[video]"]) in str(errors.missing_extra("video", "MP4"))


UNTOUCHED = """
import os, signal, sys, threading, types

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return [*sys.meta_path], [*sys.path], dict(os.environ), handlers, threading.excepthook, sys.excepthook

before = state()
import qcade
assert state() == before

import ale_py, gymnasium, pandas, pygame, scipy.stats, tensorboard.summary.writer.event_file_writer, torch
before = state()  # what these libraries do on import is their own affair
import qcade.sweeps.jobs
assert all(isinstance(getattr(qcade, name), types.FunctionType | type) for name in qcade.__all__)
qcade.train("mario", steps=10, eval_episodes=0, compiled=False, quiet=True)
assert state() == before and "tensorboard.compat.notf" not in sys.modules
"""


def test_importing_and_training_patch_nothing_outside(tmp_path):
    assert python(tmp_path, "-c", UNTOUCHED).stderr == ""

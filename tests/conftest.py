import sys

import pytest

from qcade.cli import main


@pytest.fixture(autouse=True)
def gpu_only_where_asked_for(request, monkeypatch):
    """Presets, precision and devices default otherwise on a GPU, so only tests marked `needs_cuda` see one."""
    if any("CUDA" in mark.kwargs.get("reason", "") for mark in request.node.iter_markers("skipif")):
        return
    if torch := sys.modules.get("torch"):
        torch.cuda.is_available()  # CUDA reads the variable below once, and later tests may need the GPU
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process and in an empty folder. Returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run

"""Other machines' devices, injected."""

import subprocess
import sys

import pytest
import torch
from toys import ROOT, Counter, needs_cuda, trained

import qcade
from dqn.fast import devices
from qcade.sweeps.planning import plan_jobs


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.fixture
def card(monkeypatch):
    """Installs a card of this capability. Opening it raises `fault`, and is noted in the list that is returned."""

    def install(name, capability, fault="CUDA error: it must not be opened"):
        def ones(*_, **__):
            opened.append(name)
            raise RuntimeError(f"{fault}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

        opened = []
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_90a", "compute_120"])
        monkeypatch.setattr(torch, "ones", ones)
        return opened

    return install


def device_line():
    with trained(Counter, 1, device="auto") as learner:
        return learner.describe()["Device"]


def test_a_mac_trains_on_its_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (line := device_line()).startswith("cpu") and "--device mps" in line
    assert devices.choose_device("mps").type == "mps"


@pytest.mark.parametrize(
    ("capability", "kind"), [((7, 0), "cpu"), ((8, 9), "cuda"), ((9, 0), "cuda"), ((10, 0), "cpu"), ((13, 0), "cuda")]
)
def test_a_card_is_chosen_where_torch_has_kernels_for_it(capability, kind, card):
    card("card", capability)
    assert devices.device_type("auto") == kind


@pytest.mark.parametrize("asked", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("CUDA error: out of memory", "is full"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "is busy"),
        ("CUDA error: uncorrectable ECC error encountered", "does not work .*ECC"),
    ],
)
def test_a_card_that_cannot_be_had_is_an_error_that_says_why(fault, said, asked, card, tmp_path):
    card("H100", (9, 0), fault)
    with pytest.raises(qcade.UserError, match=f"The H100 {said}.*device=.cpu"):
        qcade.train("CartPole-v1", device=asked, steps=1, out=tmp_path)


def test_planning_a_sweep_leaves_the_card_to_its_runs(card, tmp_path):
    opened = card("H100", (9, 0))
    (job,) = plan_jobs(["Pong"], ["0"], [], {}, {}, None, tmp_path)
    assert job.config.preset == "gpu" and not opened


@needs_cuda
def test_planning_a_sweep_opens_no_context_on_a_real_card(tmp_path):
    arguments = ["sweep", "--envs", "Pong", "--dry-run", "--out", str(tmp_path)]
    code = f"import torch, qcade.cli; print(qcade.cli.main({arguments}), torch._C._cuda_hasPrimaryContext(0))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()[-2:] == ["0", "False"]


def test_a_card_without_kernels_is_passed_over_with_the_reason(card):
    card("GeForce GTX 780", (3, 5))
    assert devices.choose_device("auto").type == "cpu"
    assert "GTX 780" in devices.unused_gpu()
    with pytest.raises(qcade.UserError, match="GTX 780"):
        devices.choose_device("cuda")


def test_a_torch_without_cuda_beside_a_driver_gets_a_hint(monkeypatch):
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "built without CUDA" in device_line()


def test_the_caller_gets_its_generator_and_threads_back():
    before, threads = torch.get_rng_state(), torch.get_num_threads()
    with trained(Counter, 20, noisy=True, warmup_steps=5):
        assert not torch.equal(torch.get_rng_state(), before)
    assert torch.equal(torch.get_rng_state(), before) and torch.get_num_threads() == threads

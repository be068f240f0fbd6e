"""Other machines' devices, injected."""

import pytest
import torch
from toys import Counter, trained

import qcade
from dqn.fast import devices


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    devices._cuda_works.cache_clear()
    yield
    devices._cuda_works.cache_clear()


def device_line():
    with trained(Counter, 1, device="auto") as learner:
        return learner.describe()["Device"]


def test_a_mac_trains_on_its_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (line := device_line()).startswith("cpu") and "--device mps" in line
    assert devices.choose_device("mps").type == "mps"


def test_a_card_without_kernels_is_passed_over_with_the_reason(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "GeForce GTX 780")
    monkeypatch.setattr(torch, "ones", no_kernel)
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

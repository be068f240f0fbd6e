"""The first convolution's shortcuts are torch's convolution: in their values, and in every gradient."""

import contextlib
import copy
import dataclasses

import numpy as np
import pytest
import torch
from toys import QUICK_ATARI, advance_to, needs_cuda

from dqn.config import DQNConfig
from dqn.fast import devices, sparse_convolution
from dqn.fast.first_layer import RawPixels, starts_with_cells
from dqn.fast.path import FastPath, Workload
from dqn.fast.space_to_depth import CellConv2d
from dqn.fast.sparse_convolution import SparseConv2d
from dqn.learner import DQNLearner
from dqn.networks.network import q_network
from qcade.runs.configuration import plan_run

SMALL = {"preset": "laptop", "torso": "small", "colour": False, "trail": False}


@pytest.fixture(autouse=True)
def one_thread():
    with devices.tuned_torch(1):
        yield


def network_and_frames(changed, count=6, **settings):
    """Frames that differ from one random picture in this share of their pixels."""
    plan = plan_run("Pong", SMALL | settings, strict=False)  # one frame has no motion to switch off
    random, shape = np.random.default_rng(0), (count, *plan.task.spaces.observation.shape)
    picture, others = random.integers(256, size=shape[1:]), random.integers(256, size=shape)
    frames = torch.tensor(np.where(random.random(shape) < changed, others, picture), dtype=torch.uint8)
    torch.manual_seed(0)
    network = q_network(plan.config, plan.task.spaces)
    if plan.config.centre_inputs:
        network.inputs.calibrate(frames[:2])
    return network, frames


def sped_up(network, dtype):
    plan, quick = plan_run("Pong", SMALL), copy.deepcopy(network)
    fast = FastPath.choose(plan.config, plan.task, torch.device("cpu"), Workload(), False)
    dataclasses.replace(fast, dtype=dtype).speed_up(quick, plan.task.spaces.observation)
    assert quick.state_dict().keys() == network.state_dict().keys() and isinstance(quick.torso[0], SparseConv2d)
    return quick


SHAPES = pytest.mark.parametrize(
    "settings",
    [
        {},
        {"torso": "dqn2013", "frame_size": 84},
        {"width": 3, "frame_stack": 1, "frame_size": 20},
        {"frame_stack": 16},
        {"count": 1},
    ],
    ids=str,
)


@SHAPES
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_cells_differ_only_by_bfloat16s_rounding(device, settings):
    network, frames = (part.to(device) for part in network_and_frames(0.5, **settings))
    layer = network.torso[0]
    plain = layer(network.inputs(frames, torch.float32))
    upstream = torch.randn_like(plain)
    results = [
        (outputs, *torch.autograd.grad(outputs, [layer.weight, layer.bias], upstream))
        for outputs in (CellConv2d(layer)(RawPixels(frames, network.inputs)).float(), plain)
    ]
    for quick, exact in zip(*results, strict=True):
        assert (quick - exact).norm() <= 0.01 * exact.norm()


@SHAPES
@pytest.mark.parametrize("changed", [0, 0.02, 1])
def test_values_and_gradients_are_torchs(changed, settings, monkeypatch):
    monkeypatch.setattr(sparse_convolution, "BREAK_EVEN", 1)
    network, frames = network_and_frames(changed, **settings)
    layer = network.torso[0]
    plain = layer(network.inputs(frames, torch.float32))
    quick = SparseConv2d(layer)(RawPixels(frames, network.inputs))
    torch.testing.assert_close(quick, plain, atol=1e-4, rtol=1e-4)
    upstream = torch.randn(plain.shape)
    gradients = [torch.autograd.grad(outputs, [layer.weight, layer.bias], upstream) for outputs in (quick, plain)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("changed", "taken"), [(0.02, True), (0.9, False)])
def test_a_busy_batch_is_left_to_torch_and_q_is_the_same(changed, taken, dtype):
    network, frames = network_and_frames(changed)
    assert (sparse_convolution._reference_frame(frames.numpy()) is not None) == taken
    quick = sped_up(network, dtype)(frames).q
    torch.testing.assert_close(quick, network(frames).q, atol=0.02 if dtype == torch.bfloat16 else 1e-5, rtol=0)


def test_a_cpu_acts_on_one_observation_in_float32():
    network, frames = network_and_frames(0.02)
    assert torch.equal(sped_up(network, torch.bfloat16)(frames[:1]).q, network(frames[:1]).q)


@pytest.mark.parametrize(
    ("settings", "device", "used"),
    [
        ({}, "cpu", SparseConv2d),
        ({"torso": "nature"}, "cpu", SparseConv2d),
        ({"precision": "bfloat16"}, "cuda", CellConv2d),
        ({"precision": "float32"}, "cuda", None),
        ({}, "mps", None),
        ({"sparse_pixels": False}, "cpu", None),
        ({"torso": "impala"}, "cpu", None),
        ({"torso": "fine"}, "cpu", None),
        ({"motion": True}, "cpu", None),
        ({"frame_size": 50}, "cpu", None),
    ],
)
def test_it_is_used_only_where_it_fits(settings, device, used, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "any")
    plan = plan_run("Pong", SMALL | settings)
    assert FastPath.choose(plan.config, plan.task, torch.device(device), Workload(), False).first_layer is used


def test_a_square_stack_is_left_to_torch():
    assert not starts_with_cells(DQNConfig(torso="small"), (16, 16, 16))


def test_training_ends_with_the_same_q_values():
    values = []
    for on in (True, False):
        plan = plan_run(
            "Pong",
            QUICK_ATARI | SMALL | {"sparse_pixels": on, "update_every": 16, "precision": "float32", "device": "cpu"},
        )
        with contextlib.closing(DQNLearner(plan.config, plan.task)) as learner:
            advance_to(learner, 120)
            assert learner.updates == 5
            values.append(learner.action_values())
    np.testing.assert_allclose(*values, atol=1e-3)

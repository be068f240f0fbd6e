"""The sparse kernels are torch's pooled torso: in their values, and in every gradient."""

import contextlib
import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import QUICK_ATARI, advance_to

from dqn.config import DQNConfig
from dqn.fast.path import use_sparse_torso
from dqn.fast.threads import KernelThreads
from dqn.learner import DQNLearner
from dqn.networks.layers import PooledConv2d
from dqn.networks.network import q_network
from dqn.policy import NetworkPolicy
from qcade.runs.configuration import plan_run
from qcade_core.action_space import ActionSpace
from qcade_core.gym_spaces import read_spaces
from qcade_core.observation_space import ObservationSpace
from qcade_core.spaces import Spaces


def network_and_frames(shape, changed, dtype="uint8", count=5, stack=1, **settings):
    """Frames that differ from one random picture in this share of their pixels."""
    random = np.random.default_rng(0)
    spaces = read_spaces(gym.spaces.Box(0, 255, shape, dtype), gym.spaces.Discrete(3)).stacked(stack)
    picture, others = random.integers(256, size=shape), random.integers(256, size=(count, *spaces.observation.shape))
    frames = torch.from_numpy(np.where(random.random(others.shape) < changed, others, picture).astype(dtype))
    torch.manual_seed(0)
    network = q_network(DQNConfig(torso="pooled", **settings), spaces)
    network.inputs.calibrate(frames)
    for name, tensor in network.torso.named_parameters():
        if name.endswith("threshold"):
            tensor.data.normal_(0, 0.05)
    quick = copy.deepcopy(network)
    use_sparse_torso(quick, spaces.observation, KernelThreads(3))
    assert quick.state_dict().keys() == network.state_dict().keys()
    return network, quick.eval(), frames


@pytest.mark.parametrize("changed", [0, 0.03, 1])
@pytest.mark.parametrize(
    ("shape", "settings", "torso_input"),
    [
        ((48, 48), {"stack": 4, "motion": True}, (4, 48, 48)),
        ((48, 48), {"stack": 4, "motion": True, "count": 50}, (4, 48, 48)),  # shared among threads
        ((48, 48, 3), {"stack": 4, "trail": True, "inhibition": 1.5, "count": 50}, (4, 48, 48)),
        ((3, 32, 35), {"stack": 3, "trail": True, "inhibition": 1, "width": 2}, (4, 32, 35)),
        ((32, 32), {"stack": 4, "trail": True}, (2, 32, 32)),
        ((34, 34), {"stack": 4, "motion": True, "width": 2, "count": 1}, (4, 34, 34)),
        ((3, 32, 32), {"stack": 2, "motion": True}, (6, 32, 32)),
        ((32, 32, 3), {"stack": 2, "motion": True}, (6, 32, 32)),
        ((37, 75, 3), {"pool": 1}, (3, 37, 75)),
        ((3, 37, 75), {}, (3, 37, 75)),
        ((33, 40), {}, (1, 33, 40)),
        ((10, 13, 5), {"dtype": "float32"}, (5, 10, 13)),
        ((5, 5), {}, (1, 5, 5)),
    ],
    ids=str,
)
def test_values_and_gradients_are_torchs(shape, settings, torso_input, changed):
    network, sparse, frames = network_and_frames(shape, changed, **settings)
    assert network.inputs.shape == torso_input
    assert network.inputs.motion == ("motion" in settings)
    plain, quick = network(frames).features, sparse(frames).features
    torch.testing.assert_close(quick, plain, atol=1e-5, rtol=1e-4)
    if settings.get("count") != 1:  # one observation is its own background
        assert plain.any() == (changed > 0)
    upstream = torch.randn(plain.shape)
    gradients = [
        torch.autograd.grad(out, list(each.torso.parameters()), upstream)
        for out, each in ((quick, sparse), (plain, network))
    ]
    for ours, torchs in zip(*gradients, strict=True):
        assert (ours - torchs).norm() <= 1e-3 * torchs.norm()


def test_results_do_not_depend_on_the_number_of_threads():
    _, sparse, frames = network_and_frames((32, 32, 3), 0.1, count=70, stack=4, trail=True)
    results = []
    for threads in (KernelThreads(1), KernelThreads(2, spare=1)):
        sparse.torso.threads = threads
        with threads.borrowing():
            q = sparse(frames).q
            results.append([q, *torch.autograd.grad(q.square().sum(), list(sparse.parameters()))])
    assert all(map(torch.equal, *results))


def test_a_moving_dot_leaves_a_fading_trail():
    _, sparse, _ = network_and_frames((32, 32, 3), 0, stack=4, trail=True)
    sparse.inputs.background.zero_()
    sparse.inputs.scale.fill_(1 / 32)
    frames = torch.zeros(1, 4, 32, 32, 3, dtype=torch.uint8)
    for time in range(4):
        frames[0, time, 5, time] = torch.tensor([224, 224, 224] if time < 3 else [128, 0, 32])
    inputs = sparse.inputs(frames)[0]
    torch.testing.assert_close(inputs[0, 5, :4], torch.tensor([-1, -(2**0.5), -2, (160 / 3 / 32) ** 0.5]))
    assert inputs[1:, 5, 3].tolist() == [1, 0, 0.5]
    assert inputs.count_nonzero() == 6
    floats = frames.float().requires_grad_()  # as for a saliency map
    assert torch.autograd.grad(sparse(floats).q.sum(), floats)[0].isfinite().all()


def test_inhibition_thins_a_busy_image_and_spares_a_quiet_one():
    torch.manual_seed(0)
    layer, images = PooledConv2d(4, 32, 2, 2), torch.randn(2, 4, 48, 48)
    images[1, :, 4:], images[1, :, :, 4:] = 0, 0
    before = layer(images).count_nonzero((1, 2, 3))
    layer.inhibition = 1.5
    busy, quiet = layer(images).count_nonzero((1, 2, 3)) / before
    assert busy < 0.35 and quiet > 0.9


def test_nan_reaches_the_features():
    _, sparse, frames = network_and_frames((32, 32, 1), 0.1, dtype="float32")
    frames[0] = torch.nan
    assert sparse(frames).features.isnan().any(1).tolist() == [True, False, False, False, False]


def test_a_policy_takes_the_kernels_unless_a_hook_is_watching(monkeypatch):
    _, network, frames = network_and_frames((48, 48), 0.03, stack=4, motion=True)
    policy, seen = (
        NetworkPolicy(Spaces(ObservationSpace("image", (4, 48, 48), "uint8"), ActionSpace(3)), network, None),
        [],
    )
    with network.torso[1].register_forward_hook(lambda *call: seen.append(call)):
        plain = policy.q_batch(frames.numpy())
    assert len(seen) == 1
    monkeypatch.setattr(PooledConv2d, "forward", None)
    np.testing.assert_allclose(policy.q_batch(frames.numpy()), plain, atol=1e-5)


def test_an_input_gets_its_gradient_and_another_size_is_left_to_torch():
    network, sparse, frames = network_and_frames((32, 32, 1), 0.1, dtype="float32")
    frames.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(each(frames).q.sum(), frames) for each in (network, sparse)))
    crop = torch.rand(2, 1, 20, 20)
    assert torch.equal(network.torso(crop), sparse.torso(crop))


def test_training_ends_with_the_same_q_values():
    values = []
    for on in (True, False):
        plan = plan_run(
            "Pong", QUICK_ATARI | {"sparse_pixels": on, "update_every": 16, "precision": "float32", "device": "cpu"}
        )
        with contextlib.closing(DQNLearner(plan.config, plan.task)) as learner:
            advance_to(learner, 120)
            assert learner.updates == 5
            values.append(learner.action_values())
    np.testing.assert_allclose(*values, atol=1e-2)

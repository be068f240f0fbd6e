import copy

import numpy as np
import pytest
import torch
from toys import Counter, Side, advance_to, trained

from dqn.exploration import EpsilonGreedy
from dqn.networks.layers import SpectralConv2d

HEADS = ["scalar", "c51", "qr", "iqn"]


def equal(one, other):
    return all(torch.equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("returns", ["scalar", "c51"])
def test_time_limit_is_not_an_ending(returns):
    """For C51, 10 is also far outside the support that it starts from."""
    settings = {"gamma": 0.9, "warmup_steps": 50, "update_every": 1, "target_every": 10, "lr": 0.01}
    support = {"v_min": -1, "v_max": 1} if returns == "c51" else {}
    with trained(lambda: Counter(blind=True), 800, limit=5, returns=returns, **settings, **support) as learner:
        assert learner.policy().q_values([0]) == pytest.approx([10, 10], abs=0.3)


def test_a_pinned_support_does_not_cut_in_silence(capsys):
    with trained(Counter, 60, warmup_steps=50, returns="c51", v_min=-1, v_max=1, grow_support=False) as learner:
        assert learner.trainer.online_network.head.support[-1] == 1
    assert "cut off by C51's support [-1, 1]" in capsys.readouterr().out


def test_steps_are_summed_over_environments():
    settings = {
        "num_envs": 3,
        "warmup_steps": 0,
        "epsilon_end": 0.1,
        "epsilon_steps": 1000,
        "update_every": 4,
    }
    with trained(Counter, 600, **settings) as learner:
        assert learner.epsilon == pytest.approx(0.46)
        advance_to(learner, 1200)
        assert (learner.steps, learner.updates) == (1200, 300)


def test_target_is_frozen_between_syncs():
    settings = {
        "torso": "impala",
        "spectral_norm": True,
        "warmup_steps": 10,
        "update_every": 1,
        "target_every": 3,
    }
    with trained(Side, 10, **settings) as learner:
        online, target = learner.trainer.online_network.state_dict(), learner.trainer.target_network.state_dict()
        before = copy.deepcopy(target)
        advance_to(learner, 12)
        assert equal(target, before) and not equal(online, before)
        advance_to(learner, 13)
        assert equal(target, online)
        assert any("direction" in name and not torch.equal(target[name], before[name]) for name in target)


def test_soft_target_moves_by_its_share():
    with trained(Counter, 10, warmup_steps=10, update_every=1, target_tau=0.25) as learner:
        before = learner.trainer.target_network.head.hidden.weight.clone()
        advance_to(learner, 11)
        expected = 0.75 * before + 0.25 * learner.trainer.online_network.head.hidden.weight
        assert torch.allclose(learner.trainer.target_network.head.hidden.weight, expected, atol=1e-7)


@pytest.mark.parametrize("returns", HEADS)
def test_importance_weights_scale_every_loss(returns):
    with trained(Counter, 20, returns=returns, lr=1e-12) as learner:
        _, batch = learner.update.sample()

        def gradient(weights):
            torch.manual_seed(0)
            learner.trainer.gradient_step(learner.update.objective, batch._replace(weights=weights))
            return learner.trainer.online_network.head.actions.weight.grad.clone()

        first = (torch.arange(16) == 0).float()
        whole = gradient(torch.ones(16))
        assert whole.abs().max() > 1e-3
        assert torch.allclose(2 * gradient(first / 2) + gradient(1 - first), whole, atol=1e-4)
        assert not torch.allclose(gradient(first), whole, atol=1e-4)


@pytest.mark.parametrize("returns", HEADS)
def test_noise_is_on_in_training_and_off_in_evaluation(returns):
    with trained(Counter, 5, returns=returns, noisy=True) as learner:
        assert not np.array_equal(learner.action_values(), learner.action_values())
        assert np.array_equal(learner.policy().q_values([1]), learner.policy().q_values([1]))


@pytest.mark.parametrize("returns", HEADS)
def test_optimism_falls_from_the_first_environment_to_the_last(returns):
    with trained(Counter, 6, returns=returns, num_envs=3, optimism=2) as learner, torch.no_grad():
        observations = learner.replay.newest_observations()
        torch.manual_seed(0)
        acted_on = learner.action_values()
        torch.manual_seed(0)
        points, shares = (part.numpy() for part in learner.trainer.online_network(observations).distribution())
    mean = np.average(points, 2, shares)
    spread = np.sqrt(np.average((points - mean[..., None]) ** 2, 2, shares))
    assert spread.all() == (returns != "scalar")
    assert acted_on == pytest.approx(mean + [[2], [1], [0]] * spread, abs=1e-5)


def test_spectral_norm_bounds_the_weights():
    torch.manual_seed(0)
    conv = SpectralConv2d(4, 6, 3, padding=0)
    with torch.no_grad():
        conv.weight *= 50
        conv.bias.zero_()
        matrix = conv(torch.eye(36).view(36, 4, 3, 3)).view(36, 6)
    assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(1, abs=0.03)


def test_ties_are_broken_at_random():
    choices = EpsilonGreedy(4000, 4, seed=0).choose(lambda: np.zeros((4000, 4)), None, 0)
    assert np.bincount(choices) == pytest.approx([1000] * 4, abs=100)


def test_no_values_are_computed_where_every_environment_explores():
    explorer, calls = EpsilonGreedy(1, 4, seed=0), []
    for _ in range(1000):
        explorer.choose(lambda: calls.append(1) or np.zeros((1, 4)), None, 0.8)
    assert len(calls) == pytest.approx(200, abs=40)


@pytest.mark.parametrize("longest_run", [1, 100])
def test_epsilon_is_the_share_of_exploring_steps(longest_run):
    explorer, q = EpsilonGreedy(200, 4, seed=0), np.tile([9.0, 5, 0, 0], (200, 1))
    masks = np.tile([False, True, True, False], (200, 1))
    choices = np.array([explorer.choose(lambda: q, masks, 0.4, longest_run) for _ in range(600)])[200:]
    assert set(choices.ravel()) == {1, 2}
    assert (choices == 2).mean() == pytest.approx(0.2, abs=0.015)

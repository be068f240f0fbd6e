"""Losses and targets on tiny arrays, worked by hand. The action that was not taken holds a decoy."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from dqn.config import HeadSettings, OptimizerSettings, TargetSettings
from dqn.losses import target_rule, td_loss
from dqn.networks.heads import HEADS, Distribution, Prediction, dueling
from dqn.optimizer import Optimizer
from dqn.replay.buffer import CONTINUED, NO_ACTION, TERMINATED, Batch
from dqn.schedules import learning_rate
from dqn.support import return_range

SECOND = tensor([1])


def predicted(outputs, fractions=None, **settings):
    """What a head with these settings makes of these outputs [B, A, K]."""
    settings = HeadSettings(**settings)
    head = HEADS[settings.returns](settings, 1, outputs.shape[1], False)
    return Prediction(head.mean(outputs), outputs, fractions, None, head)


def scalar(q):
    return predicted(q[..., None], loss="squared")


def loss_of(prediction, target):
    return prediction.head.loss(prediction, SECOND, target)


def evenly(*points):
    return Distribution(tensor([points], dtype=torch.float32), torch.full((1, len(points)), 1 / len(points)))


@pytest.mark.parametrize(("kappa", "loss", "gradient"), [(1, 2.5, 1), (2, 4, 2), (None, 4.5, 3)])
def test_regression_on_an_error_of_3(kappa, loss, gradient):
    q = tensor([[99.0, 5.0]], requires_grad=True)
    losses, errors = loss_of(predicted(q[..., None], kappa=kappa) if kappa else scalar(q), evenly(1, 3))
    losses.sum().backward()
    assert (losses.item(), errors.item(), q.grad.tolist()) == (loss, 3, [[0, gradient]])


def test_categorical_cross_entropy():
    returns = predicted(tensor([[[9.0, 0.1, 0.1], [0.5, 0.25, 0.25]]]).log(), returns="c51", atoms=3, v_min=0, v_max=2)
    assert returns.q[0, 1].item() == pytest.approx(0.75)
    target = evenly(0.25, 7)  # 7 is past the support
    assert returns.head.project(target).tolist() == [[0.375, 0.125, 0.5]]
    assert loss_of(returns, target)[0].item() == pytest.approx(0.375 * math.log(2) + 0.625 * math.log(4))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.one_of(st.integers(-2, 2), st.floats(-2, 2)), min_size=1, max_size=5))
def test_projection_keeps_mass_and_mean_even_on_an_atom(points):
    support = torch.linspace(-2, 2, 5)
    masses = predicted(torch.zeros(1, 1, 5), returns="c51", atoms=5, v_min=-2, v_max=2).head.project(evenly(*points))
    assert masses.sum().item() == pytest.approx(1)
    assert (masses * support).sum().item() == pytest.approx(np.mean(points), abs=1e-5)


@pytest.mark.parametrize(
    ("kappa", "expected"),
    [  # errors 1 and 4 for the quantile at ¼; −1 and 2 for the one at ¾
        (0, (0.25 * 1 + 0.25 * 4 + 0.25 * 1 + 0.75 * 2) / 2),
        (1, (0.25 * 0.5 + 0.25 * 3.5 + 0.25 * 0.5 + 0.75 * 1.5) / 2),
        (2, (0.25 * 0.5 + 0.25 * 6 + 0.25 * 0.5 + 0.75 * 2) / 2 / 2),
    ],
)
def test_quantile_loss(kappa, expected):
    returns = predicted(tensor([[[99.0, 99], [0, 2]]]), tensor([[0.25, 0.75]]), returns="qr", kappa=kappa)
    assert loss_of(returns, evenly(1, 4))[0].item() == pytest.approx(expected)


def test_dueling_centres_each_sample_alone():
    advantages = tensor([[1.0, 3], [10, 30]])[..., None]
    assert dueling(torch.zeros(2, 1, 1), advantages)[..., 0].tolist() == [[-1, 1], [-10, 10]]


def target_mean(target_q, online_q=None, next_mask=None, **settings):
    """Reward 1 and discount ½ for the second action. Observations are their own target Q-values."""
    now, next_q = tensor(target_q[:1]), tensor(target_q[-1:])
    masks = () if next_mask is None else (tensor([[True, True]]), tensor([next_mask]))
    batch = Batch(now, SECOND, tensor([1.0]), tensor([0.5]), next_q, tensor([1.0]), *masks)
    rule = target_rule(TargetSettings(**settings))
    return rule(batch, lambda _: scalar(tensor([online_q])), scalar, now).mean().item()


def test_the_loss_moves_only_the_value_of_the_action_taken():
    """Observations are their own Q-values. The target is 1 + ½ × 10, and the prediction 2."""
    now, later = tensor([[7.0, 2.0]], requires_grad=True), tensor([[4.0, 10.0]], requires_grad=True)
    result = td_loss(Batch(now, SECOND, tensor([1.0]), tensor([0.5]), later, tensor([1.0])), scalar, scalar)
    result.losses.sum().backward()
    assert (result.losses.item(), result.priorities.item(), result.metrics["mean_q"].item()) == (8, 4, 2)
    assert (now.grad.tolist(), later.grad) == ([[0, -4]], None)


def test_greedy_and_double_targets():
    assert target_mean([[4.0, 10.0]], [1.0, 0.0]) == 6
    assert target_mean([[4.0, 10.0]], [1.0, 0.0], double=True) == 3


@pytest.mark.parametrize("settings", [{}, {"double": True}, {"munchausen": True, "munchausen_alpha": 0}])
def test_targets_ignore_actions_that_are_illegal(settings):
    assert target_mean([[4.0, 10.0]], [0.0, 1.0], next_mask=[True, False], **settings) == 3


@pytest.mark.parametrize(("floor", "log_policy"), [(-5, math.log(0.25)), (-1, -1)])
def test_munchausen_target(floor, log_policy):
    """The action taken had probability ¼. The next state's soft value is log(e² + e²)."""
    settings = {"munchausen": True, "munchausen_tau": 1, "munchausen_alpha": 0.5, "munchausen_floor": floor}
    expected = 1 + 0.5 * log_policy + 0.5 * (2 + math.log(2))
    assert target_mean([[math.log(3), 0.0], [2.0, 2.0]], **settings) == pytest.approx(expected)


def test_munchausen_quantiles_are_a_sample_of_the_mixture():
    """The next policy is (¼, ¾, 0), and each action's quantiles tell it apart. The third is illegal."""
    torch.manual_seed(0)
    count, means = 4_000, tensor([0, math.log(3), 50.0])
    values = (means[:, None] + tensor([[-1.0, 1], [-5, 5], [0, 0]])).expand(count, 3, 2)
    ones, masks = torch.ones(count), tensor([True, True, False]).expand(count, 3)
    batch = Batch(values, SECOND.expand(count), 0 * ones, ones, values, ones, masks, masks)
    rule = target_rule(TargetSettings(munchausen=True, munchausen_tau=1, munchausen_alpha=0))
    points, probabilities = rule(batch, None, lambda outputs: predicted(outputs, returns="qr"), values.mean(2))
    assert points.shape == (count, 2) and (probabilities == 0.5).all()
    offsets, counts = (points - math.log(4)).round(decimals=3).unique(return_counts=True)
    assert offsets.tolist() == [-5, -1, 1, 5]
    assert (counts / (2 * count)).tolist() == pytest.approx([3 / 8, 1 / 8, 1 / 8, 3 / 8], abs=0.015)


def descend(steps, **settings):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    optimizer = Optimizer(OptimizerSettings(lr=1, **settings), layer, torch.device("cpu"))
    for _ in range(steps):
        optimizer.zero_grad()
        (2 * layer.weight.sum()).backward()
        optimizer.step()
    return layer.weight.item()


def test_optimisers_take_the_textbook_first_step():
    assert descend(1, optimizer_eps=0.5) == pytest.approx(-2 / 2.5)
    assert descend(1, optimizer_eps=0.5, max_grad_norm=1) == pytest.approx(-1 / 1.5)
    assert descend(1, optimizer="rmsprop", optimizer_eps=0.01) == pytest.approx(-2 / math.sqrt(0.2 + 0.01))
    assert descend(1, optimizer="centred-rmsprop", optimizer_eps=0.01) == pytest.approx(-2 / math.sqrt(0.2))


def test_centred_rmsprop_survives_a_constant_gradient():
    assert math.isfinite(descend(600, optimizer="centred-rmsprop", optimizer_eps=1e-10))


def test_learning_rate_schedules():
    def rates(schedule, tail=0):
        config = OptimizerSettings(lr=1, lr_schedule=schedule, lr_steps=300, lr_final_share=0.2, lr_tail_from=tail)
        return [learning_rate(config)(step) for step in (0, 100, 300, 900)]

    assert rates("constant") == [1, 1, 1, 1]
    assert rates("linear") == pytest.approx([1, 0.2 + 0.8 * 2 / 3, 0.2, 0.2])
    assert rates("cosine") == pytest.approx([1, 0.8, 0.2, 0.2])
    assert rates("constant", tail=450) == [1, 1, 1, 1]
    assert rates("cosine", tail=450) == pytest.approx([1, 0.8, 0.2, 0.1])
    assert rates("cosine", tail=50) == pytest.approx([1, 0.8, 0.2, 0.2 / 3])  # it waits for the first fall to end


def test_return_range_sees_past_time_limits_but_not_past_endings():
    cut = np.tile([CONTINUED] * 5 + [NO_ACTION], 20)[:, None]
    assert return_range(np.ones(cut.shape), cut, 0.9) == pytest.approx((10, 10))
    ended = np.tile([TERMINATED, NO_ACTION], 20)[:, None]
    assert return_range(np.ones(ended.shape), ended, 0.9) == pytest.approx((1, 1))

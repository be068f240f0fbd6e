"""C51's support moves, and the values stay."""

import contextlib

import pytest
import torch
from toys import TINY, Counter, advance_to, trained

from dqn.config import DQNConfig, HeadSettings
from dqn.learner import DQNLearner
from dqn.networks.heads import CategoricalHead
from qcade.runs.environments import make_task
from qcade_core.config import RunConfig


@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 10), (0, 13), (-30, 10), (-5, 25), (1, 9)])
def test_moving_the_support_keeps_each_actions_mean(low, high, dueling):
    settings = HeadSettings(returns="c51", v_min=0, v_max=10, hidden=4, dueling=dueling)
    head = CategoricalHead(settings, features=4, actions=2, layer_norm=False).requires_grad_(False)
    head.actions.bias.copy_(-(head.support - torch.tensor([[3], [7]])).square().flatten())
    if head.value is not None:
        head.value.bias.copy_(head.actions.bias.view(2, -1).mean(0))
    features = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))
    before = head(features).q
    head.move_support(low, high)
    assert head.support[[0, -1]].tolist() == [low, high]
    torch.testing.assert_close(head(features).q, before, atol=0.2, rtol=0)


@pytest.fixture(scope="module")
def policy():
    """Ten steps that each pay 1, all looking alike."""
    settings = {"gamma": 0.9, "warmup_steps": 50, "update_every": 1, "target_every": 10, "lr": 0.01}
    with trained(lambda: Counter(length=10, blind=True), 250, returns="c51", **settings) as learner:
        return learner.policy()


@pytest.mark.parametrize(
    ("length", "settings", "least_top"),
    [(3, {}, 6), (40, {}, 9.8), (10, {"v_min": -5, "v_max": 15, "grow_support": False}, 15)],
    ids=["smaller returns", "larger returns", "another support asked for"],
)
def test_a_run_that_starts_from_a_policy_keeps_its_values(length, settings, least_top, policy):
    values = TINY | {"returns": "c51", "gamma": 0.9, "warmup_steps": 50, "lr": 1e-9, "init_from": "earlier"}
    task = make_task(lambda: Counter(length=length, blind=True), RunConfig())
    with contextlib.closing(DQNLearner(DQNConfig.from_dict(values | settings), task)) as learner:
        learner.start_from(policy.arrays())
        advance_to(learner, 60)
    assert learner.updates and learner.policy().network.head.support[-1] >= least_top
    assert learner.policy().q_values([0]) == pytest.approx(policy.q_values([0]), abs=0.4)  # about an atom

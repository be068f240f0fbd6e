"""The environment's unit of reward makes no difference."""

import gymnasium as gym
import numpy as np
import pytest
from toys import Counter, advance_to, trained

SETTINGS = {"scale_rewards": True, "warmup_steps": 20, "update_every": 2, "target_every": 20, "prioritized": True}


class Growing(Counter):
    """Pays nothing until training has begun, and then more and more."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * (self.total > 40) * 1.1**self.total * (action - 0.3), *rest


@pytest.mark.parametrize("returns", ["scalar", "c51", "qr", "iqn"])
def test_a_factor_changes_no_weight_and_q_keeps_the_users_unit(returns):
    policies = {}
    for factor in (1, 1e-6, 1e6):
        settings = SETTINGS | {"returns": returns, "munchausen": returns == "qr", "quantiles": 4}
        with trained(lambda factor=factor: Growing(5, factor), 100, **settings) as learner:
            policies[factor] = learner.policy()
    for factor, policy in policies.items():
        assert policy.q_values([2]) == pytest.approx(factor * policies[1].q_values([2]), rel=1e-5)
        assert np.array_equal(policy.arrays()["hidden.weight"], policies[1].arrays()["hidden.weight"])


@pytest.mark.parametrize("returns", ["scalar", "c51", "qr", "iqn"])
def test_a_new_unit_leaves_the_values_as_they_were(returns):
    with trained(Counter, 60, returns=returns, dueling=True, noisy=True, **SETTINGS) as learner:
        before, unit = learner.policy().q_values([1]), learner.policy().reward_unit
        learner._in_own_unit(np.array([1e4]))
        assert learner.policy().reward_unit > 100 * unit
        assert learner.policy().q_values([1]) == pytest.approx(before, rel=1e-3)
        assert learner.update.sample()[1].rewards.max() * learner.policy().reward_unit == pytest.approx(1)


def test_q_reaches_its_true_value_in_the_users_unit():
    def make():
        return gym.wrappers.TimeLimit(Counter(reward=0.001, blind=True), 5)

    with trained(make, 20, gamma=0.5, lr=0.01, **SETTINGS) as learner:
        advance_to(learner, 400)
        assert learner.policy().q_values([0]) == pytest.approx([0.002, 0.002], rel=0.03)

"""What changes over a run follows the step count, and weight decay is AdamW's."""

import contextlib
import functools
import itertools

import numpy as np
import pytest
import torch
from cues import QUICK, Cue
from toys import TINY, advance_to

import qcade
from benchmarks.exact_q import small_task
from dqn.config import DQNConfig, OptimizerSettings
from dqn.learner import DQNLearner
from dqn.losses import munchausen_target, td_loss
from dqn.optimizer import Optimizer


def learner_with(**settings):
    config = DQNConfig.from_dict(TINY | {"num_envs": 1, "warmup_steps": 10, "update_every": 1} | settings)
    return contextlib.closing(DQNLearner(config, small_task({})[1]))


def test_the_discount_rises_to_gamma():
    with learner_with(early_gamma=0.5, gamma=0.9, early_gamma_steps=40, n_step=1, batch_size=64) as learner:
        for step, gamma in ((20, 0.7), (50, 0.9)):
            advance_to(learner, step)
            assert learner.update.sample()[1].discounts.max() == pytest.approx(gamma)


@pytest.mark.parametrize("step, alpha, tau", [(20, 0.4, 0.1), (50, 0.8, 0.3)])
def test_munchausen_rises_and_keeps_the_weight_of_the_entropy(step, alpha, tau):
    settings = {"munchausen": True, "munchausen_alpha": 0.8, "munchausen_tau": 0.3, "munchausen_steps": 40}
    with learner_with(**settings) as learner:
        advance_to(learner, step)
        agent, batch = learner.trainer, learner.update.sample()[1]
        networks = agent.online_network, agent.target_network
        rule = functools.partial(munchausen_target, alpha=alpha, tau=tau, floor=-1)
        wanted = td_loss(batch, *networks, rule).priorities
        torch.testing.assert_close(agent.gradient_step(learner.update.objective, batch), wanted)


def test_optimism_fades_until_acting_is_on_q_alone():
    with learner_with(returns="qr", optimism=3, optimism_steps=30) as learner:
        for step, optimistic in ((20, True), (40, False)):
            advance_to(learner, step)
            q = learner.policy().q_batch(learner._stack.observations.numpy())
            assert np.allclose(learner.action_values(), q) != optimistic


def test_exploring_actions_are_held_only_at_first():
    with learner_with(exploration_run=100, exploration_run_steps=20, num_envs=2) as learner:
        for step, held in ((12, True), (150, False)):
            advance_to(learner, step)
            actions = np.array(
                [learner._exploration.choose(None, None, 1, int(learner._exploration_run(step))) for _ in range(1000)]
            )
            assert ((actions[1:] == actions[:-1]).mean() > 0.65) == held


@pytest.mark.parametrize("kind", ["adam", "soap", "rmsprop"])
def test_weight_decay_is_apart_from_the_gradient(kind):
    layer = torch.nn.Linear(2, 2, bias=False)
    before, layer.weight.grad = layer.weight.detach().clone(), torch.zeros(2, 2)
    Optimizer(OptimizerSettings(optimizer=kind, lr=0.1, weight_decay=0.5), layer, torch.device("cpu")).step()
    torch.testing.assert_close(layer.weight.detach(), 0.95 * before)


@pytest.mark.parametrize(("prize", "starts_again"), [(0, True), (1, False)])
def test_exploration_starts_again_only_while_every_episode_scores_the_same(prize, starts_again, tmp_path):
    settings = QUICK | {"epsilon_steps": 200, "exploration_run_steps": 100, "log_every": 50, "eval_episodes": 0}
    run = qcade.train(Cue, env_kwargs={"prize": prize}, out=tmp_path, **settings)
    rates = run.metrics["rollout/exploration_rate"][1]
    assert any(later > earlier for earlier, later in itertools.pairwise(rates)) == starts_again

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from lever import Lever
from toys import Counter, metrics, same_weights

import qcade
import tabular
from dqn.networks.policy_heads import ActorOutput
from dqn.policy_gradient.losses import Samples, generalised_advantages, policy_gradient_loss, surrogate

SMALL = {"algo": "policy-gradient", "mlp_layers": (16,), "hidden": 16, "eval_episodes": 0, "quiet": True}


@pytest.mark.parametrize(("gae_lambda", "baseline"), [(1, "none"), (1, "wrong"), (0.5, "exact"), (0, "exact")])
def test_the_estimate_has_the_true_gradient_as_its_mean(gae_lambda, baseline):
    """Over every episode of a two-state, three-step MDP, each weighted by its chance. No sampling, so it is exact."""
    random, horizon = torch.Generator().manual_seed(0), 3
    logits, rewards, wrong = (torch.randn(2, 2, dtype=torch.float64, generator=random) for _ in range(3))
    moves = torch.randn(2, 2, 2, dtype=torch.float64, generator=random).softmax(2)
    policy = logits.requires_grad_().softmax(1)
    to_go = [torch.zeros(2, dtype=torch.float64)]
    for _ in range(horizon):
        to_go.insert(0, (policy * (rewards + moves @ to_go[0])).sum(1))
    (true_gradient,) = torch.autograd.grad(to_go[0][0], logits)

    known = {"none": torch.zeros(4, 2), "wrong": wrong.repeat(2, 1), "exact": torch.stack(to_go)}[baseline].detach()
    mean, policy = torch.zeros_like(logits), policy.detach()
    for choices in itertools.product((0, 1), repeat=2 * horizon):
        actions, states = torch.tensor(choices[::2]), torch.tensor((0, *choices[1::2]))
        taken = states[:-1], actions
        advantages = generalised_advantages(
            rewards[taken].numpy()[:, None],
            np.array([[1.0], [1.0], [0.0]]),
            known[range(4), states].numpy()[:, None],
            np.ones((horizon, 1), bool),
            gae_lambda,
        )
        legal, unused = torch.ones(horizon, 2, dtype=torch.bool), torch.zeros(horizon)
        samples = Samples(unused, legal, actions, policy[taken].log(), torch.tensor(advantages[:, 0]), unused)
        output = ActorOutput(logits[states[:-1]], unused)
        loss = policy_gradient_loss(samples, output, clip=0.2, value_weight=0, entropy_weight=0).loss
        chance = (policy[taken] * moves[(*taken, states[1:])]).prod()
        mean -= chance * horizon * torch.autograd.grad(loss, logits)[0]
    assert mean.numpy() == pytest.approx(true_gradient.numpy(), abs=1e-6)


@pytest.mark.parametrize(("terminated", "first_return"), [(True, 2), (False, 6)])
def test_a_time_limit_is_not_an_ending_and_no_return_crosses_into_the_next_episode(terminated, first_return):
    rewards, values = np.array([[1.0], [2], [0], [100]]), np.array([[0.0], [0], [16], [0], [0]])
    discounts = 0.5 * ~np.array([[False], [terminated], [False], [False]])
    advantages = generalised_advantages(rewards, discounts, values, np.array([[1], [1], [0], [1]], bool), 1)
    assert advantages[[0, 2, 3], 0].tolist() == [first_return, 0, 100]


def test_clipping_stops_the_gradient_only_once_the_ratio_has_moved_the_right_way():
    log_ratios = torch.tensor([1.5, 0.5, 1.5, 0.5]).log().requires_grad_()
    surrogate(log_ratios, torch.tensor([1.0, 1, -1, -1]), clip=0.2).sum().backward()
    assert log_ratios.grad.tolist() == pytest.approx([0, 0.5, -1.5, 0])


@pytest.mark.parametrize(("preset", "steps"), [("ppo", 800), ("reinforce", 2_400)])
def test_it_finds_the_exact_policy_and_never_takes_an_illegal_action(preset, steps, tmp_path):
    # Action 0 pays 1 and ends. Action 1 moves on, toward a prize. Action 2 would pay most, and is never legal.
    P = np.zeros((3, 3, 3))
    P[range(3), :, [1, 2, 2]] = 1
    R, done = np.array([[1, 0, 9], [1, 0, 9], [3, 0, 9]]), np.array([[1, 0, 0], [1, 0, 0], [1, 1, 0]], bool)
    mdp = tabular.MDP(P, R, 0.9, done=done, offered=np.tile([True, True, False], (3, 1)))
    pace = {"rollout_steps": 16, "num_envs": 8, "lr": 0.01}
    run = qcade.train(mdp, out=tmp_path, preset=preset, steps=steps, **pace, **SMALL)
    probabilities = np.array([qcade.load(run).probabilities(state) for state in range(3)])
    assert probabilities[range(3), tabular.solve(mdp).policy].min() > 0.9
    assert probabilities[:, 2].tolist() == [0, 0, 0]


def test_a_resume_within_a_rollout_changes_nothing(tmp_path):
    settings = SMALL | {"num_envs": 3, "rollout_steps": 20, "epochs": 2, "log_every": 100}
    whole = qcade.train("CartPole-v1", out=tmp_path / "whole", steps=300, **settings)
    cut = qcade.train("CartPole-v1", out=tmp_path / "cut", steps=100, **settings)
    qcade.train(resume=cut, steps=300, quiet=True)
    assert same_weights(whole, cut)
    assert [row["train/loss"] for row in metrics(whole)] == [row["train/loss"] for row in metrics(cut)]


def test_the_unit_of_reward_makes_no_difference(tmp_path):
    def learned(unit):
        def env():
            return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward * unit)

        run = qcade.train(env, out=tmp_path / str(unit), steps=200, num_envs=2, epochs=2, **SMALL)
        return qcade.load(run).probabilities(np.full(4, 0.1))

    assert learned(2.0**-20) == pytest.approx(learned(2.0**20), abs=1e-5)


def test_a_run_too_short_to_learn_says_so(tmp_path, capsys):
    run = qcade.train(lambda: Counter(3), out=tmp_path, steps=1, **SMALL | {"quiet": False})
    assert run.summary["updates"] == 0 and "will not learn" in capsys.readouterr().out


class TwoKeys(Counter):
    """Nothing can be seen, each step costs 1, and the door opens once both keys have been tried."""

    def reset(self, *, seed=None, options=None):
        self.tried = set()
        return super().reset(seed=seed)

    def step(self, action):
        self.tried.add(action)
        return self.observe(), -1.0, len(self.tried) == 2, False, {}


def test_a_policy_that_must_act_at_random_is_scored_and_loaded_so(tmp_path):
    settings = SMALL | {"steps": 200, "num_envs": 2, "max_episode_steps": 50, "eval_episodes": 30}
    run = qcade.train(TwoKeys, out=tmp_path, **settings)
    policy = qcade.load(run, env=TwoKeys)
    assert run.score == pytest.approx(-3, abs=1)  # either fixed action scores -50
    assert qcade.evaluate(policy, seed=run.summary["evaluation"]["seed"]).mean == run.score
    assert {policy.act([0]) for _ in range(100)} == {0, 1}


def test_a_policy_takes_the_likeliest_action_where_that_does_as_well(tmp_path):
    run = qcade.train(Lever, out=tmp_path, **SMALL | {"steps": 200, "num_envs": 2, "eval_episodes": 5})
    assert run.score == 5 and {qcade.load(run).act(0) for _ in range(5)} == {1}

"""A network with memory: what it trains on is what acting saw, and its state goes wherever the policy does."""

import contextlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from cues import Cue, Shop
from toys import advance_to

import qcade
from benchmarks.memory_tasks import CueUnderMasks, Tiger, best_tiger_score, exact_tiger_score
from dqn.learner import DQNLearner
from qcade.runs.configuration import plan_run
from qcade_core.gym_spaces import spaces_of
from qcade_core.policy import Recall

SMALL = {"memory": True, "num_envs": 4, "warmup_steps": 200, "sequences": 4, "memory_size": 16, "update_every": 16}
SHORT = SMALL | {"steps": 600, "eval_episodes": 2, "quiet": True}


class Repeat(gym.Env):
    """Shows nothing, and pays for the one action that it has drawn. Only the last action and reward tell which."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paid = self.np_random.integers(2)
        return 0, {}

    def step(self, action):
        return 0, 50.0 * (action == self.paid), False, False, {}


@pytest.fixture(scope="module")
def bandit(tmp_path_factory):
    settings = SMALL | {
        "steps": 6000,
        "max_episode_steps": 6,
        "gamma": 0,
        "lr": 1e-2,
        "epsilon_steps": 2000,
        "quiet": True,
    }
    return qcade.train(Repeat, out=tmp_path_factory.mktemp("memory") / "run", **settings)


def test_training_sees_the_values_that_acting_saw():
    """Without updates, a sequence from its stored state must repeat acting's values, also once the ring has wrapped."""
    flags = SMALL | {"replay_size": 280, "warmup_steps": 0, "update_every": 1e6, "centre_inputs": False}
    plan = plan_run("Acrobot-v1", flags | {"max_episode_steps": 45, "scale_rewards": False, "n_step": 2})
    with contextlib.closing(DQNLearner(plan.config, plan.task)) as learner:
        seen, act = {}, learner.action_values

        def recorded():
            values = act()
            seen.update(zip(map(bytes, learner._stack.observations.numpy()), values, strict=True))
            return values

        learner.action_values = recorded
        advance_to(learner, 700)
        network, later_starts = learner.trainer.online_network, 0
        for _ in range(20):
            _, batch = learner.update.sample()
            q = network.head(network.unroll(*batch[:4]).flatten(0, 1)[batch.places]).q.detach()
            observations = batch.observations.flatten(0, 1)[batch.places].numpy()
            np.testing.assert_allclose(q, [seen[bytes(each)] for each in observations], atol=1e-5)
            is_later = batch.last_actions[0] >= 0
            assert batch.is_learned[0].tolist() == (~is_later).tolist() and not batch.is_learned[:8, is_later].any()
            later_starts += int(is_later.sum())
    assert later_starts > 10


def test_it_learns_from_its_last_action_and_reward(bandit):
    assert set(bandit.summary["evaluation"]["returns"]) == {250, 300}
    assert bandit.summary["verdict"] != "not learned" and not bandit.summary["causes"]


def test_act_carries_the_state_and_refuses_to_go_without(bandit):
    policy = qcade.load(bandit)
    for use in (lambda: policy.act(0), lambda: policy.q_values(0), lambda: policy.predict(np.zeros(3, int))):
        with pytest.raises(qcade.UserError, match=r"policy\.reset\(\)"):
            use()
    for paid in (0, 1):
        policy.reset()
        first = policy.act(0)
        with pytest.raises(qcade.UserError, match="reward=reward"):
            policy.act(0)
        assert policy.q_values(0, reward=50 * (first == paid)).argmax() == paid
        assert policy.act(0, reward=50 * (first == paid)) == paid


def test_the_onnx_model_carries_the_state(bandit, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    policy = qcade.load(bandit)
    qcade.export(policy, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    memory, action, reward = np.zeros((1, 32), np.float32), -1, 0
    policy.reset()
    for _ in range(5):
        inputs = {"memory": memory, "last_action": np.array([action]), "last_reward": np.float32([reward])}
        q, memory = session.run(["q_values", "next_memory"], inputs | {"observations": np.array([0])})
        np.testing.assert_allclose(q[0], policy.q_values(0, reward=reward), rtol=1e-3)
        action = policy.act(0, reward=reward)
        reward = 50 * action


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (CueUnderMasks, {"returns": "c51", "double": True, "prioritized": True}),
        (Shop, {"returns": "iqn", "quantiles": 4, "munchausen": True, "noisy": True, "frame_stack": 2}),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(env, settings, tmp_path):
    whole = qcade.train(env, out=tmp_path / "whole", **SHORT | settings)
    qcade.train(env, out=tmp_path / "parts", **SHORT | settings | {"steps": 350})
    parts = qcade.train(env, resume=tmp_path / "parts", steps=600, quiet=True)
    torch.testing.assert_close(*(qcade.load(run, "last").arrays() for run in (whole, parts)), rtol=0, atol=0)


def test_a_video_shows_the_values_and_plays_as_evaluation_does(cli, tmp_path):
    run = qcade.train("cues:Cue", out=tmp_path / "run", **SHORT)
    flags = "eval", run.path, "--env", "cues:Cue", "--episodes", 1
    filmed = cli(*flags, "--video", tmp_path / "play.gif", "--q-panel")[1]
    assert cli(*flags)[1] in filmed and Path(tmp_path / "play.gif").exists()


@pytest.mark.parametrize(
    "settings", [{"algo": "q-learning"}, {"algo": "policy-gradient"}, {"loss_fn": print}, {"batch_size": 8}]
)
def test_what_cannot_use_memory_refuses(settings, tmp_path):
    with pytest.raises(qcade.UserError, match="memory"):
        qcade.train(Cue if "algo" not in settings else Tiger, memory=True, out=tmp_path, **settings)


def test_the_tigers_best_score_is_that_of_waiting_for_a_lead_of_three():
    class Waits:
        spaces = spaces_of(Tiger(), "auto")

        def step_batch(self, heard, masks, recalls, luck):
            leads = np.array([-1, 1, 0])[heard.ravel()] + [recall.memory if recall else 0 for recall in recalls]
            return np.select([leads == 3, leads == -3], [0, 1], 2), [Recall(lead, 2) for lead in leads]

    assert exact_tiger_score(Waits()) == pytest.approx(best_tiger_score(), abs=0.02)

"""No illegal action is sent: in training, in evaluation, or by a loaded policy."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from cues import Cue
from gymnasium import spaces

import qcade
from qcade_core.data.writer import DatasetWriter


class Guarded(Cue):
    """Action 2 is illegal on odd steps."""

    def legal(self):
        return np.array([1, 1, 1 - self.time % 2], np.int8)

    def step(self, action):
        assert self.legal()[action]
        return super().step(action)


MASKS = {
    "from step only": {"info": lambda self: {"action_mask": self.legal()} if self.time % 2 else {}},
    "info, plural": {"info": lambda self: {"action_masks": self.legal().tolist()}},
    "a list": {"info": lambda self: {"legal_actions": np.flatnonzero(self.legal()).tolist()}},
    "ones and zeros under a list's name": {"info": lambda self: {"valid_actions": self.legal()}},
    "beside another mask": {"info": lambda self: {"mask": np.ones(3)}, "legal_actions_mask": Guarded.legal},
    "nested": {
        "observation_space": spaces.Dict(
            cue=Cue.observation_space, rules=spaces.Dict(legal_actions=spaces.MultiBinary(3))
        ),
        "show": lambda self: {"cue": Cue.show(self), "rules": {"legal_actions": self.legal()}},
    },
    "a list under another name": {"info": lambda self: {"admissible_actions": set(np.flatnonzero(self.legal()))}},
    "a method that lists them": {"get_legal_moves": lambda self: np.flatnonzero(self.legal())},
    "beside names that mean other things": {
        "info": lambda self: {"available_actions": ["up", "down"], "allowed_moves": 7, "avail_actions": self.legal()},
        "possible_actions": [10, 20, 30],
    },
    "a method": {"action_masks": lambda self: self.legal().astype(bool)},
    "an attribute": {"action_mask": property(Guarded.legal)},
    "in the observation": {
        "observation_space": spaces.Dict(observation=Cue.observation_space, action_mask=spaces.MultiBinary(3)),
        "show": lambda self: {"observation": Cue.show(self), "action_mask": self.legal()},
    },
}


@pytest.mark.parametrize("convention", MASKS)
def test_no_illegal_action_is_sent(convention, train):
    env = type("Masked", (Guarded,), MASKS[convention])
    assert train(lambda: gym.wrappers.RecordEpisodeStatistics(env()), steps=120, eval_epsilon=0.5).summary["finished"]


@pytest.mark.parametrize("wrapper", ["FlattenObservation", "FrameStackObservation(3)"])
def test_a_mask_in_the_observation_is_found_under_wrappers(wrapper, train):
    env = type("Masked", (Guarded,), MASKS["in the observation"])
    assert train(env, wrapper=f"gymnasium.wrappers:{wrapper}", steps=120).summary["finished"]


def test_a_mask_beneath_a_wrapper_that_renumbers_the_actions_is_refused(train):
    env = type("Masked", (Guarded,), MASKS["a method"])
    with pytest.raises(qcade.UserError, match="changes the actions"):
        train(lambda: gym.wrappers.TransformAction(env(), lambda action: 2 - action, None))


def test_a_rule_sees_the_mask_and_must_obey_it():
    env = type("Masked", (Guarded,), MASKS["a method"])
    assert qcade.evaluate(lambda _, info: np.flatnonzero(info["action_mask"])[-1], 2, env=env).lengths == [10, 10]
    with pytest.raises(qcade.UserError, match="illegal"):
        qcade.evaluate(lambda *_: 2, env=env)


def test_a_mask_that_first_comes_late_in_training_is_obeyed(train):
    class Late(Guarded):
        total = 0

        def legal(self):
            return super().legal() if self.total > 40 else np.ones(3)

        def info(self):
            self.total += 1
            return {"action_mask": self.legal()} if self.total > 40 else {}

    assert train(Late, steps=300).summary["finished"]


class Doors(gym.Env):
    """One-step episodes in state 0. The doors that `shut` names are illegal, and a higher door pays more."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(3)

    def __init__(self, shut):
        self.shut = shut

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {"action_masks": np.arange(3) != self.np_random.choice(self.shut)}

    def step(self, action):
        truncated = self.np_random.random() < 0.5
        return 0, float(action), not truncated, truncated, {"action_masks": np.zeros(3)}


LEARNERS = {
    "q-learning": {},
    "dqn": {"warmup_steps": 20, "lr": 0.01, "average_steps": 0, "batch_size": 16},
    "policy-gradient": {"num_envs": 2, "rollout_steps": 16},
}


def trained_on_doors(shut, algo, out):
    settings = {"gamma": 0, "steps": 300, "eval_episodes": 0, "quiet": True} | LEARNERS[algo]
    return qcade.load(qcade.train(lambda: Doors(shut), algo=algo, out=out, **settings))


@pytest.mark.parametrize("algo", LEARNERS)
def test_a_policy_remembers_the_masks_of_the_states_that_it_saw(algo, tmp_path):
    policy = trained_on_doors([2], algo, tmp_path)
    assert policy.act(0) == 1 and policy.act(1, [1, 0, 0]) == 0
    assert (policy.probabilities(0)[2] == 0) if policy.can_draw else (policy.q_values(0)[2] == -np.inf)
    with pytest.raises(qcade.UserError, match="never saw the state 1"):
        policy.act(1)


@pytest.mark.parametrize("algo", LEARNERS)
def test_a_mask_that_varies_within_a_state_must_be_given_and_alone_counts(algo, tmp_path):
    policy = trained_on_doors([1, 2], algo, tmp_path)
    assert (policy.act(0, [1, 1, 0]), policy.act(0, [1, 0, 1])) == (1, 2)
    with pytest.raises(qcade.UserError, match="trained under action masks"):
        policy.act(0)


@pytest.mark.parametrize("convention", ["a method", "from step only"])
def test_act_needs_the_mask_and_make_env_gives_it(convention, train):
    masked = type("Masked", (Guarded,), MASKS[convention])
    policy = qcade.load(train(masked, steps=120), env=masked)
    env, done = policy.make_env(), False
    observation, info = env.reset(seed=0)
    with pytest.raises(qcade.UserError, match=r"policy.act\(observation, mask\)"):
        policy.act(observation)
    masks = []
    while not done:
        masks.append(info.get("action_mask"))
        observation, _, done, _, info = env.step(policy.act(observation, masks[-1]))
    assert masks[1].tolist() == [1, 1, 0]


@pytest.mark.parametrize("convention", MASKS)
def test_a_recording_keeps_the_masks(convention, tmp_path):
    with DatasetWriter(tmp_path / "log") as writer:
        env = writer.record(type("Masked", (Guarded,), MASKS[convention])())
        env.reset(seed=0)
        for _ in range(3):
            env.step(0)
    (episode,) = minari.MinariDataset(tmp_path / "log" / "data")
    assert episode.infos["action_mask"].tolist() == [[1, 1, 1], [1, 1, 0]] * 2

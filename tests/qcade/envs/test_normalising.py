"""A policy that was trained behind a normalising wrapper sees the same inputs when it is loaded or exported."""

import collections

import gymnasium as gym
import numpy as np
import pytest
from cues import QUICK, Cue
from gymnasium.wrappers import NormalizeObservation, TransformObservation
from toys import last

import qcade
from qcade.onnx.inputs import final_normaliser
from qcade.runs.configuration import plan_run


class Far(Cue):
    def show(self):
        return 1000 + super().show()


def test_running_statistics_carry_over_to_evaluation_and_scores_stay_raw(train):
    def make():
        return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Far()))

    run = train(make)
    assert run.score == pytest.approx(10) == qcade.evaluate(run, 3, env=make).mean
    assert last(run).metadata["statistics"][1]["count"] < QUICK["steps"] * 1.2  # evaluation has not moved them


class Centred(gym.ObservationWrapper):
    count = mean = 0

    def observation(self, observation):
        self.count += 1
        self.mean = self.mean + (observation - self.mean) / self.count
        return observation - self.mean


class Window:
    def __init__(self):
        self.seen = collections.deque(maxlen=200)

    def __call__(self, observation):
        self.seen.append(observation)
        return observation - np.mean(self.seen, axis=0)


class HandWritten(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.windows = collections.defaultdict(Window)

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self.windows["cue"](observation), info

    def step(self, action):
        observation, *rest = self.env.step(action)
        return self.windows["cue"](observation), *rest


def centred_by_a_function(env):
    count = total = 0

    def centre(observation):
        nonlocal count, total
        count, total = count + 1, total + observation
        return observation - total / count

    return TransformObservation(env, centre, None)


@pytest.mark.parametrize("wrapper", [Centred, HandWritten, centred_by_a_function])
def test_the_users_own_running_mean_goes_with_the_policy(wrapper, train):
    run = train(Far, wrapper=wrapper, steps=300)
    policy = qcade.load(run, env=Far, wrapper=wrapper)
    for seed in range(6):  # a mean that starts afresh would turn each first observation into zeros
        observation, _ = (env := policy.make_env()).reset(seed=seed)
        assert observation == pytest.approx(np.eye(3)[env.unwrapped.cue] - 1 / 3, abs=0.2)
    assert run.score == 10 == qcade.evaluate(policy, 3).mean


def test_a_resumed_run_keeps_the_users_own_statistics(train):
    run = qcade.train(Far, wrapper=Centred, resume=train(Far, wrapper=Centred, steps=80, num_envs=1), steps=90)
    assert last(run).metadata["statistics"][-1]["own_wrappers"]["Centred 1"]["count"] > 90


def test_a_wrappers_arguments_are_not_stored_with_its_statistics(train):
    def wrapper(env):
        env = Centred(env)
        env.pin = 4711
        return env

    (stored,) = qcade.load(train(Far, wrapper=wrapper, steps=20)).statistics
    assert stored["own_wrappers"]["Centred 1"].keys() == {"count", "mean"}


def test_a_wrapper_that_only_counts_keeps_no_statistics():
    class Counts(gym.Wrapper):
        total = 0

        def step(self, action):
            self.total += 1
            return self.env.step(action)

    assert plan_run(lambda: Counts(Cue()), {}).task.statistics is None


def test_an_exported_model_normalises_raw_observations_itself(train, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    def make():
        return gym.wrappers.NormalizeReward(NormalizeObservation(Far()))

    run = train(make, steps=150)
    qcade.export(qcade.load(run), tmp_path / "far.onnx")
    policy = qcade.load(run, env=make)
    normalised, _ = (env := policy.make_env()).reset(seed=0)
    (q,) = onnxruntime.InferenceSession(tmp_path / "far.onnx").run(None, {"observations": env.unwrapped.show()[None]})
    assert q[0] == pytest.approx(policy.q_values(normalised), abs=1e-3)


def test_a_normaliser_beneath_another_change_is_left_to_the_user(train):
    run = train(lambda: TransformObservation(NormalizeObservation(Far()), np.tanh, None), steps=20)
    assert final_normaliser(qcade.load(run).statistics) is None

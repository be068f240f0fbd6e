"""Tiny environments and short cuts that several test files share. Commands load it as `--env toys:Id`."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from dqn.config import DQNConfig
from dqn.learner import DQNLearner
from qcade.runs.environments import make_task
from qcade_core.config import RunConfig
from qcade_core.storage.checkpoints import CheckpointStore
from qcade_core.storage.logger import read_metrics

ROOT = Path(__file__).parents[2]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
TINY = {"mlp_layers": (16,), "hidden": 16, "batch_size": 16, "replay_size": 1_000, "device": "cpu"}
QUICK_ATARI = {
    "num_envs": 2,
    "warmup_steps": 40,
    "replay_size": 400,
    "batch_size": 4,
    "max_episode_steps": 50,
    "cores": 1,
}


class Counter(gym.Env):
    """The observation counts the episode's steps. Every step pays `reward`; step `length` is a true ending."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=None, reward=1.0, blind=False, nan_after=None):
        self.length, self.reward, self.blind, self.nan_after, self.total = length, reward, blind, nan_after, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        self.total += 1
        reward = np.nan if self.nan_after and self.total > self.nan_after else self.reward
        return self.observe(), reward, self.count == self.length, False, {}

    def observe(self):
        return np.array([0 if self.blind else self.count], np.float32)


class Unseeded(Counter):
    """Ignores its seed, so replaying an episode does not restore it."""

    def observe(self):
        return np.array([self.count + np.random.default_rng().random() / 10], np.float32)


class Side(gym.Env):
    """A one-step game on a colour image: name the bright side."""

    action_space = gym.spaces.Discrete(2, start=5)

    def __init__(self, size=10):
        self.observation_space = gym.spaces.Box(0, 255, (size, size, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        self.image = np.zeros(self.observation_space.shape, np.uint8)
        self.image[:, -self.side] = 200
        return self.image, {}

    def step(self, action):
        return self.image.copy(), float(action == 5 + self.side), True, False, {}


for toy in (Counter, Unseeded, Side):
    if f"{toy.__name__}-v0" not in gym.registry:
        gym.register(f"{toy.__name__}-v0", toy, max_episode_steps=50)


@contextlib.contextmanager
def trained(make_env, steps, limit=None, **settings):
    task = make_task(make_env, RunConfig(max_episode_steps=limit))
    with contextlib.closing(DQNLearner(DQNConfig.from_dict(TINY | settings), task)) as learner:
        advance_to(learner, steps)
        yield learner


def advance_to(learner, steps):
    while learner.steps < steps:
        learner.advance(steps)


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def start(*arguments, **options):
    """`python train.py` in a process of its own."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/support")}
    command = [sys.executable, str(ROOT / "train.py"), *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, "the process is stuck"
        time.sleep(0.005)


def last(run):
    return CheckpointStore(Path(run)).load("last", print, training=True)


def metrics(run):
    file = Path(run) / "metrics.jsonl"
    return list(read_metrics(file)) if file.exists() else []


def same_weights(one, other):
    a, b = last(one).policy, last(other).policy
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)

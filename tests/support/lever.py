"""A one-state environment for tests of whole runs, and mishaps to befall it. Commands load it as `lever:Lever-v0`."""

import json
from pathlib import Path

import gymnasium as gym

import qcade


class Lever(gym.Env):
    """Action 1 pays `Lever.pay`, and an episode has 5 steps. `mishap` is called in this copy's step number `at`."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)
    pay = 1.0

    def __init__(self, at=None, mishap=None):
        self.at, self.mishap, self.total = at, mishap, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        self.total += 1
        if self.total == self.at:
            self.mishap()
        return 0, self.pay * action, self.count == 5, False, {"count": self.count}


if "Lever-v0" not in gym.registry:
    gym.register("Lever-v0", Lever)


def train(at=None, mishap=None, **settings):
    """A table on `Lever`, in ./run, which it resumes if that exists."""
    usual = {"out": "run", "steps": 1000, "log_every": 100, "eval_every": 400, "eval_episodes": 2}
    where = {"resume": "run"} if Path("run").exists() else {} if "resume" in settings else usual
    return qcade.train(lambda: Lever(at, mishap), **where | settings)


def raising(error):
    def fail(*_):
        raise error

    return fail


def summary(run="run"):
    return json.loads(Path(run, "summary.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}

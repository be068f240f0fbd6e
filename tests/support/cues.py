"""A game that is learned in a few hundred steps, under every kind of space. Commands load it as `cues:Name`."""

import ctypes
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

QUICK = {"gamma": 0, "n_step": 1, "warmup_steps": 100, "num_envs": 4, "update_every": 4, "batch_size": 32, "lr": 3e-3}
QUICK |= {"average_steps": 0, "replay_size": 1000, "hidden": 32, "eval_episodes": 3, "steps": 500, "quiet": True}


class Cue(gym.Env):
    """Shows one of 3 cues for each of 10 steps, and naming it pays `prize`."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Box(0, 1, (3,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, prize=1.0, render_mode=None):
        self.prize, self.render_mode = prize, render_mode

    def show(self):
        return np.eye(3, dtype=np.float32)[self.cue]

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(3))
        return self.show(), self.info()

    def step(self, action):
        reward = self.prize * (action == self.cue)
        self.time, self.cue = self.time + 1, int(self.np_random.integers(3))
        return self.show(), reward, self.time == 10, False, self.info()

    def render(self):
        return np.full((8, 8, 3), 100 * self.cue, np.uint8)


class Shop(Cue):
    """A nested Dict with an image, a vector, a discrete part and a text; and two levers, of which the first counts."""

    action_space = spaces.MultiDiscrete([3, 2], start=[1, 0])
    observation_space = spaces.Dict(
        day=spaces.Discrete(2, start=7),
        note=spaces.Text(9),
        shelf=spaces.Tuple((spaces.Box(0, 255, (5, 5, 3), np.uint8), spaces.Box(0, 1e4, (2,)))),
    )

    def show(self):
        picture = np.broadcast_to(255 * super().show(), (5, 5, 3)).astype(np.uint8)
        return {"day": 7 + self.time % 2, "note": "sell", "shelf": (picture, np.array([1000.0 * self.time, 1]))}

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action[0] - 1)


class Slow(Cue):
    def __init__(self, seconds=0.002, fails_at=None):
        super().__init__()
        self.seconds, self.fails_at = seconds, fails_at

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        if self.time == self.fails_at:
            raise KeyError("the simulator fell over")
        return super().step(action)

    def info(self):
        return {"pid": os.getpid()}


class Hangs(Cue):
    """Once the file `trigger` exists, a step signals the process `run`, and hangs in C code that stops all threads."""

    metadata = {}  # noqa: RUF012 (no clip, which the run's own process would play)

    def __init__(self, run, trigger, signal_number=signal.SIGTERM):
        super().__init__()
        self.run, self.trigger, self.signal_number = run, Path(trigger), signal_number

    def step(self, action):
        if self.trigger.exists():
            os.kill(self.run, self.signal_number)
            ctypes.PyDLL(None).sleep(100)
        return super().step(action)


def doubled(env, factor=2):
    return gym.wrappers.TransformReward(env, lambda reward: factor * reward)

"""Plays whole episodes with a policy. Episode i depends on `seed + i` alone, not on what runs beside it."""

import contextlib
import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np

from qcade_core.machine import usable_cores
from qcade_core.policy import Policy, greedy
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

SIDE_BY_SIDE = 10


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    truncated: list[bool]

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))


class Episode:
    """One ε-greedy episode in progress."""

    def __init__(self, env: gym.Env, seed: int, epsilon: float, first_action: int) -> None:
        self.env, self.epsilon, self.first_action = env, epsilon, first_action
        self.random = np.random.default_rng(derive_seed(seed, "evaluation"))
        self.observation, self.info = env.reset(seed=seed)
        self.action, self.score, self.length = 0, 0.0, 0
        self.over = self.truncated = False

    def step(self, q: np.ndarray) -> None:
        """Act, given the Q-values of the current observation."""
        if self.epsilon and self.random.random() < self.epsilon:
            q = self.random.random(len(q))
        self.action = greedy(q, self.info.get("action_mask"))
        self.observation, reward, ended, cut, self.info = self.env.step(self.action + self.first_action)
        self.score += float(reward)
        self.length += 1
        self.over, self.truncated = bool(ended or cut), bool(cut and not ended)


def evaluate(
    policy: Policy,
    task: Task,
    episodes: int,
    seed: int,
    epsilon: float,
    check_in: Callable[[], None] = lambda: None,
    cores: int = 0,
) -> Evaluation:
    """Every episode that starts is played to its end, so short ones are not favoured.

    `check_in` is called at each step, and may raise to give up. Emulators run on `cores` threads; 0: all.
    """
    played: list[Episode] = []
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(task.make()) for _ in range(min(episodes, SIDE_BY_SIDE))]
        # The emulator releases the GIL; Python environments would only queue for it.
        each = stack.enter_context(ThreadPoolExecutor(cores or usable_cores())).map if task.atari_rom else map
        playing: list[Episode] = []
        while playing or len(played) < episodes:
            while idle and len(played) < episodes:
                played.append(Episode(idle.pop(), seed + len(played), epsilon, task.spaces.first_action))
                playing.append(played[-1])
            check_in()
            q = policy.q_batch(np.array([episode.observation for episode in playing]))
            list(each(Episode.step, playing, q))
            idle += [episode.env for episode in playing if episode.over]
            playing = [episode for episode in playing if not episode.over]
    return Evaluation([e.score for e in played], [e.length for e in played], [e.truncated for e in played])

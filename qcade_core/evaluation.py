"""Plays whole episodes with a policy. Episode i depends on `seed + i` alone, not on what runs beside it."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np

from qcade_core.action_masks import stack_action_masks
from qcade_core.machine import usable_cores
from qcade_core.policy import Policy, masked_argmax
from qcade_core.seeds import derive_seed
from qcade_core.spaces import Spaces
from qcade_core.task import Send, Task


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    truncated: list[bool]

    @classmethod
    def of(cls, episodes: list["Episode"]) -> "Evaluation":
        return cls([e.score for e in episodes], [e.length for e in episodes], [e.truncated for e in episodes])

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))


class Episode:
    """One ε-greedy episode in progress."""

    def __init__(self, env: gym.Env, spaces: Spaces, seed: int, epsilon: float) -> None:
        self.env, self._spaces, self._epsilon = env, spaces, epsilon
        self._random = np.random.default_rng(derive_seed(seed, "evaluation"))
        self.observation, self.info = env.reset(seed=seed)
        self.score, self.length = 0.0, 0
        self.done = self.truncated = False

    def step(self, action: int) -> None:
        """Takes the policy's action, counted from 0, or with chance ε a random legal one."""
        self.take(self.explore(action))

    def explore(self, action: int) -> int:
        """What `step` would give the environment for this action."""
        if self._epsilon and self._random.random() < self._epsilon:
            action = int(masked_argmax(self._random.random(self._spaces.actions), self.info.get("action_mask")))
        return action + self._spaces.first_action

    def take(self, action: int) -> None:
        self.observation, reward, terminated, truncated, self.info = self.env.step(action)
        self.score += float(reward)
        self.length += 1
        self.done, self.truncated = bool(terminated or truncated), bool(truncated and not terminated)


def choose_actions(policy: Policy, episodes: list[Episode]) -> list[int]:
    """The policy's action in each episode's current state, counted from 0."""
    masks = stack_action_masks([episode.info for episode in episodes], policy.spaces.actions)
    return policy.act_batch(np.array([episode.observation for episode in episodes]), masks).tolist()


def _threads(task: Task, cores: int) -> int:
    if task.make_remote:  # each only waits for its process
        return task.side_by_side
    return (cores or usable_cores()) if task.releases_gil else 1


def _step_emulators(send: Send, episodes: list[Episode], actions: list[int], at_once: int) -> None:
    """Starts so many before it waits for any. Python's threads would lose a third of the time to handing over."""
    moves = [(episode, episode.explore(action)) for episode, action in zip(episodes, actions, strict=True)]
    for first in range(0, len(moves), at_once):
        for episode, action in moves[first : first + at_once]:
            send(episode.env, action)
        for episode, action in moves[first : first + at_once]:
            episode.take(action)


def evaluate(
    policy: Policy,
    task: Task,
    episodes: int,
    seed: int,
    epsilon: float,
    callback: Callable[[], None] = lambda: None,
    cores: int = 0,
) -> Evaluation:
    """Every episode that starts is played to its end, so short ones are not favoured.

    `callback` is called at each step, and may raise to give up. Emulators run on `cores` threads; 0: all.
    """
    played: list[Episode] = []
    with contextlib.ExitStack() as stack:
        threads = _threads(task, cores)
        each = stack.enter_context(ThreadPoolExecutor(threads)).map if threads > 1 or task.make_remote else map

        def begin(envs: Iterable[gym.Env]) -> list[Episode]:
            """A seeded reset loads an Atari game again, which threads can do while the next game is made."""
            seeds = range(seed + len(played), seed + episodes)
            begun = list(each(lambda seed, env: Episode(env, task.spaces, seed, epsilon), seeds, envs))
            played.extend(begun)
            return begun

        playing = begin(stack.enter_context((task.make_remote or task.make)()) for _ in range(task.side_by_side))
        while playing:
            callback()
            actions = choose_actions(policy, playing)
            if task.send:
                _step_emulators(task.send, playing, actions, cores or len(playing))
            else:
                list(each(Episode.step, playing, actions))
            if idle := [episode.env for episode in playing if episode.done]:
                playing = [episode for episode in playing if not episode.done] + begin(idle)
    return Evaluation.of(played)

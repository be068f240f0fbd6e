"""Plays whole episodes with a policy. Episode i depends on `seed + i` alone, not on what runs beside it."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium as gym
import numpy as np

from qcade_core.action_masks import stack_action_masks
from qcade_core.interrupts import wait_for
from qcade_core.machine import usable_cores
from qcade_core.policy import Policy, masked_argmax
from qcade_core.progress import number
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

    def protocol(self, task: Task) -> str:
        """The rules that these episodes were played under. A short run's lower limit counts only where it cut one."""
        was_cut = any(cut and n == task.step_limit for n, cut in zip(self.lengths, self.truncated, strict=True))
        return task.protocol_if_cut if was_cut and task.protocol_if_cut else task.protocol


def score_text(mean: float, std: float) -> str:
    return f"{number(mean, 6)} ± {number(std, 3)}"


class Episode:
    """One ε-greedy episode in progress."""

    def __init__(self, env: gym.Env, spaces: Spaces, seed: int, epsilon: float) -> None:
        self.env, self._spaces, self._epsilon = env, spaces, epsilon
        self.random = np.random.default_rng(derive_seed(seed, "evaluation"))
        self.observation, self.info = env.reset(seed=seed)
        self.score, self.length = 0.0, 0
        self.done = self.truncated = False

    def step(self, action: int) -> None:
        """Takes the policy's action, counted from 0, or with chance ε a random legal one."""
        self.take(self.explore(action))

    def explore(self, action: int) -> int:
        """What `step` would give the environment for this action."""
        if self._epsilon and self.random.random() < self._epsilon:
            action = int(masked_argmax(self.random.random(self._spaces.actions), self.info.get("action_mask")))
        return action + self._spaces.first_action

    def take(self, action: int) -> None:
        self.observation, reward, terminated, truncated, self.info = self.env.step(action)
        self.score += float(reward)
        self.length += 1
        self.done, self.truncated = bool(terminated or truncated), bool(truncated and not terminated)


def choose_actions(policy: Policy, episodes: list[Episode]) -> list[int]:
    """The policy's action in each episode's current state, counted from 0."""
    masks = stack_action_masks([episode.info for episode in episodes], policy.spaces.actions)
    observations = np.array([episode.observation for episode in episodes])
    if policy.draws:
        return policy.draw_batch(observations, masks, np.array([e.random.random() for e in episodes])).tolist()
    return policy.act_batch(observations, masks).tolist()


class EvaluationEnvs:
    """The copies that evaluations play in. Each is made when first needed, and kept until `close`."""

    def __init__(self, task: Task, cores: int = 0) -> None:
        self._task, self._opened = task, contextlib.ExitStack()
        self._made: list[gym.Env] = []
        self.map: Callable[..., Iterator[Any]] = map
        if task.make_remote:  # each thread only waits for its process
            self.map = self._opened.enter_context(ThreadPoolExecutor(task.side_by_side)).map
        elif task.releases_gil and (threads := cores or usable_cores()) > 1:
            self.map = self._opened.enter_context(ThreadPoolExecutor(threads)).map

    def __iter__(self) -> Iterator[gym.Env]:
        for index in range(self._task.side_by_side):
            if index == len(self._made):
                self._made.append(self._opened.enter_context((self._task.make_remote or self._task.make)()))
            yield self._made[index]

    def close(self) -> None:
        """Closes the copies before it joins the threads, which frees any thread that waits for a stuck copy."""
        self._opened.close()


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
    envs: EvaluationEnvs | None = None,
) -> Evaluation:
    """Every episode that starts is played to its end, so short ones are not favoured.

    `callback` is called at each step, and may raise to give up. Emulators run on `cores` threads; 0: all.
    Without `envs`, it makes copies for this call alone.
    """
    played: list[Episode] = []
    with contextlib.nullcontext(envs) if envs else contextlib.closing(EvaluationEnvs(task, cores)) as copies:

        def begin(idle: Iterable[gym.Env]) -> list[Episode]:
            """A seeded reset loads an Atari game again, which threads can do while the next game is made."""
            seeds = range(seed + len(played), seed + episodes)
            begun = wait_for(copies.map(lambda seed, env: Episode(env, task.spaces, seed, epsilon), seeds, idle))
            played.extend(begun)
            return begun

        playing = begin(copies)
        while playing:
            callback()
            actions = choose_actions(policy, playing)
            if task.send:
                _step_emulators(task.send, playing, actions, cores or len(playing))
            else:
                wait_for(copies.map(Episode.step, playing, actions))
            if idle := [episode.env for episode in playing if episode.done]:
                playing = [episode for episode in playing if not episode.done] + begin(idle)
    return Evaluation.of(played)

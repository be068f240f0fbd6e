"""Plays whole episodes with a policy. Episode i depends only on `seed + i`, and not on the episodes beside it."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from qcade_core.action_masks import stack_action_masks
from qcade_core.interrupts import EnvThreads, wait_for
from qcade_core.machine import usable_cores
from qcade_core.policy import Policy, Recall, masked_argmax
from qcade_core.progress import number
from qcade_core.seeds import derive_seed
from qcade_core.spaces import Spaces
from qcade_core.task import Send, Task

Played = TypeVar("Played", bound="Episode")


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Holds each evaluation episode's score and length, and whether a time limit cut it off."""

    returns: list[float]
    lengths: list[int]
    truncated: list[bool]

    @classmethod
    def of(cls, episodes: Sequence["Episode"]) -> "Evaluation":
        return cls([e.score for e in episodes], [e.length for e in episodes], [e.truncated for e in episodes])

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return self.std / math.sqrt(len(self.returns) - 1) if len(self.returns) > 1 else math.inf

    def protocol(self, task: Task) -> str:
        """Describes the rules of these episodes. It names a short run's lower time limit only if that cut one off."""
        was_cut = any(cut and n == task.step_limit for n, cut in zip(self.lengths, self.truncated, strict=True))
        return task.protocol_if_cut if was_cut and task.protocol_if_cut else task.protocol


def cut_text(episode_steps: int) -> str:
    """Returns the words that follow a protocol where evaluation cuts episodes off, and otherwise ""."""
    return f"; each scored for its first {episode_steps:,} steps" if episode_steps else ""


def score_text(mean: float, std: float) -> str:
    return f"{number(mean, 6)} ± {number(std, 3)}"


class Episode:
    """Plays one episode, taking a random action in place of the policy's with probability ε.

    Unless `most_steps` is 0, the episode is cut off after that many steps.
    """

    def __init__(self, env: gym.Env, spaces: Spaces, seed: int, epsilon: float, most_steps: int = 0) -> None:
        self.env, self._spaces, self._epsilon, self._most_steps = env, spaces, epsilon, most_steps
        self.random = np.random.default_rng(derive_seed(seed, "evaluation"))
        self.observation, self.info = env.reset(seed=seed)
        self.score, self.reward, self.length = 0.0, 0.0, 0  # the reward is the latest step's
        self.done = self.truncated = False
        self.recall: Recall | None = None  # what a policy with memory remembers of this episode

    def step(self, action: int) -> None:
        """Steps the environment with the given action, counted from 0, or with probability ε a random legal one."""
        self.take(self.explore(action))

    def explore(self, action: int) -> int:
        """Applies ε-greedy exploration to an action, and returns the result in the environment's own numbering."""
        if self._epsilon and self.random.random() < self._epsilon:
            action = int(masked_argmax(self.random.random(self._spaces.action.count), self.info.get("action_mask")))
        return action + self._spaces.action.first

    def take(self, action: int) -> None:
        self.observation, reward, terminated, truncated, self.info = self.env.step(action)
        self.reward = float(reward)
        if self.recall:  # exploration may have replaced the policy's action
            self.recall = Recall(self.recall.memory, action - self._spaces.action.first, self.reward)
        self.score += self.reward
        self.length += 1
        truncated = truncated or self.length == self._most_steps
        self.done, self.truncated = bool(terminated or truncated), bool(truncated and not terminated)


def choose_actions(policy: Policy, episodes: Sequence[Episode]) -> list[int]:
    """Returns the policy's action, counted from 0, for each episode, and updates what it remembers of each."""
    masks = stack_action_masks([episode.info for episode in episodes], policy.spaces.action.count)
    observations = np.array([episode.observation for episode in episodes])
    luck = np.array([episode.random.random() for episode in episodes]) if policy.draws else None
    actions, recalls = policy.step_batch(observations, masks, [episode.recall for episode in episodes], luck)
    for episode, recall in zip(episodes, recalls, strict=True):
        episode.recall = recall
    return actions.tolist()


class EvaluationEnvs:
    """Keeps the copies of the environment that evaluations play in. Each is made when it is first needed."""

    def __init__(self, task: Task, cores: int = 0) -> None:
        self._task, self._opened = task, contextlib.ExitStack()
        self._made: list[gym.Env] = []
        self.map: Callable[..., Iterator[Any]] = map
        threads = cores or usable_cores()
        if task.parallelism.make_remote:  # each thread only waits for its process
            self.map = self._opened.enter_context(EnvThreads(task.parallelism.evaluation_copies)).start_all
        elif task.parallelism.send and threads > 1:
            self.map = self._opened.enter_context(EnvThreads(threads)).start_all

    def __iter__(self) -> Iterator[gym.Env]:
        for index in range(self._task.parallelism.evaluation_copies):
            if index == len(self._made):
                self._made.append(self._opened.enter_context((self._task.parallelism.make_remote or self._task.make)()))
            yield self._made[index]

    def close(self) -> None:
        """Closes the environments and then joins the threads, so that no thread stays waiting for a stuck one."""
        self._opened.close()


def _step_emulators(send: Send, episodes: Sequence[Episode], actions: list[int], at_once: int) -> None:
    """Steps the games in groups of `at_once`, on the emulator's own threads, which are quicker than Python's."""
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
    episode_steps: int = 0,
) -> Evaluation:
    """Plays `episodes` episodes and returns their scores. Each is played to its end, so short ones are not favoured.

    `callback` is called at each step, and may raise to stop. Emulators run on `cores` threads, where 0 means all.
    Without `envs`, copies of the environment are made for this call alone. Unless `episode_steps` is 0, each episode is
    cut off after that many steps.
    """

    def new_episode(seed: int, env: gym.Env) -> Episode:
        return Episode(env, task.spaces, seed, epsilon, episode_steps)

    with contextlib.nullcontext(envs) if envs else contextlib.closing(EvaluationEnvs(task, cores)) as copies:
        return Evaluation.of(play(policy, task, range(seed, seed + episodes), new_episode, copies, callback, cores))


def play(
    policy: Policy,
    task: Task,
    seeds: range,
    new_episode: Callable[[int, gym.Env], Played],
    envs: EvaluationEnvs,
    callback: Callable[[], None],
    cores: int,
) -> list[Played]:
    """Plays an episode for each seed, several side by side, and returns them in the order of their seeds."""
    played: list[Played] = []

    def begin(idle: Iterable[gym.Env]) -> list[Played]:
        """Starts a new episode in each idle environment, until enough have been started."""
        begun = wait_for(envs.map(new_episode, seeds[len(played) :], idle))
        played.extend(begun)
        return begun

    playing = begin(envs)
    while playing:
        callback()
        actions = choose_actions(policy, playing)
        if task.parallelism.send:
            _step_emulators(task.parallelism.send, playing, actions, cores or len(playing))
        else:
            wait_for(envs.map(Episode.step, playing, actions))
        idle = [episode.env for episode in playing if episode.done]
        if idle:
            playing = [episode for episode in playing if not episode.done] + begin(idle)
    return played

"""Plays at random, to give a score that a policy must beat, and steps that show how the environment behaves."""

import math
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from qcade_core.evaluation import Episode, Evaluation, EvaluationEnvs, play
from qcade_core.policy import Policy
from qcade_core.task import Task
from qcade_core.verdict.significance import clearly_exceeds

EPISODES_AT_A_TIME = 10
FEW_EPISODES = 20  # an evaluation of fewer is compared with further random episodes too
ENOUGH_STEPS = 20_000  # random episodes may be far longer than the policy's, and must not hold up a quick run
RECORDED_STEPS = 1_000  # of each episode
LARGEST_RECORDED = 64  # numbers in an observation


class RecordedEpisode(Episode):
    """An episode of random actions that keeps its first rewards and actions, and its observations if they are small."""

    def __init__(self, env: gym.Env, task: Task, seed: int, most_steps: int) -> None:
        super().__init__(env, task.spaces, seed, epsilon=1, most_steps=most_steps)
        self._first_action = task.spaces.action.first
        is_small = math.prod(task.spaces.observation.shape) <= LARGEST_RECORDED
        self.observations = [np.array(self.observation)] if is_small else []
        self.actions: list[int] = []
        self.rewards: list[float] = []

    def take(self, action: int) -> None:
        super().take(action)
        if self.length <= RECORDED_STEPS:
            self.actions.append(action - self._first_action)
            self.rewards.append(self.reward)
            if self.observations:
                self.observations.append(np.array(self.observation))


class _NoChoice(Policy):
    """Stands in for a policy where ε is 1, so that every action is replaced by a random legal one."""

    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        return np.zeros(len(observations), int)

    def arrays(self) -> dict[str, np.ndarray]:
        return {}


class RandomPlay:
    """Holds random episodes on the seeds from `seed` on, and plays more of them when they are asked for."""

    def __init__(
        self, task: Task, envs: EvaluationEnvs, seed: int, most_steps: int, cores: int, callback: Callable[[], None]
    ) -> None:
        self._task, self._envs, self._seed, self._most_steps = task, envs, seed, most_steps
        self._cores, self._callback = cores, callback
        self.episodes: list[RecordedEpisode] = []

    @property
    def steps(self) -> int:
        return sum(episode.length for episode in self.episodes)

    def beside(self, result: Evaluation) -> Evaluation:
        """Plays the seeds of a policy's episodes, or only the first ones if they are long and clearly worse."""
        while left := len(result.returns) - len(self.episodes):
            self._play(min(left, EPISODES_AT_A_TIME))
            if self.steps >= ENOUGH_STEPS and clearly_exceeds(result.returns, Evaluation.of(self.episodes).returns):
                break
        return Evaluation.of(self.episodes)

    def enough_to_test(self, most_steps: float) -> Evaluation:
        """Adds episodes if there are few, as far as about `most_steps` in all allow. Returns all of the episodes."""
        affordable = int(min(most_steps, ENOUGH_STEPS) * len(self.episodes) / self.steps)
        self._play(min(FEW_EPISODES, affordable) - len(self.episodes))
        return Evaluation.of(self.episodes)

    def extend_to(self, steps: int) -> None:
        while self.steps < steps:
            self._play(EPISODES_AT_A_TIME)

    def _play(self, count: int) -> None:
        def begin(seed: int, env: gym.Env) -> RecordedEpisode:
            return RecordedEpisode(env, self._task, seed, self._most_steps)

        first = self._seed + len(self.episodes)
        policy, seeds = _NoChoice(self._task.spaces), range(first, first + count)
        self.episodes += play(policy, self._task, seeds, begin, self._envs, self._callback, self._cores)

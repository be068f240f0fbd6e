"""Plays at random, to give a score that a policy must beat, and steps that show how the environment behaves."""

import math
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from qcade_core.config import RunConfig
from qcade_core.evaluation import Episode, Evaluation, EvaluationEnvs, play
from qcade_core.policy import Policy
from qcade_core.task import Task
from qcade_core.verdict.significance import clearly_exceeds

EPISODES_AT_A_TIME = 10
FEW_EPISODES = 20  # an evaluation of fewer is compared with further random episodes too
ENOUGH_STEPS = 20_000  # random episodes may be far longer than the policy's, and must not hold up a quick run
RECORDED_STEPS = 1_000  # of each episode
LARGEST_RECORDED = 256  # numbers in an observation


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
        self, task: Task, envs: EvaluationEnvs, seed: int, config: RunConfig, callback: Callable[[], None]
    ) -> None:
        self._task, self._envs, self._seed, self._config, self._callback = task, envs, seed, config, callback
        self.episodes: list[RecordedEpisode] = []

    def first(self, count: int) -> Evaluation:
        """Returns the first `count` episodes, and plays those of them that have not been played yet."""

        def begin(seed: int, env: gym.Env) -> RecordedEpisode:
            return RecordedEpisode(env, self._task, seed, self._config.eval_episode_steps)

        policy, seeds = _NoChoice(self._task.spaces), range(self._seed + len(self.episodes), self._seed + count)
        self.episodes += play(policy, self._task, seeds, begin, self._envs, self._callback, self._config.cores)
        return Evaluation.of(self.episodes[:count])

    def beside(self, result: Evaluation) -> Evaluation:
        """Plays the seeds of a policy's episodes, or only the first ones if they are long and clearly worse."""
        for count in range(EPISODES_AT_A_TIME, len(result.returns), EPISODES_AT_A_TIME):
            random = self.first(count)
            if sum(random.lengths) >= ENOUGH_STEPS and clearly_exceeds(result.returns, random.returns):
                return random
        return self.first(len(result.returns))

    def for_steps(self, steps: int) -> list[RecordedEpisode]:
        """Returns episodes that have at least this many steps in all."""
        while sum(episode.length for episode in self.episodes) < steps:
            self.first(len(self.episodes) + EPISODES_AT_A_TIME)
        return self.episodes

    def enough_to_test(self, random: Evaluation, most_steps: float) -> Evaluation:
        """Adds episodes to `random` if it has few, as far as about `most_steps` in all allow."""
        affordable = int(min(most_steps, ENOUGH_STEPS) / np.mean(random.lengths))
        return self.first(max(len(random.returns), min(FEW_EPISODES, affordable)))

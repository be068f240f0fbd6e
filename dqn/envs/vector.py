"""Environments side by side, behind one `Step`.

After an episode ends, the next step ignores that environment's action and shows the new episode's first
frame. That step is not a transition: `acted` is false for it, and the clock does not count it.
"""

import dataclasses
from typing import Protocol

import numpy as np

from dqn.config import DQNConfig
from dqn.envs.atari import emulator
from qcade_core.learner import Episodes, State
from qcade_core.restorable import RestorableEnv
from qcade_core.seeds import derive_seed
from qcade_core.task import Task


@dataclasses.dataclass(frozen=True)
class Step:
    """One row for each environment."""

    frames: np.ndarray  # the newest frame, or the whole observation where nothing is stacked
    rewards: np.ndarray  # as the learner sees them
    ended: np.ndarray  # the return stops here. A time limit is not an ending
    acted: np.ndarray
    masks: np.ndarray | None  # the actions on offer, where the environment says
    finished: Episodes  # whole games, with raw scores


class Environments(Protocol):
    @property
    def over(self) -> np.ndarray:
        """Whose next step will only reset."""

    def start(self, clock: int) -> Step:
        """Begin new episodes everywhere, with seeds that this run has not used."""

    def send(self, actions: np.ndarray) -> None: ...

    def recv(self) -> Step: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> bool: ...

    def close(self) -> None: ...


class AtariEnvironments:
    """ALE's threads emulate between `send` and `recv`, while the caller learns."""

    def __init__(self, rom: str, config: DQNConfig, threads: int) -> None:
        self._config = config
        self._emulator = emulator(rom, config, config.num_envs, threads)

    def start(self, clock: int) -> Step:
        count = self._config.num_envs
        seeds = np.array([derive_seed(self._config.seed, "game", index, clock) for index in range(count)])
        frames, info = self._emulator.reset(seed=seeds)
        self._lives, self.over = info["lives"], np.zeros(count, bool)
        self._scores, self._lengths = np.zeros(count), np.zeros(count, int)
        nothing = Episodes(self._scores[:0], self._lengths[:0])
        return Step(frames[:, 0], np.zeros(count, np.float32), self.over, self.over, None, nothing)

    def send(self, actions: np.ndarray) -> None:
        if not self._emulator.action_space.contains(actions):
            raise ValueError(f"Actions out of range would hang ALE: {actions}")
        self._emulator.send(actions)

    def recv(self) -> Step:
        frames, raw_rewards, ended, truncated, info = self._emulator.recv()
        acted, self.over = ~self.over, ended | truncated
        if self._config.life_ends_return:
            ended = ended | (info["lives"] < self._lives)
        self._lives = info["lives"]
        self._scores += raw_rewards
        self._lengths += acted
        finished = Episodes(self._scores[self.over], self._lengths[self.over])
        self._scores[self.over] = self._lengths[self.over] = 0
        rewards = np.sign(raw_rewards) if self._config.clip_rewards else raw_rewards  # they are whole numbers
        return Step(frames[:, 0], rewards.astype(np.float32), ended, acted, None, finished)

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> bool:
        return False  # ALE's vector environment cannot be saved

    def close(self) -> None:
        del self._emulator  # its threads live until then


class GymEnvironments:
    """Any Gymnasium environment, stepped in this process."""

    def __init__(self, task: Task, config: DQNConfig) -> None:
        self._spaces = task.spaces
        self._envs = [RestorableEnv(task.make(), derive_seed(config.seed, "env", i)) for i in range(config.num_envs)]
        self._masked = "action_mask" in self._envs[0].info

    @property
    def over(self) -> np.ndarray:
        return np.array([env.done for env in self._envs])

    def start(self, clock: int) -> Step:
        for env in self._envs:
            env.reset()
        return self._step(np.zeros((3, len(self._envs))))

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions + self._spaces.first_action

    def recv(self) -> Step:
        outcomes = np.zeros((3, len(self._envs)))
        for index, (env, action) in enumerate(zip(self._envs, self._actions.tolist(), strict=True)):
            if env.done:
                env.reset()
            else:
                reward, terminated, _ = env.step(action)
                outcomes[:, index] = reward, terminated, True
        return self._step(outcomes)

    def state(self) -> State:
        return {str(index): env.state() for index, env in enumerate(self._envs)}

    def restore(self, state: State) -> bool:
        restored = [env.restore(state[str(index)]) for index, env in enumerate(self._envs)]
        return all(restored)

    def close(self) -> None:
        for env in self._envs:
            env.env.close()

    def _step(self, outcomes: np.ndarray) -> Step:
        rewards, ended, acted = outcomes
        frames = np.array([env.observation for env in self._envs], self._spaces.dtype)
        over = [env for env in self._envs if env.done]
        finished = Episodes(np.array([env.score for env in over]), np.array([len(env.actions) for env in over], int))
        return Step(frames, rewards.astype(np.float32), ended > 0, acted > 0, self._masks(), finished)

    def _masks(self) -> np.ndarray | None:
        if not self._masked:
            return None
        everything = np.ones(self._spaces.actions)
        masks = np.array([env.info.get("action_mask", everything) for env in self._envs], bool)
        return masks | ~masks.any(1, keepdims=True)  # a terminal state offers nothing, and max needs something


def random_observations(task: Task, seed: int, count: int, stride: int = 8) -> np.ndarray:
    """Every `stride`-th observation of random play, in an environment that training never sees."""
    random = np.random.default_rng(seed)
    seen = []
    with task.make() as made:
        env = RestorableEnv(made, seed)
        for step in range(count * stride):
            if env.done:
                env.reset()
            if step % stride == 0:
                seen.append(np.array(env.observation, task.spaces.dtype))
            offered = np.flatnonzero(env.info.get("action_mask", np.ones(task.spaces.actions)))
            env.step(int(random.choice(offered)) + task.spaces.first_action)
    return np.stack(seen)

"""Restores a Gymnasium environment in mid-episode, by replaying that episode's seed and actions."""

import hashlib
from typing import Any

import gymnasium as gym
import numpy as np

from qcade_core.adapter import Adapter
from qcade_core.seeds import derive_seed
from qcade_core.single_copy import SharedEnv
from qcade_core.task import Task
from qcade_core.two_players import TURN_PASSES
from qcade_core.wrappers import layers


class RestorableEnv:
    """Steps an environment and records the current episode's seed and actions, so that a resumed run can replay it."""

    def __init__(self, env: gym.Env, seed: int, task: Task) -> None:
        self.env, self.seed, self._is_game = env, seed, task.against is not None
        self._mask_history, self._is_discrete = task.mask_history, task.spaces.observation.kind == "discrete"
        self.episode, self._first_action = -1, task.spaces.action.first
        if isinstance(env, Adapter):
            env.is_training = True
        self._shared = next((layer for layer in layers(env) if isinstance(layer, SharedEnv)), None)
        self.reset()

    def reset(self) -> None:
        self.episode += 1
        self.observation, self.info = self.env.reset(seed=derive_seed(self.seed, "episode", self.episode))
        self.actions: list[int] = []
        self.score, self._done = 0.0, False
        self._sign = 1  # in self-play, the score is that of the player who moved first
        self._note_mask()

    def step(self, action: int) -> tuple[float, bool, bool]:
        """Takes a step and returns (reward, terminated, truncated). It also updates `observation` and `info`."""
        self.observation, reward, terminated, truncated, self.info = self.env.step(action)
        self.actions.append(action)
        self.score += self._sign * float(reward)
        if self._is_game and self.info[TURN_PASSES]:
            self._sign = -self._sign
        self._done = bool(terminated or truncated)
        if not self._done:
            self._note_mask()
        return float(reward), bool(terminated), bool(truncated)

    def _note_mask(self) -> None:
        self._mask_history.note(self.observation if self._is_discrete else None, self.info.get("action_mask"))

    @property
    def done(self) -> bool:
        """Returns whether the episode has ended, or was cut short because evaluation took over the only copy."""
        return self._done or (self._shared is not None and self._shared.is_taken_over)

    def state(self) -> dict[str, Any]:
        actions = np.array(self.actions, np.int64)
        return {"episode": self.episode, "actions": actions, "fingerprint": self._fingerprint()}

    def restore(self, state: dict[str, Any]) -> bool:
        """Replays a saved episode, and returns whether it reached the same state. If not, a new episode starts."""
        self.episode = state["episode"] - 1
        self.reset()
        for action in state["actions"].tolist():
            mask = self.info.get("action_mask")
            if self.done or (mask is not None and not mask[action - self._first_action]):
                break
            self.step(action)
        if self._fingerprint() == state["fingerprint"]:
            return True
        self.reset()
        return False

    def _fingerprint(self) -> str:
        seen = np.asarray(self.observation, np.float64).tobytes()
        return hashlib.sha256(seen + repr((len(self.actions), self.score, self.done)).encode()).hexdigest()

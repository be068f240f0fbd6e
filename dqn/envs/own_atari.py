"""Applies the standard Atari preprocessing to a game that the user has built with a game mode or wrappers."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py.env import AtariEnv
from PIL import Image

from dqn.config import AtariSettings
from dqn.envs.atari import FRAME_SKIP, frame_shape, with_training_rules
from dqn.envs.vector import GymVectorEnv, Step
from qcade_core.task import Fixed, Task
from qcade_core.wrappers import layers


def shows_atari_screens(env: gym.Env) -> bool:
    return isinstance(env.unwrapped, AtariEnv) and len(env.observation_space.shape or ()) >= 2


def frames_in_a_step(env: gym.Env) -> int:
    """Returns how many emulator frames one step of the environment takes, measured by taking a step."""
    ale = env.unwrapped.ale  # type: ignore[attr-defined]
    env.reset(seed=0)
    before = ale.getEpisodeFrameNumber()
    env.step(0)
    return ale.getEpisodeFrameNumber() - before


def fixed_rules(env: gym.Env, skips: bool) -> dict[str, Fixed]:
    """Returns the Atari settings that the user's game has already decided, which flags cannot change.

    `skips` says that the game skips frames itself. No no-ops are then added at the start of its episodes.
    """
    game: Any = env.unwrapped
    cure = "To change that, give the game {}, in --env-kwargs or where you build it."
    stickiness = round(game.ale.getFloat("repeat_action_probability"), 6)
    all_actions = bool(game.action_space.n > len(game.ale.getMinimalActionSet()))
    rules = {
        "sticky_actions": Fixed(stickiness, cure.format("repeat_action_probability")),
        "full_action_space": Fixed(all_actions, cure.format("full_action_space")),
    }
    if skips:
        rules["noop_max"] = Fixed(0, "It skips frames itself, so add no-ops where you build it.")
    return rules


def with_recipe(env: gym.Env, rules: AtariSettings, skips: bool) -> gym.Env:
    """Wraps a game to give single resized frames. Unless it `skips` already, no-ops and frame skip are added."""
    env = _with_true_scores(env)
    if not skips:
        env = gym.wrappers.MaxAndSkipObservation(_NoopStart(env, rules.noop_max), FRAME_SKIP)
    return _Frames(env, rules)


def _with_true_scores(env: gym.Env) -> gym.Env:
    """Removes the usual wrappers that clip rewards or end an episode at a lost life, so that scores are true."""
    if not isinstance(env, gym.Wrapper):
        return env
    env.env = _with_true_scores(env.env)
    if isinstance(env, gym.wrappers.AtariPreprocessing):
        env.terminal_on_life_loss = False
    return env.env if type(env).__name__ in ("ClipRewardEnv", "ClipReward", "EpisodicLifeEnv") else env


class OwnAtariVectorEnv(GymVectorEnv):
    """Steps copies of a user's Atari game, and applies the settings for reward clipping and lost lives to each step."""

    def __init__(self, task: Task, rules: AtariSettings, count: int, seed: int) -> None:
        super().__init__(task, count, seed)
        self._rules = rules

    def send(self, actions: np.ndarray) -> None:
        self._lives_before = self._lives()
        super().send(actions)

    def recv(self) -> Step:
        step = super().recv()
        return with_training_rules(step, (self._lives() < self._lives_before) & step.is_transition, self._rules)

    def _lives(self) -> np.ndarray:
        return np.array([env.info.get("lives", 0) for env in self._envs])


class _NoopStart(gym.Wrapper):
    def __init__(self, env: gym.Env, noop_max: int) -> None:
        super().__init__(env)
        self._noop_max = noop_max

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(max(self._noop_max, 1))):
            observation, *_, info = self.env.step(0)
        return observation, info


class _Frames(gym.ObservationWrapper):
    """Converts an observation to its newest screen, resized. It accepts grey, colour, floats and stacks."""

    def __init__(self, env: gym.Env, rules: AtariSettings) -> None:
        super().__init__(env)
        self._size, self._mode = rules.frame_size, "RGB" if rules.colour else "L"
        self._factor = 255 if env.observation_space.high.max() <= 1 else 1  # type: ignore[attr-defined]
        self._colours = _colours(env)
        self.observation_space = gym.spaces.Box(0, 255, frame_shape(rules), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        screen = np.asarray(observation)
        # The picture's sides are the longest axes. The others count its frames, oldest first, and its colours.
        sides = sorted(np.argsort(screen.shape)[-2:])
        pixels = np.moveaxis(screen, sides, (0, 1))
        if pixels.shape[2:3] == (self._colours,) and pixels.ndim == 4 and pixels.shape[3] != self._colours:
            pixels = pixels.swapaxes(2, 3)  # its colours come before its frames
        newest = pixels.reshape(*pixels.shape[:2], -1)[..., -self._colours :].squeeze()
        image = Image.fromarray((newest * self._factor).astype(np.uint8)).convert(self._mode)
        return np.asarray(image.resize((self._size, self._size), Image.Resampling.BOX))


def _colours(env: gym.Env) -> int:
    """Returns the number of colour channels, 3 or 1.

    It looks at every wrapper's shape, since the last shape alone cannot tell three colours from three frames.
    """
    shapes = [layer.observation_space.shape or () for layer in layers(env)]
    return 3 if all(math.prod(sorted(shape)[:-2]) % 3 == 0 for shape in shapes) else 1

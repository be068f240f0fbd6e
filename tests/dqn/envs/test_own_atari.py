"""However the user's wrappers lay out a game's screens, the learner is shown the newest."""

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from dqn.config import AtariSettings
from dqn.envs import own_atari

SIDE = 20
LAYOUTS = {  # from [frames, height, width] or [frames, height, width, colours]
    "frames first": lambda stack: stack,
    "frames last": lambda stack: np.moveaxis(stack, 0, -1),
    "frames joined as channels": lambda stack: np.dstack(list(stack)),
    "channels first": lambda stack: np.dstack(list(stack)).transpose(2, 0, 1),
}


class Screens(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8, seed=0)

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        self.screen = self.observation_space.sample()
        return self.screen, 0.0, False, False, {}


@pytest.mark.parametrize(("colours", "frames"), [((), 1), ((), 3), ((), 4), ((3,), 1), ((3,), 2), ((3,), 4)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_newest_screen_of_a_stack_is_taken(layout, colours, frames):
    game, arrange = Screens((SIDE, SIDE, *colours)), LAYOUTS[layout]
    stacked = gym.wrappers.FrameStackObservation(game, frames)
    space = gym.spaces.Box(0, 255, arrange(stacked.observation_space.low).shape, np.uint8)
    arranged = gym.wrappers.TransformObservation(stacked, arrange, space)
    env = own_atari.with_recipe(arranged, AtariSettings(frame_size=SIDE), skips=True)
    env.reset()
    for _ in range(frames):
        shown = env.step(0)[0]
    assert np.array_equal(shown, Image.fromarray(game.screen).convert("L"))

"""Gives every environment something to show: its own picture, or else a drawing of its observation."""

import contextlib
import textwrap
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from qcade.video.drawing import FAINT, INK, PAPER, write
from qcade.video.film import CannotRender, rendering_env
from qcade_core.task import Task

SIZE, LINE_HEIGHT, LINE_LENGTH = (600, 400), 22, 70
STEPS_A_SECOND = 5  # slow enough to read


@contextlib.contextmanager
def visible_env(task: Task) -> Iterator[gym.Env]:
    """Yields a copy of the environment whose `render` returns pixels, even if it draws nothing itself."""
    with contextlib.ExitStack() as stack:
        try:
            env = stack.enter_context(rendering_env(task))
        except CannotRender:
            env = stack.enter_context(_ObservationAsScreen(task.make(), image=task.spaces.observation.kind == "image"))
        yield env


class _ObservationAsScreen(gym.ObservationWrapper):
    """Renders the latest observation, as a picture if it is an image and otherwise as text."""

    def __init__(self, env: gym.Env, *, image: bool) -> None:
        super().__init__(env)
        self._image = image
        self.metadata = {"render_fps": STEPS_A_SECOND} | env.metadata

    def observation(self, observation: Any) -> Any:
        self._latest = observation
        return observation

    def render(self) -> Any:
        return _as_picture(np.asarray(self._latest, float)) if self._image else _as_text(self._latest)


def _as_picture(array: np.ndarray) -> np.ndarray:
    """Scales an image observation to 0 to 255: in colour if it has three channels, and otherwise in grey."""
    if array.ndim == 3:
        array = np.moveaxis(array, int(np.argmin(array.shape)), -1)
        array = array if array.shape[-1] == 3 else array.mean(-1)
    return 255 * (array - array.min()) / (np.ptp(array) or 1)


def _as_text(observation: Any) -> np.ndarray:
    """Returns a picture of the observation written out as text."""
    page = Image.new("RGB", SIZE, PAPER)
    write(page, 12, 18, "This environment draws no picture. Its observation:", FAINT)
    with np.printoptions(precision=3, suppress=True):
        lines = textwrap.wrap(str(observation), LINE_LENGTH, max_lines=SIZE[1] // LINE_HEIGHT - 2)
    for row, line in enumerate(lines, 2):
        write(page, 12, 6 + LINE_HEIGHT * row, line, INK)
    return np.asarray(page)

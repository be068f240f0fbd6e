"""A short clip of a policy at play, for TensorBoard."""

import contextlib
import io
import itertools
import math
import random
import sys
import warnings
from collections.abc import Iterator

import numpy as np

from qcade.video.film import frame_rate, play, rendering_env, screen
from qcade.video.gif import write_gif
from qcade_core.config import RunConfig
from qcade_core.evaluation import Episode
from qcade_core.policy import Policy
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

SECONDS, MOST_FPS, LARGEST_SIDE = 6, 15, 320


def evaluation_clip(policy: Policy, task: Task, config: RunConfig) -> bytes | None:
    """A GIF of an episode's first seconds, or None where the environment cannot be drawn."""
    # A clip is a nicety: whatever goes wrong in a renderer must not end a run.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), _random_states_kept():
        return _record(policy, task, derive_seed(config.seed, "clip"), config.eval_epsilon)
    return None


def _record(policy: Policy, task: Task, seed: int, epsilon: float) -> bytes:
    with rendering_env(task) as env:
        fps = frame_rate(env)
        stride = math.ceil(fps / MOST_FPS)
        steps = play(policy, Episode(env, task.spaces, seed, epsilon))
        screens = (screen(env) for _ in itertools.islice(steps, 0, math.ceil(SECONDS * fps), stride))
        frames = (np.asarray(image.reduce(math.ceil(max(image.size) / LARGEST_SIDE))) for image in screens)
        write_gif(gif := io.BytesIO(), frames, fps / stride)
    return gif.getvalue()


@contextlib.contextmanager
def _random_states_kept() -> Iterator[None]:
    """Clips come on a timer, and a user's environment may draw from the global generators."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        yield

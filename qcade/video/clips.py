"""Records a short clip of a policy for TensorBoard."""

import contextlib
import io
import itertools
import math
import warnings

import numpy as np

from qcade.video.film import frame_rate, play, rendering_env, screen
from qcade.video.gif import write_gif
from qcade_core.config import RunConfig
from qcade_core.evaluation import Episode
from qcade_core.policy import Policy
from qcade_core.seeds import derive_seed, global_generators_kept
from qcade_core.task import Task

SECONDS, MOST_FPS, LARGEST_SIDE = 6, 15, 320


def evaluation_clip(policy: Policy, task: Task, config: RunConfig) -> bytes | None:
    """Returns a GIF of an episode's first seconds, or None if the environment cannot be drawn."""
    # A clip is optional, so an error in a renderer must not end the run.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), global_generators_kept():
        return _record(policy, task, derive_seed(config.seed, "clip"), config.eval_epsilon)
    return None


def _record(policy: Policy, task: Task, seed: int, epsilon: float) -> bytes:
    with rendering_env(task) as env:
        fps = frame_rate(env)
        stride = math.ceil(fps / MOST_FPS)
        steps = play(policy, Episode(env, task.spaces, seed, epsilon))
        screens = (screen(env) for _ in itertools.islice(steps, 0, math.ceil(SECONDS * fps), stride))
        frames = (np.asarray(image.reduce(math.ceil(max(image.size) / LARGEST_SIDE))) for image in screens)
        gif = io.BytesIO()
        write_gif(gif, frames, fps / stride)
    return gif.getvalue()

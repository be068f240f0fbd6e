"""Films an episode at true speed. Frames go straight to the file, so a long game needs no more memory than a short."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image

from qcade.video.gif import write_gif
from qcade.video.q_panel import ActionPanel
from qcade.video.variables import default_variables
from qcade_core.errors import UserError, require_extra
from qcade_core.evaluation import Episode, choose_actions
from qcade_core.policy import Policy
from qcade_core.storage.outputs import output_path, replacing
from qcade_core.task import Task

DEFAULT_FPS = 30
LEAST_SIDE = 400  # smaller pictures are enlarged, or players would blur them


class CannotRender(UserError):
    """Raised where an environment has no rgb_array render mode."""


def video_path(file: str | Path) -> Path:
    """Checks a video's file name, and that the package needed to write its format is installed."""
    path = output_path(file, ".mp4", ".gif")
    if path.suffix.lower() == ".mp4":
        require_extra("video", "An MP4 file", "imageio_ffmpeg")
    return path


def check_video_seconds(seconds: float | None, video: object) -> None:
    if seconds is not None and video is None:
        raise UserError("--video-seconds shapes a video. Add --video play.mp4")
    if seconds is not None and not 0 < seconds <= 10**6:
        raise UserError(f"--video-seconds must be above 0 and at most 1,000,000, not {seconds}.")


def film(
    policy: Policy, episode: Episode, path: Path, panel: ActionPanel | None = None, seconds: float | None = None
) -> None:
    """Films the episode, or its first `seconds`, and plays it to its end."""
    film_opening(policy, episode, path, panel, seconds)
    for _ in play(policy, episode):
        pass


def film_opening(
    policy: Policy, episode: Episode, path: Path, panel: ActionPanel | None = None, seconds: float | None = None
) -> None:
    """Plays and films the episode for at most `seconds`. Its environment must come from `rendering_env`."""
    fps, steps = frame_rate(episode.env), play(policy, episode)
    filmed = itertools.islice(steps, max(1, round(seconds * fps)) if seconds else None)
    frames = map(np.asarray, pictures(episode, filmed, panel))
    with replacing(path) as partial:
        if partial.suffix == ".gif":
            with partial.open("wb") as file:
                write_gif(file, frames, fps)
        else:
            _write_mp4(partial, frames, fps)


def play(policy: Policy, episode: Episode) -> Iterator[None]:
    """Plays the episode to its end, yielding once in every state so that the caller can draw it."""
    while not episode.done:
        yield
        episode.step(choose_actions(policy, [episode])[0])
    yield


@contextlib.contextmanager
def rendering_env(task: Task) -> Iterator[gym.Env]:
    """Yields a copy of the environment whose `render` returns pixels. Raises CannotRender if it has no such mode."""
    cannot = f"{task.name} cannot be filmed. Give it an rgb_array render_mode, or drop --video."
    with task.make() as plain:
        if "rgb_array" not in plain.metadata.get("render_modes", ()):
            raise CannotRender(cannot)
    try:
        # Otherwise pygame looks for a display and a sound card, and complains where there is none.
        with (
            default_variables(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy"),
            task.make(render_mode="rgb_array") as env,
        ):
            if env.render_mode != "rgb_array":
                raise CannotRender(cannot)
            yield env
    except gym.error.DependencyNotInstalled as error:
        raise UserError(f"{task.name} cannot be drawn: {error}") from None


def frame_rate(env: gym.Env) -> float:
    return env.metadata.get("render_fps") or DEFAULT_FPS


def screen(env: gym.Env) -> Image.Image:
    """Returns the environment's current picture in RGB."""
    pixels = np.asarray(env.render())
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        pixels = 255 * pixels
    return Image.fromarray(pixels.astype(np.uint8, copy=False)).convert("RGB")


def pictures(
    episode: Episode, steps: Iterable[None], panel: ActionPanel | None, least_side: int = LEAST_SIDE
) -> Iterator[Image.Image]:
    """Yields a picture of the episode for each item of `steps`, enlarged to at least `least_side`, beside the panel."""
    size = None
    for _ in steps:
        image = screen(episode.env)
        if size is None:
            zoom = math.ceil(least_side / max(image.size))
            size = (zoom * image.width, zoom * image.height)
        image = image.resize(size, Image.Resampling.NEAREST)
        yield panel.beside(image, episode) if panel else image


def _write_mp4(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    import imageio_ffmpeg

    first = next(frames)
    writer = imageio_ffmpeg.write_frames(
        str(path),
        (first.shape[1], first.shape[0]),
        fps=fps,
        codec="libx264",
        quality=None,
        macro_block_size=1,
        ffmpeg_log_level="error",
        # Players need even sides, and padding keeps the pixels sharp where scaling would not.
        output_params=["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-crf", "18", "-preset", "veryfast"],
    )
    with contextlib.closing(writer):
        writer.send(None)
        for frame in itertools.chain([first], frames):
            writer.send(frame)
    # The library ignores ffmpeg's exit status, and a file cut short by a full disk has no index.
    try:
        with contextlib.closing(imageio_ffmpeg.read_frames(str(path))) as reader:
            next(reader)
    except (OSError, RuntimeError):
        raise OSError("ffmpeg did not finish the file") from None

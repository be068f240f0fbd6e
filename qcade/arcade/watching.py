"""`qcade watch`: an agent plays in a window, at true speed, beside its Q-values."""

import functools
import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qcade.arcade.screens import visible_env
from qcade.arcade.window import LEAST_SIDE, Window, open_window
from qcade.runs.action_names import action_names
from qcade.runs.environments import Environment
from qcade.runs.loading import TrainedPolicy, load
from qcade.runs.scoring import rules
from qcade.runs.shipped import find_run, shipped_hint
from qcade.video.film import check_video_seconds, film_opening, frame_rate, pictures, play, video_path
from qcade.video.q_panel import ActionPanel, ProbabilityPanel, QPanel
from qcade_core.errors import UserError
from qcade_core.evaluation import Episode
from qcade_core.policy import QPolicy
from qcade_core.progress import printable
from qcade_core.shell import command_line
from qcade_core.storage.checkpoints import Kind
from qcade_core.storage.run_folder import RunFolder

KEYS = "Space pauses, N starts the next episode, and Esc quits."
SECONDS_BETWEEN_EPISODES = 1.0


def watch(
    run: str | os.PathLike[str],
    checkpoint: Kind | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    epsilon: float | None = None,
    video: str | Path | None = None,
    video_seconds: float | None = None,
    env: Environment | None = None,
    **code: Callable[..., Any],
) -> list[float]:
    """Shows a run's policy, or a shipped agent, until the window is closed. Returns the whole episodes' scores.

    A run that is still training plays each episode with its newest checkpoint. With `video`, the first episode goes
    to that file, and no window opens. `env` and `code` are as in `load`.
    """
    folder = RunFolder(find_run(run))
    if not folder.holds_run():
        raise UserError(f"{run} is not a run's folder, nor a shipped agent.{shipped_hint()}")
    check_video_seconds(video_seconds, video)
    newest = functools.partial(_newest_policy, folder, checkpoint, env, code)
    if video is not None:
        path, policy = video_path(video), newest()
        _, seed, epsilon = rules(policy.config, episodes, seed, epsilon)
        with visible_env(policy.task) as game:
            episode = Episode(game, policy.spaces, seed, epsilon)
            film_opening(policy, episode, path, _panel(policy, action_names(policy.task, game)), video_seconds)
        print(printable(f"{path} shows {episode.length:,} steps, with a score of {episode.score:,g}."))
        return [episode.score] if episode.done else []

    scores: list[float] = []
    command = command_line(["qcade", "watch", os.fspath(run), "--video", "agent.gif", "--video-seconds", "30"])
    with open_window(f"For a video instead:\n  {command}") as window:
        policy = newest()
        _, seed, epsilon = rules(policy.config, episodes, seed, epsilon)
        task = policy.task
        with visible_env(task) as game:
            names = action_names(task, game)
            print(KEYS, flush=True)
            for number in itertools.islice(itertools.count(1), episodes):
                episode = Episode(game, task.spaces, seed + number - 1, epsilon)
                title = f"qcade: {task.name}, after {policy.step:,} steps of training"
                _show(window, policy, episode, _panel(policy, names), title)
                outcome = "scored" if episode.done else "was left at"
                print(f"Episode {number} {outcome} {episode.score:,g} (checkpoint of step {policy.step:,})", flush=True)
                if episode.done:
                    scores.append(episode.score)
                    window.wait(SECONDS_BETWEEN_EPISODES)
                policy = newest()
    return scores


def _show(window: Window, policy: TrainedPolicy, episode: Episode, panel: ActionPanel | None, title: str) -> None:
    """Until the episode ends, or the user skips it."""
    for picture in pictures(episode, play(policy, episode), panel, LEAST_SIDE):
        window.show(picture, title if panel else f"{title}: score {episode.score:,g}")
        pressed = window.wait(1 / frame_rate(episode.env))
        if "space" in pressed:
            window.show(picture, f"{title} (paused)")
            while not {"space", "n"} & {*(pressed := window.wait_for_keys())}:
                pass
        if "n" in pressed:
            return


def _panel(policy: TrainedPolicy, names: list[str]) -> ActionPanel | None:
    if isinstance(policy.learned, QPolicy):
        return QPanel(policy.learned, names)
    return ProbabilityPanel(policy.probability_batch, names) if hasattr(policy, "probability_batch") else None


def _newest_policy(
    folder: RunFolder, checkpoint: Kind | None, env: Environment | None, code: dict[str, Any]
) -> TrainedPolicy:
    store = folder.checkpoints
    if not (store.paths("last") or store.paths("best")) and _is_training(folder):
        print(printable(f"{folder.path} is training, and has no checkpoint yet. Waiting for its first."), flush=True)
        while not store.paths("last") and _is_training(folder):
            time.sleep(0.2)
    if checkpoint is None and store.paths("last") and not folder.read_summary().get("finished"):
        checkpoint = "last"
    return load(folder.path, checkpoint, env=env, **code)


def _is_training(folder: RunFolder) -> bool:
    if not (folder.path / "run.lock").exists():
        return False
    try:
        with folder.locked():
            return False
    except UserError:
        return True

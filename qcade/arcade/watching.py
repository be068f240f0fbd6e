"""`qcade watch`: shows an agent playing in a window, at true speed, beside its Q-values."""

import functools
import itertools
import os
import time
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
    **code: Any,
) -> list[float]:
    """Shows a policy playing in a window. A run that is still training plays with its newest checkpoint.

    Args:
        run: A run's folder, or a shipped agent's name.
        checkpoint: "last" or "best". By default, "last" until the run has finished.
        episodes: How many episodes to play. By default, it plays until the window is closed.
        seed: Episode i is seeded with `seed + i`.
        epsilon: The share of random actions. By default, the run's `eval_epsilon`.
        video: A .gif or .mp4 file to film the first episode in. No window opens then.
        video_seconds: How much of that episode to film.
        env: The user's own environment, as for `qcade.load`.
        **code: Other keywords of `qcade.load`, such as `torso`, `env_kwargs` and `wrapper`.

    Returns:
        The scores of the episodes that were played to their end.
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
    """Shows one episode until it ends or the user skips it."""
    for picture in pictures(episode, play(policy, episode), panel, LEAST_SIDE):
        window.show(picture, title if panel else f"{title}: score {episode.score:,g}")
        pressed = window.wait(1 / frame_rate(episode.env))
        if "space" in pressed:
            window.show(picture, f"{title} (paused)")
            pressed = window.wait_for_keys("space", "n")
        if "n" in pressed:
            return


def _panel(policy: TrainedPolicy, names: list[str]) -> ActionPanel | None:
    if isinstance(policy.learned, QPolicy):
        return QPanel(policy.learned, names)
    return ProbabilityPanel(policy.probability_batch, names) if hasattr(policy, "probability_batch") else None


def _newest_policy(
    folder: RunFolder, checkpoint: Kind | None, env: Environment | None, code: dict[str, Any]
) -> TrainedPolicy:
    """Loads the run's current policy, waiting for the first checkpoint if the run has only just started."""
    store = folder.checkpoints
    if not (store.paths("last") or store.paths("best")) and _is_training(folder):
        print(printable(f"{folder.path} is training, and has no checkpoint yet. Waiting for its first."), flush=True)
        while not store.paths("last") and _is_training(folder):
            time.sleep(0.2)
    if checkpoint is None and store.paths("last") and not folder.read_summary().get("finished"):
        checkpoint = "last"
    return load(folder.path, checkpoint, env=env, **code)


def _is_training(folder: RunFolder) -> bool:
    """Returns whether a process holds the run's lock."""
    if not (folder.path / "run.lock").exists():
        return False
    try:
        with folder.locked():
            return False
    except UserError:
        return True

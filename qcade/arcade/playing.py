"""`qcade play`: lets the user play from the keyboard, beside the agent's score and the published human's."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

import gymnasium as gym
from PIL import Image

from qcade.arcade.keys import Keymap
from qcade.arcade.screens import visible_env
from qcade.arcade.window import LEAST_SIDE, Window, open_window
from qcade.runs.action_names import action_names
from qcade.video.drawing import ACCENT, FAINT, INK, MARGIN, PANEL_WIDTH, blank_panel, side_by_side, write
from qcade.video.film import frame_rate, pictures
from qcade_core.data.writer import DatasetWriter
from qcade_core.evaluation import Episode
from qcade_core.progress import printable
from qcade_core.task import Task

SCORE_PITCH, KEY_PITCH = 52, 20  # in pixels


def play_game(task: Task, rivals: dict[str, float], *, episodes: int | None, seed: int, record: str | None) -> None:
    """Lets the user play in a window, beside the `rivals`' scores. The games are saved in `record`."""
    with open_window("Play on a computer with a screen.") as window, contextlib.ExitStack() as stack:
        game = stack.enter_context(visible_env(task))
        keymap, scores = Keymap(action_names(task, game)), list[float]()
        if record is not None:
            game = stack.enter_context(_recording(game, task, record))
        for number in itertools.islice(itertools.count(1), episodes):
            board = _Scoreboard(({"your best": max(scores)} if scores else {}) | rivals, keymap)
            episode = Episode(game, task.spaces, seed + number - 1, epsilon=0)
            title = f"qcade: play {task.name}"
            screen = _play(window, episode, board, title)
            scores.append(episode.score)
            others = "".join(f"; {who} {score:,.6g}" for who, score in rivals.items())
            print(f"Game {number}: you {episode.score:,.6g}{others}", flush=True)
            if number != episodes:
                window.show(board.beside(screen, episode, "Game over. Enter plays again."), f"{title} (game over)")
                window.wait_for_keys("return", "enter")


@contextlib.contextmanager
def _recording(game: gym.Env, task: Task, folder: str) -> Iterator[gym.Env]:
    """Yields the game wrapped so that its steps are saved in `folder`."""
    writer = DatasetWriter(folder, f"{task.name} ({task.protocol}), played by a person", task.frame_stack)
    try:
        with writer:
            yield writer.record(game)
    finally:  # most games end with the window being closed
        print(printable(f"Recorded {writer.steps:,} steps in {folder}." if writer.steps else "Nothing was recorded."))


@dataclasses.dataclass(frozen=True)
class _Scoreboard:
    """Draws the panel with the scores and the keys."""

    rivals: dict[str, float]
    keymap: Keymap

    def beside(self, screen: Image.Image, episode: Episode, message: str) -> Image.Image:
        panel, right = blank_panel(screen), PANEL_WIDTH - MARGIN
        for row, (who, score) in enumerate(({"you": episode.score} | self.rivals).items()):
            ink, y = INK if row else ACCENT, 34 + SCORE_PITCH * row
            write(panel, MARGIN, y, who, ink, size=15)
            write(panel, right, y, f"{score:,.0f}" if abs(score) >= 1000 else f"{score:z.4g}", ink, size=28, right=True)
        legend = [*self.keymap.legend(), ("P", "pause"), ("Esc", "quit")]
        top = panel.height - KEY_PITCH * len(legend)
        write(panel, MARGIN, top - 2 * KEY_PITCH, message, ACCENT, size=15)
        for row, (key, meaning) in enumerate(legend):
            write(panel, MARGIN, top + KEY_PITCH * row, key, INK)
            write(panel, right, top + KEY_PITCH * row, meaning[:24], FAINT, right=True)
        return side_by_side(screen, panel)


def _play(window: Window, episode: Episode, board: _Scoreboard, title: str) -> Image.Image:
    """Lets the user play one game to its end, and returns its last screen."""
    keymap, period = board.keymap, 1 / frame_rate(episode.env)
    screens = pictures(episode, itertools.repeat(None), None, LEAST_SIDE)
    screen, paused = next(screens), keymap.idle is not None
    while not episode.done:
        message, state = ("Press a key to play.", " (press a key)") if paused else ("", "")
        window.show(board.beside(screen, episode, message), title + state)
        pressed = window.wait_for_keys() if paused or keymap.idle is None else window.wait(period)
        paused = "p" in pressed and not paused
        if paused:
            continue
        # In real time, a tap may be over before the step is due. In turns, each press is one move.
        for keys in [[key] for key in pressed] if keymap.idle is None else [window.held.union(pressed)]:
            action = keymap.action(keys, episode.info.get("action_mask"))
            if action is not None and not episode.done:
                episode.step(action)
                screen = next(screens)
    return screen

"""`qcade watch` and `qcade play`, on a virtual screen and with real key presses."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import ImageGrab

import qcade
from qcade.arcade import window
from qcade.arcade.watching import watch
from qcade.video.drawing import ACCENT, PANEL_WIDTH
from qcade_core.storage.run_folder import RunFolder

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield ":" + server.stdout.readline().strip()
        server.terminate()


@pytest.fixture
def screen(display, monkeypatch, tmp_path):
    monkeypatch.setenv("DISPLAY", display)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.chdir(tmp_path)


@contextlib.contextmanager
def command(*arguments):
    with subprocess.Popen([sys.executable, "-m", "qcade", *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def xdotool(*arguments):
    return subprocess.run(["xdotool", *arguments], capture_output=True, text=True).stdout


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def focus(title):
    """Waits for the window with this title, and returns a function that takes its picture."""
    search = ["search", "--onlyvisible", "--class", "qcade"]  # by name, xdotool cannot read SDL's encoding
    until(lambda: re.search(title, xdotool(*search, "getwindowname")))
    found = xdotool(*search).strip()
    xdotool("windowfocus", "--sync", found)
    place = dict(line.split("=") for line in xdotool("getwindowgeometry", "--shell", found).split())
    x, y, width, height = (int(place[name]) for name in ("X", "Y", "WIDTH", "HEIGHT"))
    return lambda: np.array(ImageGrab.grab((x, y, x + width, y + height), xdisplay=os.environ["DISPLAY"]))


def test_watch_follows_a_run_that_is_still_training(screen):
    folder = RunFolder(qcade.train("mario", steps=300, eval_episodes=0, out="run", quiet=True).path)
    folder.summary_file.unlink()
    folder.checkpoints.folder.rename("later")
    with contextlib.ExitStack() as training:
        training.enter_context(folder.locked())
        with command("watch", "run") as process:
            assert "Waiting for its first" in process.stdout.readline()
            Path("later").rename(folder.checkpoints.folder)
            picture = focus("mario, after 300 steps")
            xdotool("key", "space")
            focus("paused")
            assert (picture()[:, -PANEL_WIDTH:] == ACCENT).all(-1).any()
            training.close()
            qcade.train(resume="run", steps=700, quiet=True)
            xdotool("key", "n")
            focus("mario, after 700 steps")
            xdotool("key", "Escape")
            assert process.wait(60) == 0 and "checkpoint of step 300" in process.stdout.read()


def test_the_arrow_keys_move_pongs_paddle(screen):
    def paddle_height():
        court = picture()[110:575, 420:432]
        return np.flatnonzero((court[..., 1] > court[..., 0]).all(1)).mean()

    shutil.copytree(ROOT / "tests/stored_runs/format-1/atari", "run")
    config = RunFolder("run").read_config()
    RunFolder("run").write_config(config | {"max_episode_steps": 5000})
    with command("play", "run") as process:
        picture = focus("press a key")
        for key, has_arrived in (("Up", lambda: paddle_height() < 100), ("Down", lambda: paddle_height() > 380)):
            xdotool("keydown", key)
            until(has_arrived)
            xdotool("keyup", key)
        xdotool("key", "p")
        focus("press a key")
        xdotool("key", "q")
        assert process.wait(60) == 0


def test_your_score_stands_beside_the_agents_and_the_humans(screen):
    with command("play", str(ROOT / "tests/stored_runs/format-1/atari"), "--episodes", "1") as process:
        focus("press a key")
        xdotool("key", "space")
        assert process.stdout.read() == "Game 1: you 0; the agent 0; the published human 14.6\n"


def test_a_game_without_an_idle_action_takes_one_move_for_each_press(screen):
    with command("play", "CliffWalking-v1") as process:
        focus("play CliffWalking")
        xdotool("key", "Up", "x", *["Right"] * 11, "Down")
        assert process.stdout.readline() == "Game 1: you -13\n"
        focus("game over")
        xdotool("key", "Return")
        focus("play CliffWalking-v1$")
        xdotool("key", "Escape")
        assert process.wait(60) == 0


def test_your_games_are_recorded_even_if_you_quit(screen):
    minari = pytest.importorskip("minari")
    with command("play", "CliffWalking-v1", "--record", "mine") as process:
        picture = focus("play CliffWalking")
        for key in ("Up", "Right", "Left"):
            before = picture()
            xdotool("key", key)
            until(lambda before=before: (picture() != before).any())
        xdotool("key", "Escape")
        assert process.stdout.read() == "Recorded 3 steps in mine.\n"
    (episode,) = minari.MinariDataset("mine/data")
    assert (episode.actions.tolist(), episode.observations.tolist()) == ([0, 1, 3], [36, 24, 25, 24])
    assert episode.truncations[-1]


class Blind(gym.Env):
    """Draws nothing, and shuts pygame down on closing, as many environments do."""

    metadata = {"render_fps": 4}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return self.count, 1.0, self.count == 8, False, {}

    def close(self):
        window.pygame.quit()


def test_any_environment_is_shown_at_its_true_speed(screen, monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            assert window.pygame.display.get_driver() == "x11"
            self.now += seconds

    run = qcade.train(Blind, steps=20, eval_episodes=0, quiet=True)
    monkeypatch.setattr(window, "time", clock := Clock())
    assert watch(run, env=Blind, episodes=2) == [8, 8]
    assert clock.now == pytest.approx(2 * (9 / 4 + 1))
    assert "SDL_VIDEODRIVER" not in os.environ


def test_without_a_display_the_offered_command_makes_a_video(cli, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")  # which SDL falls back on
    qcade.train("mario", steps=300, eval_episodes=0, out="run", quiet=True)
    status, _, errors = cli("watch", "run")
    assert status == 2 and "no display" in errors and "no display" in cli("play", "mario")[2]
    assert cli(*errors.splitlines()[-1].split()[1:])[0] == 0
    assert Path("agent.gif").read_bytes().startswith(b"GIF89a")
    assert "nor a shipped agent" in cli("watch", "nothing")[2]

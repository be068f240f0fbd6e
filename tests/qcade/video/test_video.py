"""Videos show the episode that was scored, at true speed; clips never harm a run."""

import importlib.util
import io
import json
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence

import qcade
from qcade.runs.action_names import action_names
from qcade.runs.configuration import plan_run
from qcade.video.clips import evaluation_clip
from qcade.video.drawing import ACCENT, PANEL_WIDTH
from qcade.video.film import film, rendering_env
from qcade.video.gif import write_gif
from qcade.video.q_panel import BAR_LEFT, BAR_WIDTH, ProbabilityPanel, QPanel
from qcade_core.evaluation import Episode, evaluate
from qcade_core.policy import Policy, QPolicy


class Fixed(QPolicy):
    def q_batch(self, observations):
        return np.tile(np.arange(self.spaces.action.count, dtype=float), (len(observations), 1))

    def arrays(self):
        return {}


class Lamp(gym.Env):
    """Brightens at each of its 20 steps. Its picture has odd sides, and drawing it uses global generators."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Discrete(21), gym.spaces.Discrete(2, start=5)

    def __init__(self, render_mode=None, breaks_at=None):
        self.render_mode, self.breaks_at = render_mode, breaks_at

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return self.count, float(action), self.count == 20, False, {}

    def render(self):
        random.random(), np.random.random()
        if self.count == self.breaks_at:
            raise RuntimeError("the renderer broke")
        return np.full((35, 45, 3), 10 * self.count, np.uint8)


def player(env, **flags):
    plan = plan_run(env, flags)
    return Fixed(plan.task.spaces), plan.task, plan.config


def filmed(policy, task, path, seed, epsilon, q_panel=False, seconds=None):
    with rendering_env(task) as env:
        episode = Episode(env, task.spaces, seed, epsilon)
        film(policy, episode, path, QPanel(policy, action_names(task, env)) if q_panel else None, seconds)
    return episode


def read_gif(file):
    with Image.open(file) as gif:
        shown = [(np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)]
    return [frame for frame, _ in shown], [delay for _, delay in shown]


def test_gif_keeps_every_pixel_and_the_true_speed():
    rng = np.random.default_rng(0)
    palette = rng.integers(256, size=(200, 3), dtype=np.uint8)
    frames = [palette[rng.integers(200, size=(30, 40))]]
    for index in range(14):
        frames.append(frames[-1].copy())
        frames[-1][index : 2 * index, 5:9] = palette[index]
    write_gif(file := io.BytesIO(), iter(frames), 15)
    shown, delays = read_gif(file)
    np.testing.assert_array_equal(shown, frames)
    assert sum(delays) == 1000


def test_gif_drops_frames_that_browsers_would_slow_down():
    write_gif(file := io.BytesIO(), (np.full((4, 4, 3), i, np.uint8) for i in range(120)), 120)
    delays = read_gif(file)[1]
    assert min(delays) >= 20 and abs(sum(delays) - 1000) <= 10


def test_mp4_has_every_frame_at_the_true_rate(tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    policy, task, _ = player(Lamp)
    episode = filmed(policy, task, tmp_path / "-a b.mp4", 0, 0)
    metadata, *frames = ffmpeg.read_frames(str(tmp_path / "-a b.mp4"))
    assert (metadata["fps"], metadata["size"], episode.score) == (10, (406, 316), 120)
    np.testing.assert_allclose([frame[0] for frame in frames], np.arange(21) * 10, atol=3)


def test_atari_is_in_colour_and_is_the_scored_game(tmp_path):
    policy, task, _ = player("ALE/MsPacman-v5", max_episode_steps=110, preset="laptop")
    episode = filmed(policy, task, tmp_path / "game.gif", 3, 0.5, q_panel=True, seconds=1)
    frames, delays = read_gif(tmp_path / "game.gif")
    assert 0 < episode.score == evaluate(policy, task, 1, 3, 0.5).mean
    assert (len(frames), sum(delays), frames[0].shape) == (15, 1000, (420, 320 + PANEL_WIDTH, 3))
    assert np.ptp(frames[-1][:, :320], axis=2).max() > 100


@pytest.mark.parametrize(("game", "rows"), [("AirRaid", 250), ("Carnival", 214)])
def test_tall_screens_keep_their_shape(tmp_path, game, rows):
    policy, task, _ = player(game, max_episode_steps=2, preset="laptop")
    filmed(policy, task, tmp_path / "game.gif", 0, 0)
    assert read_gif(tmp_path / "game.gif")[0][0].shape == (2 * rows, 2 * 160, 3)


def test_a_policy_without_q_values_is_filmed_but_has_no_panel(tmp_path):
    class Rule(Policy):
        arrays = dict

        def act_batch(self, observations, action_masks):
            return np.zeros(len(observations), int)

    task = player(Lamp)[1]
    assert filmed(Rule(task.spaces), task, tmp_path / "a.gif", 0, 0).score == 100
    with pytest.raises(qcade.UserError, match="no Q-values"):
        filmed(Rule(task.spaces), task, tmp_path / "b.gif", 0, 0, q_panel=True)


def test_a_probability_is_its_share_of_a_whole_bar():
    task = player(Lamp)[1]
    panel = ProbabilityPanel(lambda observation, mask: np.array([[0.2, 0.8]]), ["a", "b"])
    picture = np.array(panel.beside(Image.new("RGB", (1, 1)), Episode(task.make(), task.spaces, 0, 0)))
    lit = (picture[:, 1 + BAR_LEFT :][:, :BAR_WIDTH] == ACCENT).all(-1)
    assert lit.sum(1).max() == pytest.approx(0.8 * BAR_WIDTH, abs=2)


def test_actions_have_their_names():
    for env, names in (("Breakout", ["noop", "fire", "right", "left"]), (Lamp, ["action 5", "action 6"])):
        task = player(env, preset="laptop")[1]
        assert action_names(task, task.make()) == names


def test_filming_changes_no_score_and_a_play_loop_scores_the_same(cli):
    qcade.train("mario", steps=2000, eval_episodes=0, out="run", quiet=True)
    scoring = ["eval", "run", "--episodes", 4, "--seed", 7, "--json"]
    for epsilon in (0.6, 0):
        plain = json.loads(cli(*scoring, "--epsilon", epsilon)[1])
        shown = cli(*scoring, "--epsilon", epsilon, "--video", "a.gif", "--q-panel", "--video-seconds", 2)[1]
        assert json.loads(shown) == plain | {"video": "a.gif"}

    policy = qcade.load("run")
    env, score, done = policy.make_env(), 0, False
    observation, info = env.reset(seed=7)
    while not done:
        observation, reward, terminated, truncated, info = env.step(policy.act(observation, info.get("action_mask")))
        score, done = score + reward, terminated or truncated
    assert score == plain["returns"][0]


def test_a_failed_film_leaves_the_old_file(tmp_path):
    policy, task, _ = player(Lamp, env_kwargs={"breaks_at": 5})
    (path := tmp_path / "old.gif").write_text("old")
    with pytest.raises(RuntimeError, match="broke"):
        filmed(policy, task, path, 0, 0)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


class Unlit(Lamp):
    metadata = {"render_modes": []}  # noqa: RUF012


def test_an_environment_that_cannot_draw_is_refused(tmp_path):
    policy, task, config = player(lambda: Unlit())
    with pytest.raises(qcade.UserError, match="cannot be filmed"):
        filmed(policy, task, tmp_path / "a.gif", 0, 0)
    assert evaluation_clip(policy, task, config) is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--video", "a.avi"], ".mp4 or .gif"),
        (["--video", "a.mp4"], "[video]"),
        (["--q-panel"], "--video"),
        (["--video", "a.gif", "--video-seconds", "nan"], "above 0"),
    ],
)
def test_mistakes_are_refused_first(cli, monkeypatch, arguments, words):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    status, _, errors = cli("eval", "run", *arguments)
    assert status == 2 and words in errors and not list(Path().iterdir())


@pytest.mark.parametrize("breaks_at", [-1, 3])
def test_a_clip_neither_raises_nor_moves_the_random_state(breaks_at):
    arguments = player(Lamp, env_kwargs={"breaks_at": breaks_at})
    before = random.getstate(), np.random.get_state()
    clip = evaluation_clip(*arguments)
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)
    assert clip is None if breaks_at > 0 else len(read_gif(io.BytesIO(clip))[0]) == 21


def test_a_run_logs_its_clip_to_tensorboard(tmp_path):
    qcade.train(Lamp, steps=100, eval_episodes=1, out=tmp_path, quiet=True)
    (events,) = tmp_path.glob("events.out.*")
    assert b"eval/clip" in events.read_bytes() and b"GIF89a" in events.read_bytes()

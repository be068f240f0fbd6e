import contextlib
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import QUICK_ATARI, advance_to, flags, last, metrics, same_weights

import qcade
from dqn.config import DQNConfig
from dqn.envs import atari
from dqn.envs.resizing import resize
from dqn.learner import DQNLearner
from qcade.runs.configuration import plan_run
from qcade.runs.environments import find_game
from qcade_core import evaluation
from qcade_core.evaluation import evaluate
from qcade_core.interrupts import EnvThreads
from qcade_core.policy import QPolicy
from qcade_core.task import Parallelism


@pytest.mark.parametrize(
    ("name", "sticky"), [("Pong", 0), ("pong", 0), ("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)]
)
def test_ten_steps_are_forty_frames(name, sticky):
    plan = plan_run(name, {})
    assert (plan.task.name, plan.config.sticky_actions) == ("Pong", sticky)
    with plan.task.make() as env:
        _, first = env.reset(seed=0)
        *_, info = [env.step(0) for _ in range(10)][-1]
    assert info["episode_frame_number"] - first["episode_frame_number"] == 40


def test_every_game_has_each_spelling():
    assert len(atari.titles()) == 104
    for title in atari.titles():
        rom = find_game(title).rom
        spellings = [rom, rom.replace("_", " ").title(), f"ALE/{title}-v5", f"{title}NoFrameskip-v4"]
        assert {find_game(spelling).rom for spelling in spellings} == {rom}
    assert find_game("ALE/TicTacToe3D-v5").rom == "tic_tac_toe_3d"
    assert find_game("Blackjack-v1") is None


def test_a_spelling_overrides_the_presets_protocol():
    assert plan_run("Pong", {"preset": "btr"}).config.sticky_actions == 0.25
    assert plan_run("PongNoFrameskip-v4", {"preset": "btr"}).config.sticky_actions == 0


class ThreeLives:
    """Stands in for ALE: each step pays and costs a life."""

    def __init__(self):
        self.script = iter([(4, 2), (7, 1), (10, 0), (0, 3)])

    def reset(self, seed):
        return np.zeros((1, 1, 84, 84), np.uint8), {"lives": np.array([3])}

    def recv(self):
        reward, lives = np.array(next(self.script))[:, None]
        return np.zeros((1, 1, 84, 84), np.uint8), reward, lives == 0, np.array([False]), {"lives": lives}


@pytest.mark.parametrize("life_ends_return", [False, True])
def test_scores_are_raw_and_of_whole_games(life_ends_return, monkeypatch):
    monkeypatch.setattr(atari.GameRules, "emulator", lambda *_: ThreeLives())
    envs = atari.AtariVectorEnv(
        atari.GameRules("any", DQNConfig(clip_rewards=True, life_ends_return=life_ends_return), 9), 1, 1, 0
    )
    envs.reset(0)
    steps = [envs.recv() for _ in range(4)]
    assert [step.finished.scores.tolist() for step in steps] == [[], [], [21], []]
    assert [step.rewards[0] for step in steps] == [1, 1, 1, 0]
    assert [step.terminated[0] for step in steps[:3]] == [life_ends_return, life_ends_return, True]
    assert [step.is_transition[0] for step in steps] == [True, True, True, False]


def test_the_default_keeps_the_sizes_of_rewards():
    def learned(**flags):
        return atari.training_rewards(np.array([-900.0, -4, 0, 25]), plan_run("Skiing", flags).config).tolist()

    assert learned() == [-30, -2, 0, 5]
    assert learned(clip_rewards=True) == [-1, -1, 0, 1]
    assert learned(compress_rewards=False) == learned(clip_rewards=False, compress_rewards=False) == [-900, -4, 0, 25]
    assert learned(preset="dqn2015", compress_rewards=True) == [-30, -2, 0, 5]
    with pytest.raises(qcade.UserError, match="Turn one off"):
        learned(clip_rewards=True, compress_rewards=True)


@pytest.mark.parametrize("side", [16, 48, 80, 160])
def test_a_resized_pixel_is_the_mean_of_its_area(side):
    screens = np.random.default_rng(0).integers(256, size=(2, 21, 10, 3), dtype=np.uint8)
    means = screens.repeat(side, 1).reshape(2, side, 21, 10, 3).mean(2)
    means = means.repeat(side, 2).reshape(2, side, side, 10, 3).mean(3)
    assert abs(resize(screens, side) - means).max() < 0.501


@pytest.mark.parametrize(("game", "side"), [("Seaquest", 48), ("AirRaid", 48), ("Seaquest", 84)])
def test_a_colour_frame_is_the_screen_made_smaller(game, side):
    with plan_run(game, {"frame_size": side}).task.make(render_mode="rgb_array") as env:
        frames, _ = env.reset(seed=0)
        assert frames.shape == (4, side, side, 3)
        assert abs(frames[-1] - resize(env.render()[None], side)[0].astype(int)).mean() < 1.5


def test_a_run_scores_the_first_steps_of_a_game_and_eval_all_of_them(cli):
    settings = flags(**QUICK_ATARI, steps=50, eval_episodes=2, eval_episode_steps=20)
    assert "each scored for its first 20 steps" in cli("train", "--env", "Boxing", "--out", "run", *settings)[1]
    final = json.loads(Path("run/summary.json").read_text())["evaluation"]
    assert (final["lengths"], final["truncated"]) == ([20, 20], [True, True])
    again = json.loads(cli("eval", "run", "--episode-steps", 20, "--seed", final["seed"], "--json")[1])
    assert (again["lengths"], again["returns"]) == ([20, 20], final["returns"])
    assert qcade.evaluate("run", 1).lengths == [50]
    assert cli("eval", "run", "--episode-steps", -1)[0] == 2


class Idle(QPolicy):
    def q_batch(self, observations):
        return np.eye(self.spaces.action.count)[[0] * len(observations)]

    def arrays(self):
        return {}


def test_a_game_that_never_ends_is_cut_off():
    task = plan_run("Breakout", {"max_episode_steps": 1000}).task
    result = evaluate(Idle(task.spaces), task, 1, seed=0, epsilon=0)
    assert (result.returns, result.lengths, result.truncated) == ([0], [1000], [True])


@pytest.mark.parametrize(("cores", "most"), [(0, 3), (1, 1), (2, 2)])
def test_games_emulated_at_once_keep_to_the_cores_and_play_as_they_do_alone(cores, most):
    task, under_way = plan_run("ALE/Assault-v5", {"max_episode_steps": 150}).task, []
    games = set()

    def send(env, action):
        task.parallelism.send(env, action)
        games.add(env.unwrapped)
        under_way.append(sum(game._is_stepping for game in games))

    alone, together = (
        evaluate(
            Idle(task.spaces), dataclasses.replace(task, parallelism=Parallelism(3, send=how)), 4, 0, 0.9, cores=cores
        )
        for how in (None, send)
    )
    assert together == alone and len(set(alone.returns)) > 1
    assert max(under_way) == most


def test_an_evaluation_can_be_interrupted_while_its_games_step():
    task = plan_run("Pong", {}).task

    def send(env, action):
        task.parallelism.send(env, action)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(
            Idle(task.spaces), dataclasses.replace(task, parallelism=Parallelism(1, send=send)), 1, seed=0, epsilon=0
        )


def test_a_bad_action_raises_where_ale_would_hang():
    with plan_run("Pong", {}).task.make() as env:
        env.reset()
        with pytest.raises(qcade.UserError, match="not in Discrete"):
            env.step(6)


def test_acting_learning_and_evaluation_see_the_same_input():
    plan = plan_run("Pong", QUICK_ATARI | {"noop_max": 0, "num_envs": 1, "warmup_steps": 99, "device": "cpu"})
    with contextlib.closing(DQNLearner(plan.config, plan.task)) as learner, plan.task.make() as env:
        played = [env.reset(seed=0)[0]]
        for step in range(30):
            assert np.array_equal(learner.replay.newest_observations()[0], played[-1])
            assert np.array_equal(learner._stack.observations[0], played[-1])
            advance_to(learner, step + 1)
            played.append(env.step(learner.replay.state()["actions"][step])[0])
        slots, batch = learner.update.sample()
    assert np.array_equal(batch.observations, np.array(played)[slots])
    inputs = learner.trainer.averaged_network.inputs
    halved = inputs(batch.observations, torch.bfloat16).float()
    torch.testing.assert_close(halved, learner.trainer.online_network.inputs(batch.observations), rtol=2**-7, atol=0)
    assert np.allclose(
        learner.policy().q_batch(batch.observations.numpy()),
        learner.trainer.averaged_network(batch.observations).q,
        atol=1e-5,
    )


@pytest.mark.parametrize("preset", ["laptop", "gpu", "dqn2013", "dqn2015", "c51", "qrdqn", "iqn", "rainbow", "btr"])
def test_preset_trains_saves_loads_and_evaluates(preset, cli):
    settings = flags(**QUICK_ATARI, steps=64, update_every=8, eval_episodes=0)
    assert cli("train", "--env", "Breakout", "--preset", preset, "--out", "run", *settings)[0] == 0
    assert metrics("run")[-1]["train/n_updates"] >= 3
    status, out, _ = cli("eval", "run", "--episodes", 1, "--json")
    assert (status, json.loads(out)["lengths"]) == (0, [50])


def test_rules_come_from_the_checkpoint_and_a_resume_starts_new_games(cli, tmp_path):
    settings = flags(**QUICK_ATARI, steps=60, eval_episodes=1, eval_epsilon=0.3)
    cli("train", "--env", "ALE/Pong-v5", "--full-action-space", "--out", "run", *settings)
    before = last("run").training["learner"]["replay"]
    assert "new episodes start" in cli("train", "--resume", "run", "--steps", 80)[1]
    after, seam = last("run").training["learner"]["replay"], 2 * before["rows_written"]
    assert after["fates"][seam - 4 : seam + 2].tolist() == [2, 2, 0, 0, 2, 2]  # no window crosses the gap,
    assert after["ages"][seam - 2 : seam + 4].tolist() == [3, 3, 0, 0, 1, 1]  # and no stack
    assert json.loads((tmp_path / "run/summary.json").read_text())["frames"] == 320

    (tmp_path / "run/config.toml").write_text('env = "Breakout"')
    result = json.loads(cli("eval", "run", "--json")[1])
    assert (result["env"], result["epsilon"]) == ("Pong", 0.3)
    assert "sticky actions 0.25" in result["protocol"]
    assert qcade.load("run").make_env().action_space.n == 18


def test_a_seed_fixes_an_atari_run_despite_the_threads(tmp_path):
    for name in "ab":
        qcade.train("ALE/Breakout-v5", out=tmp_path / name, steps=150, eval_episodes=0, device="cpu", **QUICK_ATARI)
    assert same_weights(tmp_path / "a", tmp_path / "b")


def test_a_runs_evaluations_keep_to_its_cores(tmp_path, monkeypatch):
    pools = []
    monkeypatch.setattr(evaluation, "usable_cores", lambda: 8)
    monkeypatch.setattr(evaluation, "EnvThreads", lambda size: pools.append(size) or EnvThreads(size))
    qcade.train("Pong", out=tmp_path / "run", steps=50, eval_episodes=2, device="cpu", **QUICK_ATARI)
    assert not pools  # one core needs none


@pytest.mark.parametrize(("game", "rows"), [("Pong", 210), ("Carnival", 214), ("AirRaid", 250)])
def test_a_game_is_rendered_in_its_true_shape(game, rows):
    with plan_run(game, {}).task.make(render_mode="rgb_array") as env:
        env.reset(seed=0)
        assert env.render().shape == (rows, 160, 3)


def test_the_papers_presets_are_the_papers_agents():
    c51, rainbow, iqn = (plan_run("Pong", {"preset": preset}).config for preset in ("c51", "rainbow", "iqn"))
    assert [(config.v_min, config.v_max, config.grow_support) for config in (c51, rainbow)] == [(-10, 10, False)] * 2
    assert (iqn.sticky_actions, iqn.noop_max) == (0.25, 0)

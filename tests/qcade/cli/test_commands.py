import json
import subprocess
import sys
import tomllib

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import ROOT, Counter, Side, flags, last, metrics, same_weights, start

import qcade
from qcade.runs import presets
from qcade.runs.configuration import config_from_dict, plan_run
from qcade.runs.environments import make_task
from qcade_core.config import RunConfig
from qcade_core.evaluation import evaluate
from qcade_core.policy import QPolicy

POLE = [
    "--env",
    "CartPole-v1",
    *flags(steps=1500, eval_episodes=2, eval_every=500, log_every=250, device="cpu"),
]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name an environment"),
        ("--env Pnog", "Did you mean Pong"),
        ("--env ALE/Brekout-v5", "ALE/Breakout-v5"),
        ("--env Taxi-v3", "Taxi-v4"),
        ("--env Pong-v4", "ALE/Pong-v5"),
        ("--env Joust", "cannot load Joust"),
        ("--env Pendulum-v1", "continuous action space"),
        ("--env nowhere:Thing-v0", "Cannot import nowhere"),
        ("--env Pong --gama 0.9", "Did you mean --gamma"),
        ("--env Pong --gamma 1.5", "--gamma must be a number from 0 to 1"),
        ("--env Pong --lr nan", "--lr must be a number"),
        ("--env Pong --steps 1.5", "--steps must be a whole number"),
        ("--env Pong --num-envs 0", "--num-envs"),
        ("--env Pong --preset rainbo", "Did you mean rainbow"),
        ("--env Pong --replay-size 2e9", "lower --replay-size"),
        ("--env Pong --double --munchausen", "Turn one off"),
        ("--env Pong --preset dqn2013 --double", "second network"),
        ("--env Pong --loss squared", "without --returns scalar"),
        ("--env Pong --spectral-norm", "--torso impala"),
        ("--env Pong --torso nature --frame-size 16", "too small"),
        ("--env Pong --algo q-learning", "Use dqn"),
        ("--env ALE/Pong-v5 --sticky-actions 0", "use --env Pong"),
        ("--env CartPole-v1 --frame-size 64", "Atari games only"),
        ("--env CartPole-v1 --env-kwargs size=5", "does not take --env-kwargs"),
        ("--env CartPole-v1 --returns c51 --v-min 3 --v-max 1", "below --v-max"),
        ("--env CartPole-v1 --config none.toml", "Cannot read none.toml"),
        ("--env FrozenLake-v1 --env-kwargs is_slippery=no", "is_slippery=false"),
        ("--env CartPole-v1 --start-e 1", "--epsilon-start"),
        ("--env FrozenLake-v1 --dueling", "a setting of --algo dqn"),
        ("--resume nowhere", "holds no run"),
        pytest.param(
            "--env Pong --device cuda",
            "no cuda device",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has one"),
        ),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(arguments, message, cli, tmp_path):
    status, out, err = cli("train", *arguments.split())
    assert (status, out) == (2, "")
    assert message in err and err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_run_from_start_to_evaluation(cli, tmp_path):
    status, out, _ = cli("train", *POLE)
    run = tmp_path / "runs/CartPole-v1-1"
    assert status == 0
    for promise in (
        "preset mlp",
        "cpu",
        "GB",
        "tensorboard --logdir runs",
        "2 fresh episodes",
        "qcade eval runs",
    ):
        assert promise in out
    summary = json.loads((run / "summary.json").read_text())
    assert summary.keys() >= {"steps", "updates", "episodes", "seconds", "steps_per_second", "score"}
    tags = {"rollout/ep_rew_mean", "rollout/ep_len_mean", "rollout/exploration_rate", "time/fps"}
    tags |= {"train/loss", "train/mean_q", "train/held_out_q", "eval/mean_reward"}
    assert metrics(run)[-1].keys() >= tags | {"step", "seconds"}
    events = EventAccumulator(str(run)).Reload().Tags()
    assert set(events["scalars"]) >= tags and "settings" in events["tensors"]

    again = json.loads(cli("eval", run, "--json", "--seed", summary["evaluation"]["seed"])[1])
    assert (again["mean"], again["checkpoint"]) == (summary["score"], "best")
    best = max(row.get("eval/mean_reward", 0) for row in metrics(run))
    assert next(row for row in metrics(run) if row["step"] == again["step"])["eval/mean_reward"] == best

    stored = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    assert "already holds a run" in cli("train", *POLE, "--out", run)[2]
    assert all(file.read_bytes() == content for file, content in stored.items())


def test_a_seed_fixes_a_run_across_processes(cli, tmp_path):
    cli("train", *POLE, "--out", "first")
    process = start("--config", tmp_path / "first/config.toml", "--out", tmp_path / "repeat")
    cli("train", *POLE, "--out", "other", "--seed", 1)
    assert process.wait() == 0, process.stdout.read()
    assert same_weights("first", "repeat") and not same_weights("first", "other")


def test_defaults_then_preset_then_file_then_flags(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text("gamma = 0.5\nn-step = 2\nsteps = 1e6", encoding="utf-8-sig")
    config = plan_run("CartPole-v1", {"gamma": "0.25", "warmup_steps": "1_000"}, file).config
    assert (config.gamma, config.n_step, config.steps, config.warmup_steps) == (0.25, 2, 10**6, 1000)
    assert (config.dueling, config.noisy) == (True, False)


@pytest.mark.parametrize(
    ("preset", "flags", "double", "munchausen"),
    [
        ("btr", {"double": True}, True, False),
        ("btr", {"double": False}, False, True),
        ("rainbow", {"munchausen": "true"}, False, True),
    ],
)
def test_double_and_munchausen_replace_each_other_in_a_preset(preset, flags, double, munchausen):
    config = plan_run("Pong", {"preset": preset} | flags).config
    assert (config.double, config.munchausen) == (double, munchausen)


def test_a_users_own_n_discount_and_optimism_count_from_the_start():
    mine = {"n_step": 2, "gamma": 0.9, "optimism": 1}
    default, own = (plan_run("Pong", {"preset": "laptop"} | flags).config for flags in ({}, mine))
    assert default.longest_window > default.n_step and default.early_gamma > 0 and default.optimism_steps > 0
    assert (own.longest_window, own.early_gamma, own.optimism_steps) == (2, 0, 0)


def test_minutes_alone_lift_the_step_budget(tmp_path):
    assert plan_run("Acrobot-v1", {"minutes": 1, "steps": 5}).config.steps == 5
    run = qcade.train("Acrobot-v1", minutes=0.01, out=tmp_path, eval_episodes=0)
    assert "steps" not in tomllib.loads((tmp_path / "config.toml").read_text())
    assert run.summary["seconds"] >= 0.6 and run.score is None


def test_stop_at_score(tmp_path):
    assert qcade.train(lambda: Counter(5), stop_at_score=5, eval_every=80, out=tmp_path).summary["steps"] == 80


@pytest.mark.parametrize("name", presets.descriptions())
def test_every_preset_is_valid_and_described(name, cli):
    assert config_from_dict(presets.read_preset(name)).steps
    assert presets.descriptions()[name] in cli("list", "presets")[1]


def test_a_run_that_cannot_learn_says_so_first(cli):
    status, out, _ = cli("train", "--env", "CartPole-v1", "--steps", 1, "--eval-episodes", 1)
    assert status == 0 and out.index("will not learn") < out.index("Trained for")


def test_a_nan_reward_is_named_and_the_steps_before_it_are_saved(cli):
    settings = flags(num_envs=1, warmup_steps=100, eval_every=500, eval_episodes=1, env_kwargs="nan_after=1200")
    status, _, err = cli("train", "--env", "toys:Counter-v0", "--out", "run", *settings)
    assert status == 1 and "a reward of nan" in err
    assert last("run").metadata["step"] == 1200
    assert np.isfinite(qcade.load("run", "last").q_values([0])).all()


def test_help_and_tables_never_import_torch(tmp_path):
    script = f"""
import contextlib, sys
from qcade.cli import main
with contextlib.suppress(SystemExit):
    main(["train", "--help"])
assert main(["train", "--env", "mario", "--steps", "1000", "--out", {str(tmp_path)!r}]) == 0
assert main(["eval", {str(tmp_path)!r}]) == main(["solve", "mario"]) == main(["list", "games"]) == 0
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "--no-dueling" in result.stdout


class Constant(QPolicy):
    def q_batch(self, observations):
        return np.zeros((len(observations), 2))

    def arrays(self):
        return {}


class ShortOrLong(Counter):
    def reset(self, *, seed=None, options=None):
        self.length = 10 if seed % 2 else 1
        return super().reset(seed=seed)


@pytest.mark.parametrize("episodes", [4, 40])
def test_evaluation_does_not_favour_short_episodes(episodes):
    task = make_task(ShortOrLong, RunConfig())
    assert evaluate(Constant(task.spaces), task, episodes, seed=0, epsilon=0).mean == 5.5


def test_own_image_environment_and_torso(tmp_path, cli):
    class Flat(torch.nn.Module):
        def forward(self, x):
            return x.relu().view(len(x), -1)

    def torso(shape):
        return torch.nn.Sequential(torch.nn.Conv2d(shape[0], 4, 3), torch.nn.BatchNorm2d(4), Flat())

    run = qcade.train(Side, torso=torso, out="run", steps=1500, warmup_steps=100, eval_episodes=10)
    assert run.score == 1
    env = (policy := qcade.load(run, env=Side, torso=torso)).make_env()
    assert env.step(policy.act(env.reset(seed=3)[0]))[1] == 1
    assert qcade.evaluate(policy, episodes=3).returns == [1, 1, 1]
    assert qcade.train(Side, torso=torso, resume=run, steps=1600).summary["steps"] >= 1600
    assert "torso=" in cli("eval", "run")[2]
    with pytest.raises(qcade.UserError, match="env="):
        qcade.load(run, torso=torso).make_env()
    with pytest.raises(qcade.UserError, match=r"the network \(torso, sizes and memory\) that the run was trained with"):
        qcade.load(run, torso=lambda: torch.nn.Identity())


@pytest.mark.parametrize(("size", "torso"), [(10, "fine"), (40, "pooled")])
def test_images_get_a_torso_that_fits(size, torso, cli):
    arguments = flags(env_kwargs=f"size={size}", steps=600, warmup_steps=100, eval_episodes=5)
    out = cli("train", "--env", "toys:Side-v0", *arguments)[1]
    assert f"{torso} torso" in out and "Score 1 ± 0" in out


def test_dqn_obeys_action_masks_and_a_run_keeps_its_model(tmp_path):
    """`bad` would pay most if it were on offer in b, and it is an error there."""
    model = tmp_path / "model file.csv"
    model.write_text("state,action,next_state,probability,reward\na,bad,b,1,5\na,fine,b,1,0\nb,fine,a,1,-1\n")
    run = qcade.train(model, algo="dqn", gamma=0.5, steps=8000, target_every=80, eval_episodes=1, out=tmp_path / "run")
    model.unlink()
    policy = qcade.load(run, "last")
    assert policy.q_values(0) == pytest.approx([6, 1], abs=0.2)
    assert policy.q_values(1) == pytest.approx([-np.inf, 2], abs=0.2)
    assert policy.make_env().reset()[0] == 0
    repeat = qcade.train(config=run.path / "config.toml", steps=10, out=tmp_path / "repeat")
    assert repeat.summary["env"] == "model file.csv"


def test_dqn_takes_tuple_observations(tmp_path):
    policy = qcade.load(qcade.train("Blackjack-v1", algo="dqn", steps=6000, eval_episodes=0, out=tmp_path))
    assert (policy.act((20, 6, 0)), policy.act((11, 10, 0))) == (0, 1)
    assert isinstance(policy.make_env().observation_space, gym.spaces.Tuple)


def test_a_diverged_loss_stops_the_run_and_saves_no_nan(cli):
    settings = flags(warmup_steps=100, eval_every=96, eval_episodes=1, lr=1e12, steps=2000)
    status, _, err = cli("train", "--env", "CartPole-v1", "--out", "run", *settings, "--no-layer-norm")
    assert status == 1 and "lower --lr" in err
    assert all(np.isfinite(array).all() for array in last("run").policy.values())

import json

import numpy as np
import onnxruntime
import pytest
from logs import chain, chain_log
from toys import same_weights

import qcade

CLONE = {"algo": "cloning", "mlp_layers": (8,), "hidden": 8, "batch_size": 8, "steps": 16, "quiet": True}


def test_a_run_without_an_environment_is_reported_exported_and_scored_later(cli, tmp_path):
    run = qcade.train(data=chain_log(tmp_path / "log.npz"), out="run", **CLONE)
    assert run.score is None and run.summary["data"]["steps"] == 300
    assert cli("report", "run")[0] == 0
    assert "-> logits" in cli("export", "run", "policy.onnx")[1]
    (logits,) = onnxruntime.InferenceSession("policy.onnx").run(["logits"], {"observations": np.array([2])})[0]
    assert np.exp(logits) / np.exp(logits).sum() == pytest.approx(qcade.load(run).probabilities(2), abs=1e-6)
    status, _, errors = cli("eval", "run")
    assert status == 2 and "--env" in errors
    assert qcade.evaluate(run, 1, env=chain()).lengths == [100]


def test_an_environment_only_watches(tmp_path):
    settings = CLONE | {"data": chain_log(tmp_path / "log.npz"), "eval_every": 8}
    watched = qcade.train(chain(), out=tmp_path / "watched", eval_episodes=2, **settings)
    assert same_weights(watched, qcade.train(out=tmp_path / "alone", **settings))
    assert watched.score > 0 and watched.summary["evaluation"]["checkpoint"] == "last"


def test_a_run_notices_that_its_data_has_changed_and_follows_it_when_it_moves(cli, tmp_path):
    qcade.train(data=chain_log(tmp_path / "log.npz"), out="run", **CLONE)
    (tmp_path / "log.npz").rename("moved.npz")
    assert "no longer at" in cli("train", "--resume", "run", "--steps", 24)[2]
    chain_log(tmp_path / "log.npz", reward_unit=2)
    assert "has changed" in cli("train", "--resume", "run", "--steps", 24)[2]
    assert cli("train", "--resume", "run", "--steps", 24, "--data", "moved.npz")[0] == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["steps"] == 24


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ("--algo dqn --data log.npz", "use cloning, offline-q or model-based"),
        ("--algo cloning --env mario", "Add --data"),
        ("--algo cloning", "--data"),
        ("--data log.npz --eval-episodes 5", "Name one with --env"),
        ("--data log.npz --epsilon-end 0.5", "no effect with --data"),
        ("--data log.npz --algo offline-q --update-every 2", "no effect on --algo offline-q"),
        ("--data absent.csv", "There is no"),
    ],
)
def test_mistakes_name_their_cure(arguments, cure, cli, tmp_path):
    chain_log(tmp_path / "log.npz")
    status, _, errors = cli("train", *arguments.split())
    assert status == 2 and cure in errors and not (tmp_path / "runs").exists()


def test_an_atari_recording_holds_each_frame_once_and_sets_the_games_rules(cli, tmp_path):
    small = {"frame_size": 32, "max_episode_steps": 6, "torso": "small", "hidden": 8, "sparse_pixels": False}
    teacher = {"algo": "policy-gradient", "num_envs": 1, "rollout_steps": 4, "steps": 4, "eval_episodes": 0}
    assert qcade.train("Pong", out="teacher", quiet=True, **teacher, **small).summary["updates"] > 0
    assert cli("record", "teacher", "games", "--episodes", 2)[0] == 0
    del small["frame_size"]
    run = qcade.train(data="games", out="pupil", algo="cloning", steps=4, batch_size=4, quiet=True, **small)
    assert qcade.load(run).spaces.observation.shape == (4, 32, 32) and qcade.evaluate(run, 1, env="Pong").lengths == [6]


def test_a_log_does_not_overwrite_the_users_own_estimate_file(cli, tmp_path):
    (tmp_path / "estimate.csv").write_text("my own figures")
    status, _, errors = cli("train", "--data", chain_log(tmp_path / "log.npz"), "--out", ".")
    assert status == 2 and "would be overwritten" in errors
    assert (tmp_path / "estimate.csv").read_text() == "my own figures"


def test_a_run_on_a_dataframe_resumes_when_it_is_given_again(firm, tmp_path):
    settings = CLONE | {"data": firm.log(300), "columns": firm.columns}
    whole = qcade.train(out=tmp_path / "whole", **settings | {"steps": 32})
    cut = qcade.train(out=tmp_path / "cut", **settings)
    with pytest.raises(qcade.UserError, match="Give it again"):
        qcade.train(resume=cut, steps=32)
    with pytest.raises(qcade.UserError, match="has changed"):
        qcade.train(resume=cut, steps=32, data=firm.log(300, seed=1))
    assert same_weights(whole, qcade.train(resume=cut, steps=32, data=firm.log(300), quiet=True))


def test_the_command_takes_the_columns_roles_and_says_how_to_decide(cli, firm):
    firm.log(50).to_csv("log.csv", index=False)
    given = ["train", "--data", "log.csv", "--algo", "model-based", "--features", "plan", "zip", "--columns"]
    status, out, _ = cli(*given, "action=offer", "reward=revenue", "--out", "run")
    assert status == 0 and "qcade predict run" in out and qcade.load("run").spaces.headings == ["plan", "zip"]
    assert "ROLE=NAME" in cli(*given, "offer")[2]

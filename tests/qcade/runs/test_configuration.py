"""What a run's settings and environment mean, today and for ever."""

import argparse
import dataclasses
import json
import re

import gymnasium as gym
import numpy as np
import pytest
from toys import ROOT, TINY

import qcade
import tabular
from qcade.cli import train
from qcade.runs import presets
from qcade.runs.configuration import plan_run
from qcade.runs.spelling import CLEANRL, STABLE_BASELINES3
from qcade_core.storage.run_folder import read_toml

STORED = sorted((ROOT / "tests/stored_runs").glob("format-*/*/config.toml"))


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.parent.name)
def test_a_stored_config_takes_nothing_from_a_preset(file, monkeypatch, tmp_path):
    monkeypatch.setattr(presets, "FOLDER", tmp_path)  # no preset is left
    stored, config = read_toml(file), plan_run(None, {}, file).config
    fields = {name: field for name, field in config.fields().items() if name not in stored}
    defaults = {name: {} if field.default is dataclasses.MISSING else field.default for name, field in fields.items()}
    if stored["env"] != "Pong" and stored.pop("frame_stack", None):
        defaults["frame_stack"] = None
    if tabular.is_model_file(stored["env"]):
        stored["env_kwargs"], defaults["max_episode_steps"] = {"format_1": True}, 100
    expected = {name: value for name, value in (defaults | stored).items() if value is not None}
    assert config.to_dict() == json.loads(json.dumps(expected))


def test_another_preset_cannot_pass_for_having_changed_a_stored_config():
    with pytest.raises(qcade.UserError, match="preset has no effect"):
        plan_run(None, {"preset": "rainbow"}, STORED[0])


@pytest.mark.parametrize(
    ("env", "flags"),
    [
        ("CartPole-v1", {"rmsprop_decay": 0.9}),
        ("CartPole-v1", {"kappa": 2, "loss": "squared"}),
        ("CartPole-v1", {"kappa": 2, "returns": "c51"}),
        ("CartPole-v1", {"target_every": 50, "target_tau": 0.1}),
        ("CartPole-v1", {"early_n_step": 2, "n_step": 3}),
        ("CartPole-v1", {"mlp_layers": "8", "torso": "custom"}),
        ("FrozenLake-v1", {"centre_inputs": True, "algo": "dqn"}),
    ],
)
def test_a_flag_without_effect_is_refused(env, flags):
    with pytest.raises(qcade.UserError, match=f"^--{next(iter(flags)).replace('_', '-')} (has no effect|acts on)"):
        plan_run(env, flags)


def test_a_part_may_be_turned_off_where_it_could_not_act():
    config = plan_run("Pong", {"returns": "scalar", "optimism": "0", "frame_stack": 1, "motion": False}).config
    assert (config.optimism, config.motion) == (0, False)


@pytest.mark.parametrize(
    ("shape", "preset"),
    [((24, 160, 3), "pixels"), ((3, 24, 160), "pixels"), ((32, 32), "pixels"), ((31, 28, 3), "boards"),
     ((9, 9, 119), "boards"), ((119, 9, 9), "boards")],
)  # fmt: skip
@pytest.mark.parametrize("frame_stack", [1, 4])
def test_an_images_area_tells_a_screen_from_a_board(shape, preset, frame_stack):
    class Blank(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 255, shape, np.uint8), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(shape, np.uint8), {}

        def step(self, action):
            return np.zeros(shape, np.uint8), 0.0, True, False, {}

    assert plan_run(Blank, {"frame_stack": frame_stack}).config.preset == preset


def test_the_rules_of_a_game_with_arguments_are_changed_as_the_error_says():
    with pytest.raises(qcade.UserError, match=r"means --no-full-action-space\. .* full_action_space, in --env-kwargs"):
        plan_run("Pong", {"env_kwargs": {"difficulty": 1}, "full_action_space": True})
    kwargs = {"difficulty": 1, "full_action_space": True, "repeat_action_probability": 0.25}
    config = plan_run("Pong", {"env_kwargs": kwargs}).config
    assert (config.full_action_space, config.sticky_actions) == (True, 0.25)


@pytest.fixture(scope="module")
def train_flags():
    train.add_arguments(parser := argparse.ArgumentParser())
    return set(parser._option_string_actions)


@pytest.mark.parametrize("name", STABLE_BASELINES3 | CLEANRL)
def test_other_libraries_names_point_to_flags_that_exist(name, train_flags):
    with pytest.raises(qcade.UserError, match=r"(Stable-Baselines3|CleanRL)'s name") as refusal:
        plan_run("CartPole-v1", {name: 1})
    advice = str(refusal.value).partition("Use ")[2]
    assert set() < set(re.findall(r"--[\w-]+", advice)) <= train_flags


@pytest.mark.parametrize("kwargs", [{"map_name": None}, {"costs": {1: 2}}])
def test_arguments_that_cannot_be_stored_are_refused_with_the_cause(kwargs):
    with pytest.raises(qcade.UserError, match="cannot hold None"):
        plan_run("FrozenLake-v1", {"env_kwargs": kwargs})


def lake(is_slippery=True):
    return gym.make("FrozenLake-v1", is_slippery=is_slippery)


def renamed_lake(**kwargs):
    return lake(**kwargs)


@pytest.mark.parametrize(
    ("trained_on", "named"), [("FrozenLake-v1", "frozenlake"), (lake, renamed_lake), ("FrozenLake-v1", lake)]
)
def test_arguments_follow_their_environment_under_another_name(trained_on, named, tmp_path):
    run = qcade.train(trained_on, env_kwargs={"is_slippery": False}, steps=100, eval_episodes=0, out=tmp_path)
    assert len(qcade.load(run, env=named).make_env().unwrapped.P[0][0]) == 1


def test_a_resume_with_a_renamed_function_keeps_the_arguments(tmp_path):
    run = qcade.train(lake, env_kwargs={"is_slippery": False}, steps=100, eval_episodes=0, out=tmp_path)
    assert "is_slippery=False" in qcade.train(renamed_lake, resume=run, steps=200).summary["protocol"]


def test_a_model_is_learned_at_its_own_discount(tmp_path):
    mdp = tabular.MDP([[[1.0]]], [[2.0]], gamma=0.9)
    run = qcade.train(mdp.make_env, steps=50_000, eval_episodes=0, out=tmp_path)
    assert qcade.load(run).q_values(0) == pytest.approx([20], abs=0.01)


def test_a_long_chains_goal_is_within_its_time_limit(tmp_path):
    rows = [f"{state},go,{state + 1},1,{100 if state == 148 else 0}" for state in range(149)]
    (file := tmp_path / "chain.csv").write_text("\n".join(["state,action,next_state,probability,reward", *rows]))
    assert qcade.train(file, steps=1000, eval_episodes=1, out=tmp_path / "run").score == 100


def test_a_policy_refuses_to_act_on_nan_or_with_nothing_legal(tmp_path):
    policy = qcade.load(qcade.train("CartPole-v1", steps=10, eval_episodes=0, out=tmp_path, **TINY))
    for observation in ([np.nan, 0, 0, 0], [0, np.inf, 0, 0]):
        with pytest.raises(qcade.UserError, match="finite"):
            policy.act(observation)
    with pytest.raises(qcade.UserError, match="at least one"):
        policy.act([0, 0, 0, 0], [0, 0])

"""A user's environment trains as it is written."""

import functools
import json
import os
import random
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from cues import QUICK, Cue, Shop, Slow, doubled
from gymnasium import spaces
from toys import ROOT, Counter, flags, last, metrics, same_weights

import qcade
import tabular
from qcade.runs.configuration import plan_run


@pytest.fixture
def train(tmp_path):
    def run(env, out="run", **settings):
        return qcade.train(env, out=tmp_path / out, **QUICK | settings)

    return run


@pytest.mark.parametrize("frame_stack", [None, 2])
def test_nested_observations_and_several_levers_train_resume_film_and_export(frame_stack, train, cli, tmp_path):
    whole, cut = (
        train("cues:Shop", "whole", frame_stack=frame_stack),
        train("cues:Shop", frame_stack=frame_stack, steps=230),
    )
    status, out, _ = cli("train", "--resume", cut.path, "--env", "cues:Shop", "--steps", QUICK["steps"])
    assert status == 0 and "left out, as not numbers: note" in out
    assert whole.score == 10 and same_weights(whole, cut)
    policy = qcade.load(whole, env=Shop)
    observation, _ = (env := policy.make_env()).reset(seed=5)
    assert env.step(policy.act(observation))[1] == 1
    assert cli("eval", whole.path, "--env", "cues:Shop", "--episodes", 1, "--video", "shop.gif", "--q-panel")[0] == 0
    if frame_stack:
        onnxruntime = pytest.importorskip("onnxruntime")
        qcade.export(policy, tmp_path / "shop.onnx")
        parts = {"day": observation["day"], "shelf.0": observation["shelf"][0], "shelf.1": observation["shelf"][1]}
        inputs = {f"observations.{name}": part[None] for name, part in parts.items()}
        (q,) = onnxruntime.InferenceSession(tmp_path / "shop.onnx").run(None, inputs)
        assert q[0] == pytest.approx(policy.q_values(observation), abs=1e-4)


def test_a_dict_of_discrete_parts_gets_a_table(tmp_path):
    class Keyed(Cue):
        observation_space = spaces.Dict(cue=spaces.Discrete(3), odd=spaces.Discrete(2))

        def show(self):
            return {"cue": self.cue, "odd": self.time % 2}

    policy = qcade.load(qcade.train(Keyed, steps=1000, gamma=0, eval_episodes=0, out=tmp_path))
    assert (policy.config.algo, policy.act({"cue": 2, "odd": 1})) == ("q-learning", 2)


class Guarded(Cue):
    """Action 2 is illegal on odd steps."""

    def legal(self):
        return np.array([1, 1, 1 - self.time % 2], np.int8)

    def step(self, action):
        assert self.legal()[action]
        return super().step(action)


MASKS = {
    "from step only": {"info": lambda self: {"action_mask": self.legal()} if self.time % 2 else {}},
    "info, plural": {"info": lambda self: {"action_masks": self.legal().tolist()}},
    "a list": {"info": lambda self: {"legal_actions": np.flatnonzero(self.legal()).tolist()}},
    "ones and zeros under a list's name": {"info": lambda self: {"valid_actions": self.legal()}},
    "beside another mask": {"info": lambda self: {"mask": np.ones(3)}, "legal_actions_mask": Guarded.legal},
    "nested": {
        "observation_space": spaces.Dict(
            cue=Cue.observation_space, rules=spaces.Dict(legal_actions=spaces.MultiBinary(3))
        ),
        "show": lambda self: {"cue": Cue.show(self), "rules": {"legal_actions": self.legal()}},
    },
    "a method": {"action_masks": lambda self: self.legal().astype(bool)},
    "an attribute": {"action_mask": property(Guarded.legal)},
    "in the observation": {
        "observation_space": spaces.Dict(observation=Cue.observation_space, action_mask=spaces.MultiBinary(3)),
        "show": lambda self: {"observation": Cue.show(self), "action_mask": self.legal()},
    },
}


@pytest.mark.parametrize("convention", MASKS)
def test_no_illegal_action_is_sent(convention, train):
    env = type("Masked", (Guarded,), MASKS[convention])
    assert train(lambda: gym.wrappers.RecordEpisodeStatistics(env()), steps=200, eval_epsilon=0.5).summary["finished"]


@pytest.mark.parametrize("wrapper", ["FlattenObservation", "FrameStackObservation(3)"])
def test_a_mask_in_the_observation_is_found_under_wrappers(wrapper, train):
    env = type("Masked", (Guarded,), MASKS["in the observation"])
    assert train(env, wrapper=f"gymnasium.wrappers:{wrapper}", steps=120).summary["finished"]


def test_a_mask_beneath_a_wrapper_that_renumbers_the_actions_is_refused(train):
    env = type("Masked", (Guarded,), MASKS["a method"])
    with pytest.raises(qcade.UserError, match="changes the actions"):
        train(lambda: gym.wrappers.TransformAction(env(), lambda action: 2 - action, None))


def test_a_rule_sees_the_mask_and_must_obey_it():
    env = type("Masked", (Guarded,), MASKS["a method"])
    assert qcade.evaluate(lambda _, info: np.flatnonzero(info["action_mask"])[-1], 2, env=env).lengths == [10, 10]
    with pytest.raises(qcade.UserError, match="illegal"):
        qcade.evaluate(lambda *_: 2, env=env)


def test_a_mask_that_first_comes_late_in_training_is_obeyed(train):
    class Late(Guarded):
        total = 0

        def legal(self):
            return super().legal() if self.total > 40 else np.ones(3)

        def info(self):
            self.total += 1
            return {"action_mask": self.legal()} if self.total > 40 else {}

    assert train(Late, steps=300).summary["finished"]


SLIPS = {
    "takes no seed": {"reset": lambda self: Cue.reset(self)[0]},
    r"reset\(\) must return": {"reset": lambda self, seed=None, options=None: Cue.reset(self, seed=seed)[0]},
    r"step\(\) must return": {"step": lambda self, action: (self.show(), 0, False, {})},
    "has shape": {"observation_space": spaces.Box(0, 1, (4,))},
    "NaN": {"step": lambda self, action: (self.show(), np.nan, False, False, {})},
    "one number": {"step": lambda self, action: (self.show(), [1, 2], False, False, {})},
    "allows nothing": {"info": lambda self: {"action_mask": [0, 0, 0]}},
    "from gymnasium.spaces": {"action_space": 2},
    "has 2 entries": {"info": lambda self: {"action_mask": [1, 1]}},
}


@pytest.mark.parametrize("message", SLIPS)
def test_a_slip_is_named_before_anything_is_written(message, train, tmp_path):
    with pytest.raises(qcade.UserError, match=message):
        train(lambda: gym.wrappers.TimeLimit(type("Slip", (Cue,), SLIPS[message])(), 50))
    assert not list(tmp_path.iterdir())


def test_the_advice_for_continuous_actions_works(cli):
    wrapper = cli("train", "--env", "Pendulum-v1")[2].split('"')[1]
    assert cli("train", "--env", "Pendulum-v1", "--wrapper", wrapper, "--steps", 20, "--out", "run")[0] == 0
    assert cli("eval", "run", "--episodes", 1)[0] == 0


def test_an_unknown_id_points_to_the_module_form(cli):
    assert "MODULE:ID" in cli("train", "--env", "yard_envs/Shelf-v0")[2]


SHARED = Cue()


@pytest.mark.parametrize("env", [Cue(), lambda: SHARED, "cues:Cue", f"{ROOT / 'tests/support/cues.py'}:Cue"])
def test_every_way_of_handing_it_over_gives_the_same_run(env, train):
    assert same_weights(train(env, steps=150), train(Cue, "class", steps=150))


def test_a_model_can_be_handed_over(tmp_path):
    mdp = tabular.MDP([[[1.0]]], [[2.0]], gamma=0.5)
    run = qcade.train(mdp, steps=5000, eval_episodes=1, out=tmp_path)
    assert qcade.load(run).q_values(0) == pytest.approx([4], abs=0.01)
    assert qcade.evaluate(run, 1, env=mdp).mean == run.score


class HoldsAPort(Cue):
    port = threading.Lock()

    def __init__(self):
        super().__init__()
        if not self.port.acquire(blocking=False):
            raise OSError("Address already in use")

    def close(self):
        self.port.release()


class OneSimulator(Cue):
    simulator: dict = {}  # noqa: RUF012
    time = property(lambda self: self.simulator["time"], lambda self, time: self.simulator.update(time=time))

    def show(self):
        return super().show() * (1 + self.time / 100)


class LocksLate(Cue):
    port, holds = threading.Lock(), False

    def reset(self, *, seed=None, options=None):
        self.holds = self.holds or self.port.acquire(blocking=False)
        if not self.holds:
            raise BlockingIOError
        return super().reset(seed=seed)

    def close(self):
        if self.holds:
            self.port.release()


def uncopyable():
    env = Cue()
    env.connection = threading.Lock()
    return env


@pytest.mark.parametrize("make", [lambda: HoldsAPort, lambda: OneSimulator, lambda: LocksLate, uncopyable])
def test_one_copy_is_enough(make, train, tmp_path):
    settings = {name: value for name, value in QUICK.items() if name != "num_envs"}
    run = qcade.train(make(), out=tmp_path / "one", eval_every=155, **settings)
    assert run.score == 10 and {row.get("rollout/ep_len_mean", 10) for row in metrics(run)} == {10}
    assert not HoldsAPort.port.locked()
    with pytest.raises(qcade.UserError, match="allows one copy"):
        train(make())


def test_running_statistics_carry_over_to_evaluation_and_scores_stay_raw(train):
    class Far(Cue):
        def show(self):
            return 1000 + super().show()

    def make():
        return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Far()))

    run = train(make)
    assert run.score == pytest.approx(10) == qcade.evaluate(run, 3, env=make).mean
    assert last(run).metadata["statistics"][1]["count"] < QUICK["steps"] * 1.2  # evaluation has not moved them


class Careless(Cue):
    def show(self):
        self.cue = (random.randrange(3) + np.random.randint(3)) % 3
        return super().show()


def test_a_seed_fixes_an_environment_that_draws_from_the_global_generators(train):
    before = random.getstate()
    whole, cut = train(Careless, "whole", steps=200), train(Careless, steps=130)
    assert same_weights(whole, qcade.train(Careless, resume=cut, steps=200)) and random.getstate() == before
    assert qcade.evaluate(lambda *_: 0, env=Careless) == qcade.evaluate(lambda *_: 0, env=Careless)


def test_a_tuple_stays_a_tuple(train):
    def make(goal, path):
        assert (goal, path) == ((1, (2, 3)), [4])
        return Cue()

    run = train(make, env_kwargs={"goal": (1, (2, 3)), "path": [4]}, steps=20)
    assert qcade.train(make, resume=run, steps=40).summary["finished"]


def test_a_dicts_keys_may_come_in_another_order(train):
    class Reordered(Shop):
        observation_space = spaces.Dict(list(Shop.observation_space.items())[::-1])

    run = train(Shop, steps=150)
    assert qcade.evaluate(run, 3, env=Reordered) == qcade.evaluate(run, 3, env=Shop)


def test_processes_are_chosen_by_measuring():
    slow = functools.partial(Slow, 0.02)
    assert plan_run(slow, {}).task.make_remote
    assert (
        not plan_run(slow, {"steps": 100}).task.make_remote
        and not plan_run(slow, {"env_processes": "off"}).task.make_remote
    )


def test_one_slow_first_step_starts_no_processes():
    class Compiles(Slow):
        def step(self, action):
            result, self.seconds = super().step(action), 0
            return *result[:2], True, *result[3:]

    assert plan_run(lambda: Compiles(0.05), {}).task.make_remote is None


def test_processes_give_the_same_run_and_pass_errors_on(train):
    small = {"steps": 150, "num_envs": 2, "eval_episodes": 2, "env_kwargs": {"seconds": 0}}
    here, there = (train(Slow, choice, env_processes=choice, **small) for choice in ("off", "on"))
    assert same_weights(here, there) and here.score == there.score
    assert metrics(here)[-1]["info/pid"] == os.getpid() != metrics(there)[-1]["info/pid"]
    with pytest.raises(KeyError, match="fell over"):
        train(Slow, env_processes="on", **small | {"env_kwargs": {"seconds": 0, "fails_at": 8}})


@pytest.mark.parametrize(("length", "steps"), [(None, 2000), (10, 64)])
def test_start_up_and_evaluation_are_in_proportion(length, steps, tmp_path):
    made = []
    qcade.train(
        lambda: made.append(Counter(length)) or made[-1], steps=steps, warmup_steps=steps, out=tmp_path, quiet=True
    )
    assert sum(env.total for env in made) <= 3.5 * steps


def test_wrappers_by_name_and_as_functions(train, cli):
    assert (
        cli(
            "train",
            "--env",
            "cues:Cue",
            "--wrapper",
            "cues:doubled",
            "--wrapper",
            "cues:doubled(factor=5)",
            "--out",
            "named",
            *flags(**{k: v for k, v in QUICK.items() if k != "quiet"}),
        )[0]
        == 0
    )
    assert json.loads(cli("eval", "named", "--env", "cues:Cue", "--env-kwargs", "prize=3", "--json")[1])["mean"] == 300
    run = train("cues:Cue", wrapper=doubled)
    assert run.score == 20 == qcade.evaluate(run, 2, env="cues:Cue", wrapper=doubled).mean
    with pytest.raises(qcade.UserError, match="Pass them again"):
        qcade.evaluate(run, env="cues:Cue")
    stock = train(Cue, "stock", wrapper=gym.wrappers.NormalizeObservation, steps=20)
    assert isinstance(qcade.load(stock, env=Cue).make_env().env, gym.wrappers.NormalizeObservation)


def test_a_stored_wrapper_runs_only_when_the_user_names_it(cli):
    cli("train", "--env", "CartPole-v1", "--wrapper", "cues:doubled", "--steps", 20, "--out", "run")
    for command in (
        ["eval", "run"],
        ["train", "--resume", "run", "--steps", 60],
        ["train", "--config", "run/config.toml"],
        ["train", "--init-from", "run"],
    ):
        assert "add --wrapper cues:doubled" in cli(*command)[2]
        assert cli(*command, "--wrapper", "cues:doubled")[0] == 0


def test_a_run_starts_from_anothers_policy_in_a_changed_environment(train, tmp_path):
    first = train(Cue, mlp_layers=[24])
    second = qcade.train(Cue, env_kwargs={"prize": 1000}, init_from=first, steps=200, lr=1e-5, out=tmp_path / "second")
    assert second.score == 10_000 and second.summary["training_score"] > 8_000
    with pytest.raises(qcade.UserError, match="other observations"):
        qcade.train("CartPole-v1", init_from=first)


def test_a_rule_is_scored_on_the_same_seeds(train):
    policy = qcade.load(train(Shop, steps=110), env=Shop)
    as_rule = qcade.evaluate(lambda observation, info: policy.act(observation), env=Shop, episodes=5, seed=3)
    assert as_rule == qcade.evaluate(policy, 5, seed=3) and len(set(as_rule.returns)) > 1


@pytest.mark.parametrize(
    ("env", "settings", "sticky"),
    [
        (lambda: gym.wrappers.FrameStackObservation(gym.make("ALE/Breakout-v5", obs_type="grayscale"), 2), {}, 0.25),
        ("Breakout", {"env_kwargs": {"mode": 4}}, 0),
    ],
)
def test_a_game_that_the_user_built_gets_the_atari_recipe(env, settings, sticky):
    plan = plan_run(env, settings | {"preset": "laptop", "num_envs": 1})
    config, task = plan.config, plan.task
    assert (task.family, config.sticky_actions, task.spaces.shape) == (
        "atari",
        sticky,
        (4, config.frame_size, config.frame_size),
    )
    envs = task.make_vector(1, 1, 0)
    envs.reset(0)
    for _ in range(100):  # serves, and never moves
        before = envs._envs[0].info["episode_frame_number"]
        envs.send(np.array([1]))
        if (step := envs.recv()).terminated[0]:
            break
    assert step.terminated[0] and not envs.done[0]  # a lost life
    assert envs._envs[0].info["episode_frame_number"] - before == 4


def test_a_sweep_varies_the_environments_arguments(cli):
    arguments = ["--envs", "cues:Cue", "--wrapper", "cues:doubled", "--grid", "env-kwargs.prize=1,7", "--out", "out"]
    assert cli("sweep", *arguments, "--steps", 100, "--eval-episodes", 2)[0] == 0
    one, seven = (json.loads(Path(f"out/Cue/prize={p}/seed-0/summary.json").read_text())["score"] for p in (1, 7))
    assert seven == 7 * one > 0
    assert "2 finished" in cli("sweep", *arguments, "--steps", 100, "--eval-episodes", 2)[1]


def test_a_game_is_scored_whole_and_raw_under_the_usual_wrappers():
    class ClipRewardEnv(gym.RewardWrapper):
        def reward(self, reward):
            return np.sign(reward)

    def make():
        return ClipRewardEnv(gym.make("ALE/SpaceInvaders-v5"))

    assert qcade.evaluate(lambda *_: 1, 1, env=make, max_episode_steps=250).mean >= 15  # a few invaders, at 5 and up

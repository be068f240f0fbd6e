"""A user's environment trains as it is written."""

import json
import random
import sys
import threading
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from cues import QUICK, Cue, Shop, doubled
from gymnasium import spaces
from lever import Lever
from toys import ROOT, Counter, flags, metrics, same_weights

import qcade
import tabular
from qcade.runs.configuration import plan_run
from qcade_core.evaluation import score_text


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


MISTAKES = {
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


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_before_anything_is_written(message, train, tmp_path):
    with pytest.raises(qcade.UserError, match=message):
        train(lambda: gym.wrappers.TimeLimit(type("Mistaken", (Cue,), MISTAKES[message])(), 50))
    assert not list(tmp_path.iterdir())


def test_the_advice_for_continuous_actions_works(cli):
    wrapper = cli("train", "--env", "Pendulum-v1")[2].split('"')[1]
    assert cli("train", "--env", "Pendulum-v1", "--wrapper", wrapper, "--steps", 20, "--out", "run")[0] == 0
    assert cli("eval", "run", "--episodes", 1)[0] == 0


def test_an_unknown_id_points_to_the_module_form(cli):
    assert "MODULE:ID" in cli("train", "--env", "yard_envs/Shelf-v0")[2]


def test_an_id_that_its_module_has_not_registered_is_explained(cli, monkeypatch):
    assert "cues does not register 'Lift-v0'" in cli("train", "--env", "cues:Lift-v0")[2]
    monkeypatch.setitem(sys.modules, "gym.envs.registration", types.SimpleNamespace(registry={"Lift-v0": None}))
    assert "registered with the old gym" in cli("train", "--env", "cues:Lift-v0")[2]


def test_large_scores_are_written_in_full():
    assert [score_text(1234567.8, 1283.2), score_text(-0.5, 0.12345)] == ["1,234,568 ± 1,283", "-0.5 ± 0.123"]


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


@pytest.mark.parametrize(("length", "steps"), [(None, 2000), (10, 64)])
def test_start_up_and_evaluation_are_in_proportion(length, steps, tmp_path):
    made = []
    qcade.train(
        lambda: made.append(Counter(length)) or made[-1], steps=steps, warmup_steps=steps, out=tmp_path, quiet=True
    )
    assert sum(env.total for env in made) <= 6.5 * steps  # a verdict takes two episodes, and two at random


def test_evaluations_reuse_their_copies_and_all_are_closed(tmp_path):
    class Costly(Lever):
        def __init__(self):
            super().__init__()
            events.append("made")

        def close(self):
            events.append("closed")

    made = []
    for every in (600, 100):
        events = []
        qcade.train(Costly, steps=600, eval_every=every, eval_episodes=4, out=tmp_path / str(every), quiet=True)
        assert events.count("made") == events.count("closed")
        made.append(events.count("made"))
    assert made[0] == made[1]


@pytest.mark.parametrize("limit", [3, 30])
@pytest.mark.parametrize(
    "env",
    [
        lambda: gym.make("Counter-v0", max_episode_steps=10),
        lambda: gym.wrappers.TimeLimit(gym.make("Counter-v0", max_episode_steps=10), 30),
        gym.wrappers.TimeLimit(Counter(), 10),
    ],
)
def test_max_episode_steps_replaces_the_environments_own_limit(env, limit):
    assert qcade.evaluate(lambda *_: 0, 1, env=env, max_episode_steps=limit).lengths == [limit]


def test_a_budget_enters_the_protocol_only_where_it_has_cut_an_episode(train):
    protocols = [
        train(lambda length=length: Counter(length), str(length), steps=20, eval_episodes=1).summary["protocol"]
        for length in (10, None)
    ]
    assert protocols == ["episodes of at most 27,000 steps", "episodes of at most 1,000 steps"]


def test_a_short_runs_time_limit_grows_when_it_is_extended(train):
    run = train(lambda: Counter(1100), steps=20, eval_episodes=1, warmup_steps=2000, replay_size=2000)
    assert (run.score, qcade.train(lambda: Counter(1100), resume=run, steps=1200).score) == (1000, 1100)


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
    by_class = train(Cue, "by_class", wrapper=gym.wrappers.NormalizeObservation, steps=20)
    assert isinstance(qcade.load(by_class, env=Cue).make_env().env, gym.wrappers.NormalizeObservation)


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
    assert (task.atari.frame_skip, config.sticky_actions, task.spaces.observation.shape) == (
        4,
        sticky,
        (4, config.frame_size, config.frame_size, 3),
    )
    envs = task.parallelism.make_vector(1, 1, 0)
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

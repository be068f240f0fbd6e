import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from numpy.testing import assert_allclose, assert_array_equal

from qcade.runs.presets import read_preset
from qcade_core.errors import RunError, UserError
from qcade_core.gym_spaces import spaces_of
from qcade_core.storage.checkpoints import CheckpointStore
from qcade_core.task import Task
from tabular import BUILT_IN, MDP, load_model, q_update, solve
from tabular.learning.config import TabularConfig, default_preset
from tabular.learning.learner import make_learner
from tabular.learning.policy import TablePolicy
from tabular.learning.q_learning import AgentArrays, Hyperparameters, choose, learn

both_loops = pytest.mark.parametrize("compiled", [True, False])
VARIANTS = [{}, {"double": True}, {"sarsa": True}, {"algo": "model-based", "plan_every": 300}]


def learner_for(source, **settings):
    if isinstance(source, str):
        name = source
        source = load_model(name).make_env if name in BUILT_IN else lambda: gym.make(name, max_episode_steps=200)
    config = TabularConfig.from_dict({"algo": "q-learning"} | settings)
    return make_learner(config, Task("test", "", spaces_of(source()), source), {}, print)


def train(learner, *stops):
    scores = []
    for stop in stops:
        while learner.steps < stop:
            scores += learner.advance(stop).scores.tolist()
    return learner.policy().table, scores


def agent_with(q, offered=None):
    q = np.array(q, float)
    offered = np.ones(q.shape[1:], bool) if offered is None else np.array(offered, bool)
    return AgentArrays(q, np.zeros(q.shape, np.int64), offered, np.zeros(1, np.uint64))


def rules(gamma=0.9, lr=1.0, halving=0, epsilon=0.0, sarsa=False):
    return Hyperparameters(gamma, lr, halving, epsilon, epsilon, 0, sarsa, True)


class Corridor(gym.Env):
    """Places −2 to 1 and moves −1 to 1. Reaching place 1 pays 1."""

    observation_space, action_space = gym.spaces.Discrete(4, start=-2), gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.place = -2
        return self.place, {}

    def step(self, action):
        self.place = max(self.place + action, -2)
        return self.place, float(self.place == 1), self.place == 1, False, {}


def test_the_worked_example_by_hand_and_compiled():
    q, agent, seen = np.zeros((9, 4)), agent_with(np.zeros((1, 9, 4))), []
    for state, reward, landing in [(2, 1.0, 2), (5, -10.0, 2), (5, -10.0, 1), (5, -10.0, 2), (5, -10.0, 1)]:
        seen.append(q_update(q, state, 0, reward, landing, alpha=0.7, gamma=0.9))
        learn(agent, rules(lr=0.7), state, 0, reward, landing, False, 0)
    assert_allclose(seen, [0.7, -6.56, -8.97, -9.25, -9.77], atol=0.006)
    assert_array_equal(agent.q[0], q)


def test_a_step_size_of_one_swings_for_ever():
    q = np.zeros((9, 4))
    q[2, 0] = 1
    assert_allclose([q_update(q, 5, 0, -10, s, alpha=1, gamma=0.9) for s in (2, 1, 2, 1)], [-9.1, -10] * 2)
    assert q_update(q, 5, 0, -10, 2, alpha=1, gamma=0.9, done=True) == -10


def test_halving_after_one_visit_gives_the_sample_mean():
    agent = agent_with([[[99]]])
    for reward in (1.0, 2.0, 6.0):
        learn(agent, rules(halving=1), 0, 0, reward, 0, True, 0)
    assert agent.q[0, 0, 0] == pytest.approx(3)


def test_double_chooses_with_one_table_and_values_with_the_other():
    agent = agent_with([[[0, 0], [5, 1]], [[0, 0], [2, 7]]])
    for _ in range(20):
        learn(agent, rules(gamma=1.0), 0, 0, 0.0, 1, False, 0)
    assert agent.q[:, 0, 0].tolist() == [2, 1]


def test_sarsa_bootstraps_from_the_action_it_takes():
    agent, taken = agent_with([[[0, 0], [5, 1]]]), set()
    for _ in range(20):
        taken.add(action := learn(agent, rules(gamma=1.0, epsilon=1.0, sarsa=True), 0, 0, 0.0, 1, False, 0))
        assert agent.q[0, 0, 0] == agent.q[0, 1, action]
    assert taken == {0, 1}


@pytest.mark.parametrize(
    ("q", "offered", "epsilon", "expected"),
    [
        ([0, 0, 0, 0], [1, 1, 1, 1], 0.0, [1000] * 4),
        ([9, 1, 0, 1], [0, 1, 1, 1], 0.0, [0, 2000, 0, 2000]),
        ([9, 1, 0, 0], [0, 1, 1, 0], 0.5, [0, 3000, 1000, 0]),
    ],
)
def test_ties_and_exploration_are_uniform_over_offered_actions(q, offered, epsilon, expected):
    agent = agent_with([[q]], [offered])
    picks = [choose(agent, rules(epsilon=epsilon), 0, 0) for _ in range(4_000)]
    assert_allclose(np.bincount(picks, minlength=4), expected, rtol=0.1)


@both_loops
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_time_limit_is_kept_and_is_not_an_ending(compiled, variant):
    halving = {} if "algo" in variant else {"lr_halving": 0}
    learner = learner_for(lambda: MDP([[[1]]], [[1]]).make_env(5), gamma=0.9, compiled=compiled, **variant | halving)
    q, scores = train(learner, 1_000)
    assert q[0, 0] == pytest.approx(10) and scores == [5] * 200


@pytest.mark.parametrize("variant", VARIANTS)
def test_both_loops_learn_the_same_table_where_nothing_is_left_to_chance(variant):
    fast, slow = (learner_for("CliffWalking-v1", compiled=compiled, **variant) for compiled in (True, False))
    assert fast.describe()["Loop"] != slow.describe()["Loop"]
    (fast_q, fast_scores), (slow_q, slow_scores) = train(fast, 3_000), train(slow, 3_000)
    assert_array_equal(fast_q, slow_q)
    assert fast_scores == slow_scores


@both_loops
def test_both_loops_reach_q_star_under_chance(compiled):
    q, _ = train(learner_for("mario", gamma=0.9, epsilon_end=1, lr_halving=20, compiled=compiled), 30_000)
    assert_allclose(q, solve(load_model("mario")).q, atol=0.25)


@both_loops
@pytest.mark.parametrize(
    ("name", "variant"), list(zip(["Taxi-v4", "machine", "mario", "Taxi-v4"], VARIANTS, strict=True))
)
def test_cuts_and_resumes_change_nothing(tmp_path, name, variant, compiled):
    settings = {"compiled": compiled, "epsilon_steps": 1_000, **variant}
    whole, whole_scores = train(learner_for(name, **settings), 1_500)
    learner, scores, store = learner_for(name, **settings), [], CheckpointStore(tmp_path)
    for stop in (0, 1, 437):
        scores += train(learner, stop // 2, stop)[1]
        store.save("last", {"config": {}, "step": stop}, learner.policy().arrays(), learner.state())
        saved, learner = store.load("last", print, training=True), learner_for(name, **settings)
        assert learner.restore(saved.policy, saved.training)
    resumed, rest = train(learner, 1_500)
    assert_array_equal(resumed, whole)
    assert scores + rest == whole_scores


@both_loops
def test_another_seed_learns_another_table(compiled):
    first, second = (train(learner_for("mario", seed=seed, compiled=compiled), 200)[0] for seed in (0, 1))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("position", [[99, -1, 1, 0.0], [0, 7, 1, 0.0], [-1, -1, 1, 0.0]])
def test_a_checkpoint_cannot_point_outside_the_table(position):
    state = learner_for("mario").state()
    state["loop"]["position"] = position
    with pytest.raises(UserError, match="does not fit"):
        learner_for("mario").restore({}, state)


@pytest.mark.parametrize(
    ("preset", "name"),
    [("tabular", "FrozenLake8x8-v1"), ("tabular", "machine"), ("model-based", "FrozenLake8x8-v1")],
)
def test_the_presets_come_within_one_percent(preset, name):
    settings = read_preset(preset)
    train(learner := learner_for(name, **settings), settings["steps"])
    figures = learner.metrics()
    assert figures["exact/policy_value"] >= 0.99 * figures["exact/optimal_value"]


def test_the_exact_figures_of_an_empty_table():
    figures = learner_for("mario", gamma=0.9).metrics()
    assert figures["exact/q_distance"] == pytest.approx(11.062)
    assert figures["exact/policy_value"] == pytest.approx((10 - 2.8 - 2.52) / 9)  # always up


def test_distance_leaves_out_states_in_which_nobody_acts():
    train(learner := learner_for("CliffWalking-v1", initial_q=5, lr_halving=0, epsilon_end=0.5), 300_000)
    assert learner.metrics()["exact/q_distance"] < 1e-6


@pytest.mark.parametrize("algo", ["q-learning", "model-based"])
def test_learning_without_a_discount(algo):
    learner = learner_for("CliffWalking-v1", gamma=1, algo=algo)
    assert "exact/policy_value" not in learner.metrics()  # the first policy never ends
    train(learner, 50_000)
    assert learner.metrics()["exact/policy_value"] == pytest.approx(-13)


def test_an_optimistic_start_explores_without_epsilon():
    greedy = {"epsilon_start": 0, "epsilon_end": 0, "lr": 0.05, "lr_halving": 0}
    train(learner := learner_for("bandit", initial_q=5, **greedy), 2_000)
    assert learner.agent.visits.min() > 20 and learner.policy().act(0) == 4


def test_a_pair_never_tried_is_worth_the_initial_value():
    q, _ = train(learner_for("bandit", algo="model-based", initial_q=3), 1)
    assert np.count_nonzero(q == 3) == 4 and q.min() in (0, 1)


class Doubled(FrozenLakeEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 2 * reward, *rest


@pytest.mark.parametrize(
    "make",
    [
        Doubled,
        lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda reward: -reward),
        lambda: gym.make("Taxi-v4", fickle_passenger=True),
    ],
)
def test_an_environment_that_its_table_does_not_describe_is_stepped(make):
    learner = learner_for(make)
    assert "stepped" in learner.describe()["Loop"] and "exact/q_distance" not in learner.metrics()
    assert default_preset(learner.config, Task("test", "", learner.spaces, make)) == "tabular-stepped"


@pytest.mark.parametrize("algo", ["q-learning", "model-based"])
def test_spaces_that_do_not_start_at_zero(algo):
    train(learner := learner_for(Corridor, gamma=0.5, algo=algo), 2_000)
    assert learner.policy().act(-2) == 1
    assert_allclose(learner.policy().q_values(0), [0.25, 0.5, 1], atol=1e-6)


def test_tuple_observations():
    train(learner := learner_for("Blackjack-v1", lr_halving=1), 4_000)
    assert learner.policy().act((20, 10, 0)) == 0  # stick


@pytest.mark.parametrize("variant", VARIANTS)
def test_masks_are_obeyed_even_where_only_info_tells_them(variant):
    P, offered = [[[0, 1], [0, 0]], [[0, 0], [1, 0]]], [[1, 0], [0, 1]]
    mdp = MDP(P, [[-1, 0], [0, -1]], offered=offered)
    for make in (mdp.make_env, lambda: gym.Wrapper(mdp.make_env())):
        q, _ = train(learner := learner_for(make, gamma=0.5, **variant), 500)
        assert_allclose(q, [[-2, -np.inf], [-np.inf, -2]], atol=1e-5)
        policy = TablePolicy(learner.spaces, learner.policy().arrays())
        assert [policy.act(0), policy.act(1)] == [0, 1]


def test_a_policy_refuses_a_table_or_an_observation_that_does_not_fit():
    spaces = spaces_of(Corridor())
    with pytest.raises(UserError, match="4 states by 3 actions"):
        TablePolicy(spaces, {"q": np.zeros((3, 4))})
    with pytest.raises(UserError, match="-2 to 1"):
        TablePolicy(spaces, {"q": np.zeros((4, 3))}).act(-3)


def test_a_faulty_environment_is_named():
    shifted = learner_for(lambda: gym.wrappers.TransformObservation(Corridor(), lambda place: place + 3, None))
    with pytest.raises(UserError, match="outside the observation_space"):
        train(shifted, 100)
    with pytest.raises(RunError, match="reward of nan"):
        train(learner_for(lambda: gym.wrappers.TransformReward(Corridor(), lambda _: np.nan)), 1)


def test_spaces_that_no_table_can_hold_are_refused():
    with pytest.raises(UserError, match="discrete observations"):
        learner_for("CartPole-v1")
    huge = gym.spaces.MultiDiscrete([1000] * 8)
    with pytest.raises(UserError, match="at most"):
        learner_for(lambda: gym.wrappers.TransformObservation(Corridor(), np.array, huge))


@pytest.mark.parametrize("settings", [{"lr": 2}, {"device": "cuda"}])
def test_senseless_settings_are_refused(settings):
    with pytest.raises(UserError, match=[*settings][-1].replace("_", "-")):
        learner_for("mario", **settings)


def test_a_stepped_table_will_not_guess_the_legal_actions_of_a_state_it_never_saw():
    mdp = MDP([[[1, 0]] * 2, [[0, 1]] * 2], [0, 0], offered=[[1, 1], [0, 1]])
    train(learner := learner_for(lambda: gym.Wrapper(mdp.make_env())), 20)
    policy = TablePolicy(learner.spaces, learner.policy().arrays())
    assert policy.act(0) == 0 and policy.act(1, [0, 1]) == 1
    with pytest.raises(UserError, match="never saw the state 1"):
        policy.act(1)
    assert learner_for(Corridor).policy().act(0) == -1  # without masks, every action is legal


class Fragile(Corridor):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 50:
            raise KeyboardInterrupt
        return *super().step(action)[:4], {"steps": self.steps}


@pytest.mark.parametrize("algo", ["q-learning", "model-based"])
def test_the_steps_before_an_exception_are_kept(algo):
    learner = learner_for(Fragile, algo=algo)
    with pytest.raises(KeyboardInterrupt):
        train(learner, 100)
    assert learner.steps == learner.agent.visits.sum() == 50
    learner_for(Fragile, algo=algo).restore({}, learner.state())


def test_each_episodes_last_info_comes_back():
    learner, lengths, steps = learner_for(Fragile), [], []
    while learner.steps < 50:
        episodes = learner.advance(50)
        lengths, steps = [*lengths, *episodes.lengths], [*steps, *(info["steps"] for info in episodes.infos)]
    assert steps and steps == np.cumsum(lengths).tolist()

"""Models as other toolboxes, published files and Gymnasium have them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from numpy.testing import assert_allclose
from scipy import sparse

from qcade_core.errors import UserError
from tabular import MDP, evaluate, is_model, is_model_file, load_model, solve

HEADER = "state,action,next_state,probability,reward"
WEAR = f"{HEADER}\nnew,use,new,0.8,10\nnew,use,worn,0.2,10\nworn,use,broken,1,6\nworn,repair,new,1,-15\n"
RANDOM = np.random.default_rng(0)
P, R = RANDOM.dirichlet(np.ones(3), (3, 2)), RANDOM.random((3, 2, 3))


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "m.csv").write_text(text)
        return load_model(tmp_path / "m.csv", **options)

    return read


def test_which_names_are_models():
    assert all(map(is_model, ["Mario", "a/shop.CSV", "maze.txt"])) and not any(map(is_model, ["Pong", "a.py:B"]))
    assert not is_model_file("mario")


@pytest.mark.parametrize("form", [np.array, list, lambda each: [sparse.csr_matrix(matrix) for matrix in each]])
def test_one_matrix_for_each_action(form):
    by_action, expected = form(P.swapaxes(0, 1)), solve(MDP(P, R, 0.9)).q
    for rewards in (form(R.swapaxes(0, 1)), (P * R).sum(axis=2)):
        assert_allclose(solve(MDP.from_action_matrices(by_action, rewards, 0.9)).q, expected)
    if sparse.issparse(by_action[0]):
        assert_allclose(solve(MDP(by_action, form(R.swapaxes(0, 1)), 0.9)).q, expected)
    else:
        with pytest.raises(UserError, match="from_action_matrices"):
            MDP(by_action, [0, 1, 2])


def test_a_reward_for_each_state_or_each_row():
    expected = solve(MDP(P, [[0, 0], [1, 1], [2, 2]])).q
    for rewards in ([0, 1, 2], [0, 0, 1, 1, 2, 2]):
        assert_allclose(solve(MDP(P, rewards)).q, expected)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("last_row", [[0, 1], [0, 0]])
@pytest.mark.parametrize("per_transition", [False, True])
def test_an_infinitely_bad_reward_marks_an_illegal_action(sign, last_row, per_transition):
    rewards = sign * np.array([[0.5, 2], [1, -np.inf]])
    rewards = np.repeat(rewards[..., None], 2, axis=2) if per_transition else rewards
    mdp = MDP([[[1, 0], [0, 1]], [[0, 1], last_row]], rewards, 0.9, costs=sign < 0)
    assert_allclose(sign * solve(mdp).values, [11, 10])
    assert mdp.action_mask.tolist() == [[True, True], [True, False]]


def test_a_state_with_only_infinitely_bad_rewards_is_not_a_free_way_out():
    with pytest.raises(UserError, match="every action"):
        MDP([[[0, 1]], [[0, 1]]], [[0], [-np.inf]])


def test_a_list_of_legal_pairs():
    pairs = {"s_indices": [0, 0, 1], "a_indices": [0, 1, 0]}
    mdp = MDP.from_pairs([[0.5, 0.5], [0, 1], [0, 1]], [5, 10, -1], 0.95, **pairs)
    assert_allclose(solve(mdp).values, [-60 / 7, -20])
    with pytest.raises(UserError, match="each row"):
        MDP.from_pairs([[1.0]], [5], **pairs)


@pytest.mark.parametrize(
    "header",
    [
        "idstatefrom,idaction,idstateto,probability,reward",
        "stateFrom,action,stateTo,probability,reward",
        "From,Action,To,Prob,Payoff",
        "s,a,s',p,r",
        '"state","action","state\'","transition probability","reward"',
    ],
)
def test_other_toolboxes_column_names(read, header):
    assert_allclose(solve(read(f"{header}\n0,0,0,1,1\n0,1,1,1,0\n1,0,1,1,2\n", gamma=0.9)).values, [18, 20])


@pytest.mark.parametrize("name", ["is_terminal", "isDone", "end", "Ended", "final", "terminated"])
def test_other_names_for_done(read, name):
    text = f"{HEADER},{name}\na,go,b,1,1,false\nb,go,a,1,10,true\n"
    assert solve(read(text)).start_value == pytest.approx(10.9)


def test_a_stored_run_reads_its_file_as_it_always_did(read):
    text = f"{HEADER},is_terminal\na,go,b,1,1,false\nb,go,a,1,10,true\n"
    assert solve(read(text, format_1=True)).start_value == pytest.approx(10.9 / (1 - 0.99**2))
    assert "Worn" in read(WEAR.replace("use,worn", "use,Worn"), format_1=True).states


@pytest.mark.parametrize("cells", [("no", "YES"), ("0", "1"), ("", "x")])
def test_no_column_of_yes_and_no_is_ignored(read, cells):
    with pytest.raises(UserError, match=r"'stops'.*call it done"):
        read(f"{HEADER},stops\na,go,b,1,1,{cells[0]}\nb,go,a,1,10,{cells[1]}\n")


def test_ignored_columns_and_inferred_terminal_states_are_named(read, caplog):
    read(f",{HEADER},from,note\n0,a,go,b,1,1,the book,yes\n1,b,go,out,1,10,a guess,\n")
    assert "columns 'Unnamed: 0', 'from', 'note'." in caplog.text and "lack of rows: 'out'." in caplog.text


@pytest.mark.parametrize(
    ("right", "wrong", "meant"),
    [
        *[("use,worn", f"use,{typo}", "worn") for typo in ("wron", "Worn", "wor", "wornn", "worm")],
        ("use,new", "use,nwe", "new"),
        ("worn,repair", "wron,repair", "worn"),
    ],
)
def test_a_likely_typo_is_refused_and_the_cure_works(read, right, wrong, meant):
    text, (typo,) = WEAR.replace(right, wrong), set(wrong.split(",")) - set(right.split(","))
    with pytest.raises(UserError, match=f"Did you mean '{meant}'.*row with only '{typo}'"):
        read(text)
    assert typo in read(f"{text}{typo}\n").states


@pytest.mark.parametrize(
    "names", ["a b c", "s1 s2 s10", "cell-1-1 cell-1-2 cell-1-3", "room-a room-b room-c", "1 0 -1"]
)
def test_families_of_names_are_not_typos(read, names):
    first, second, last = names.split()
    assert read(f"{HEADER}\n{first},go,{second},1,0\n{second},go,{last},1,0\n").terminal.tolist() == [0, 0, 1]


def test_numbers_that_are_names():
    mdp = MDP(np.ones((3, 3, 3)) / 3, [[10, 20, 30]] * 3, 0, actions=[-1, 0, 1], states=[1, 2, 3], start=1)
    assert mdp.start.tolist() == [1, 0, 0]
    for policy in (0, "0", 0.0, {1: 0, 2: 0, 3: 0}, ["0"] * 3):
        assert evaluate(mdp, policy).start_value == 20
    assert evaluate(mdp, [-1, 0, 1]).values.tolist() == [10, 20, 30]
    with pytest.raises(UserError, match=r"names of actions, or their positions"):
        evaluate(mdp, np.zeros(3, int))
    with pytest.raises(UserError, match="no action 2"):
        evaluate(mdp, 2)


def test_a_solutions_policy_is_always_positions():
    mdp = MDP([[[1], [1], [1]]], [[1, 5, 2]], 0, actions=[-1, 0, 1])
    assert evaluate(mdp, solve(mdp).policy).start_value == 5


def test_tuples_as_names():
    assert MDP([[[1, 0]], [[0, 1]]], [0, 0], states=[(1, 0), (0, 0)], start=(1, 0)).start.tolist() == [1, 0]
    assert MDP([[[1, 0]], [[0, 1]]], [0, 0], states=[(0, 1), (0, 0)], start=(0, 1)).start.tolist() == [1, 0]


class Lottery(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(1)

    def __init__(self, draw):
        self.draw, self.P = draw, {state: {0: [(1.0, state, 10 * state, True)]} for state in range(2)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int(self.draw(self.np_random)), {}


@pytest.mark.parametrize("draw", [lambda r: r.integers(2), lambda r: r.random() < 1e-6, lambda _: RANDOM.integers(2)])
def test_no_start_is_made_up(draw):
    mdp = MDP.from_env(Lottery(draw))
    assert solve(mdp).start_value is None and solve(mdp).values.tolist() == [0, 10]
    with pytest.raises(UserError, match="start="):
        mdp.make_env()
    assert solve(MDP.from_env(Lottery(draw), start=[0.5, 0.5])).start_value == 5


def test_a_fixed_start_is_found():
    assert solve(MDP.from_env(Lottery(lambda _: 1))).start_value == 10


class Taxed(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 1, *rest


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "fickle passenger"),
        (lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs), "TransformReward"),
        (lambda: gym.wrappers.StickyAction(load_model("mario").make_env(), 0.5), "StickyAction"),
        (Taxed, "Taxed.step"),
    ],
)
def test_a_table_that_is_not_the_model_is_refused(make, cause):
    with pytest.raises(UserError, match=cause):
        MDP.from_env(make())
    assert solve(MDP.from_env(make(), check=False)).converged


def test_a_wrapper_that_only_watches_is_let_through():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("FrozenLake-v1"))
    assert solve(MDP.from_env(env)).start_value == pytest.approx(0.542026)


def corridor(states, forward, gamma, back=0.0, **options):
    """One action. Only leaving the last state pays, and that ends the episode."""
    P = forward * np.eye(states, k=1) + back * np.eye(states, k=-1)
    P += np.diag(1 - P.sum(axis=1))
    last = np.arange(states) == states - 1
    return MDP(P[:, None], last, gamma, done=last, **options)


@pytest.mark.parametrize(
    "mdp",
    [
        corridor(150, 1, 0.99),
        corridor(150, 1, 0.99, start=np.ones(150) / 150),
        corridor(8, 0.02, 0.999),
        corridor(20, 0.5, 1, back=0.5),
        MDP([[[1]]], [1], 0.9),
        load_model("gambler", heads=0.6),  # the best way is the longest: 1 at a time
    ],
)
def test_the_default_time_limit_hides_little_of_the_optimum(mdp):
    limit = mdp.make_env().spec.max_episode_steps
    assert solve(mdp, horizon=limit).start_value > 0.98 * solve(mdp).start_value and limit <= 10_000

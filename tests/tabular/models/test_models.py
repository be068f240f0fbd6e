import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from scipy import sparse

from qcade_core.errors import UserError
from tabular import BUILT_IN, MDP, load_model, solve

SHOP = """\
state,action,next_state,probability,reward,done
new,use,new,0.8,10,0
new,use,worn,0.2,2.5,0
worn,repair,new,1,-1250,0
worn,sell,sold,0.5,3,0
worn,sell,new,0.5,4,1
"""
WORN, NEW = 3.5, (0.8 * 10 + 0.2 * 2.5 + 0.9 * 0.2 * 3.5) / (1 - 0.9 * 0.8)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "shop.csv").write_bytes(text.encode(encoding))
        return MDP.from_csv(tmp_path / "shop.csv", gamma=0.9)

    return read


def test_dense_and_sparse_arrays_make_the_same_model():
    random = np.random.default_rng(0)
    P, R = random.dirichlet(np.ones(3), (3, 2)), random.random((3, 2, 3))
    expected = solve(MDP(P, (P * R).sum(axis=2), 0.9)).q
    for form in (sparse.csr_matrix, sparse.coo_array, sparse.lil_array):
        assert_allclose(solve(MDP(form(P.reshape(6, 3)), form(R.reshape(6, 3)), 0.9)).q, expected)
    assert_allclose(solve(MDP(P.astype(np.float32), R, 0.9)).q, expected, atol=1e-5)


def test_a_model_shares_nothing_with_the_callers_arrays():
    P, R = sparse.csr_array([[0.5, 0.499999], [0, 1.0]]), np.array([[1.0], [0]])
    mdp = MDP(P, R, 0.5)
    assert P[0, 1] == 0.499999
    P.data[:], R[:] = 0, 0
    assert solve(mdp).values[0] == pytest.approx(4 / 3)


def test_names_start_endings_and_offered_actions():
    mdp = MDP(
        [[[0, 1], [1, 0]], [[0, 1], [0, 0]]],
        [[1, 0], [2, np.nan]],
        0.5,
        done=[[0, 0], [1, 0]],
        offered=[[1, 1], [1, 0]],
        states=["here", "there"],
        start={"there": 0.25, "here": 0.75},
    )
    assert solve(mdp).q.tolist() == [[2, 1], [2, -np.inf]]
    assert mdp.start.tolist() == [0.75, 0.25]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": [[[1, 0]], [[0.5, 0.4]]]}, "State 'y', action 'go': the probabilities sum to 0.9"),
        ({"P": [[[-0.5, 1.5]], [[0, 1]]]}, "State 'x', action 'go': the probability is -0.5"),
        ({"P": [[[1, 0]], [[np.nan, 1]]]}, "State 'y'.*nan"),
        ({"P": np.eye(2)}, "shape"),
        ({"P": [[[1, 0]], [[1]]]}, "equal length"),
        ({"P": sparse.coo_array((10**9, 10**9))}, "limits"),
        ({"R": [[0], [np.inf]]}, "State 'y', action 'go': the reward is inf"),
        ({"R": [0, 0, 0]}, "R must have the shape"),
        ({"gamma": 1.1}, "gamma"),
        ({"start": [0.5, 0.6]}, "start"),
        ({"states": ["x", "x"]}, "Two states"),
    ],
)
def test_a_malformed_model_is_refused(change, message):
    good = {"P": [[[1, 0]], [[0, 1]]], "R": [[0], [0]], "states": "xy", "actions": ["go"]}
    with pytest.raises(UserError, match=message):
        MDP(**good | change)


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("marlo", {}, "mean mario"),
        ("mario", {"arms": 3}, "no argument"),
        ("bandit", {"arms": [2]}, "arms must"),
    ],
)
def test_a_bad_name_or_argument_is_refused(name, kwargs, message):
    with pytest.raises(UserError, match=message):
        load_model(name, **kwargs)


def test_an_environment_without_a_table_is_refused():
    with pytest.raises(UserError, match="no transition table"):
        MDP.from_env(gym.make("Blackjack-v1"))


@pytest.mark.parametrize(
    "text",
    [
        SHOP,
        "\ufeff" + SHOP.replace("\n", "\r\n"),
        SHOP.replace("\n", "\r"),
        SHOP.replace(",", ";").replace(".", ","),
        SHOP.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
        SHOP.replace(",", "\t"),
        SHOP.replace(",", ", "),
        SHOP.replace("\n", ",,\n,,,\n\n"),
        "My shop,,\n\n" + SHOP.replace("state,action,next_state", "State,ACTION,Next State"),
        SHOP.replace("0.8", "80%").replace("0.2", "1/5").replace("-1250", '"−1,250.00"'),
        SHOP.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),
        SHOP.replace(",0\n", "\n"),
        SHOP.replace("done\n", "done,note\n").replace(",1\n", ",1,lucky\n"),
    ],
)
def test_a_file_as_people_save_it(read, text):
    mdp = read(text)
    assert (mdp.states, mdp.actions) == (["new", "worn", "sold"], ["use", "repair", "sell"])
    best = solve(mdp)
    assert_allclose(best.values, [NEW, WORN, 0])
    assert best.q[1, 1] == pytest.approx(-1250 + 0.9 * NEW)
    assert best.policy.tolist() == [0, 2, -1]


def test_a_cost_column(read):
    best = solve(read(SHOP.replace("reward", "cost")))
    assert best.policy[1] == 1 and best.start_value < 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHOP.replace("0.8", "0.7"), r"State 'new', action 'use' \(lines 2, 3\).*sum to 0.9"),
        (SHOP.replace("use,worn", "USE,worn"), "'use' and 'USE' count as different"),
        (SHOP.replace("0.8", "80"), r"\(line 2\): the probability is 80"),
        (SHOP.replace("0.2", "often"), "line 3, state 'new', action 'use'.*'often' is not a number"),
        (SHOP.replace("0.2", "1/0"), "line 3.*not a number"),
        (SHOP.replace("2.5", "nan"), "line 3.*not a number"),
        (SHOP.replace("2.5", "2,5"), "line 3.*more cells"),
        (SHOP.replace("use,worn", "use,Worn"), "line 3.*Spell them alike"),
        (SHOP.replace("worn,sell,sold", ",sell,sold"), "line 5.*state is empty"),
        (SHOP.replace(",1\n", ",maybe\n"), "line 6.*done is 'maybe'"),
        (SHOP.replace("use,worn", 'use,"worn'), "line 3: a quote opens"),
        (SHOP.replace("done", "dnoe"), "call it done"),
        (SHOP.replace("reward", "pay"), "no reward column"),
        ("state;action;next_state;probability;reward\na;b;a;1;1.250", "two ways"),
        (SHOP.partition("\n")[2], "no header"),
        (SHOP.partition("\n")[0], "no rows"),
        ("", "is empty"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_other_encodings_and_huge_files_are_refused(read, monkeypatch):
    with pytest.raises(UserError, match="UTF-8"):
        read(SHOP, "utf-16")
    monkeypatch.setattr("qcade_core.tables.reading.available_memory", lambda: 100)
    with pytest.raises(UserError, match="is free"):
        read(SHOP)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*BUILT_IN, "no action in common"])
def test_every_model_passes_check_env(name, read):
    disjoint = "state,action,next_state,probability,reward\na,x,b,1,0\nb,y,c,1,0\nc,z,end,1,1"
    mdp = load_model(name) if name in BUILT_IN else read(disjoint)
    check_env(mdp.make_env(render_mode="rgb_array").unwrapped)


def test_the_environment_masks_refuses_and_truncates(read):
    env = read(SHOP).make_env()
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [1, 0, 0]
    with pytest.raises(UserError, match="'new' does not allow action 2"):
        env.step(2)
    env = load_model("mario").make_env()
    env.reset(seed=0)
    assert [env.step(0)[2:4] for _ in range(100)] == [(False, False)] * 99 + [(False, True)]


def test_an_arm_pays_at_random():
    env = load_model("bandit").make_env()
    env.reset(seed=0)
    rewards = [(env.reset(), env.step(3))[1][1] for _ in range(2_000)]
    assert set(rewards) == {0, 1} and np.mean(rewards) == pytest.approx(0.7, abs=0.04)


def test_a_frame_shows_the_current_state():
    env = load_model("mario").make_env(render_mode="rgb_array")
    state, _ = env.reset(seed=0)
    cells = env.render()[5:288:96, 5:288:96].reshape(9, 3)
    assert np.flatnonzero((cells != np.median(cells, axis=0)).any(axis=1)).tolist() == [state]

"""Text maps, and the textbook's models."""

import pytest
from numpy.testing import assert_allclose

from qcade_core.errors import UserError
from tabular import MDP, load_model, solve

ROWS, LEGEND = "...G\n.#.P\nS...\n", "G = 1 end\nP = -1 end\nstep = -0.04\nslip = 0.2\n"
WORLD = f"{ROWS}\n{LEGEND}"


@pytest.fixture
def read(tmp_path):
    def read(text, name="maze.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return load_model(tmp_path / name, gamma=1)

    return read


@pytest.mark.parametrize(
    "text",
    [
        WORLD,
        "\ufeff\r\n" + WORLD.replace("\n", "  \r\n"),
        LEGEND + ROWS,
        "".join(f"    {line}" for line in WORLD.splitlines(True)),
        ". . . G\n. # . P\nS . . .\n" + LEGEND,
        ".\t.\t.\tG\n.\t#\t.\tP\nS\t.\t.\t.\n" + LEGEND,
        ROWS + "G=+1, END\nP = −1.0 End\nStep=-0,04\nSLIP = 20%",
    ],
)
@pytest.mark.parametrize("name", ["maze.txt", "model.csv"])
def test_russell_and_norvigs_world_as_people_type_it(read, text, name):
    best = solve(read(text, name))
    assert best.mdp.states[:5] == ["0,0", "0,1", "0,2", "0,3", "1,0"] and "1,1" not in best.mdp.states
    assert_allclose([*best.values[:3], best.start_value], [0.812, 0.868, 0.918, 0.705], atol=5e-4)


def test_a_table_may_still_be_called_txt(read):
    assert solve(read("γ = 1\nstate;action;next_state;probability;reward\na;go;b;1;7\n")).start_value == 7


def test_a_cell_pays_on_entering_and_not_on_staying():
    best = solve(MDP.from_map("S$\n$ = 1\ngamma = 0.5"))
    assert_allclose(best.values, [4 / 3, 2 / 3])


def test_a_cliff_sends_the_agent_back():
    best = solve(MDP.from_map("...\nSCG\nC = -99 restart\nG = end\nstep = -1", gamma=1))
    assert best.q[best.mdp.state_index("1,0")].tolist() == [-4, -5, -5, -104]


def test_where_episodes_start():
    assert MDP.from_map("S.S").start.tolist() == [0.5, 0, 0.5]
    assert MDP.from_map("..G\nG = 1 end").start.tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WORLD.replace("G =", "g ="), "line 1: the cell 'G' is not defined. .*add a line such as: G = 1 end"),
        (ROWS, "line 1: the cell 'G'"),
        ("The first lecture\n" + WORLD, "line 1.*title"),
        (WORLD.replace(".#.P", ".#P"), "line 2: this row has 3 cells, and line 1 has 4"),
        ("####\n#S #\n####", "line 2.*as a dot"),
        (WORLD.replace("slip", "slipp"), "line 8.*step, slip"),
        (WORLD.replace("0.2", "2"), "line 8: slip must be from 0 to 1"),
        (WORLD.replace("1 end", "1 ned"), "line 5: cannot read '1 ned'"),
        (WORLD + "G = 2", "line 9: G is defined twice"),
        (WORLD + "S = 0 end", "line 9: S keeps its meaning"),
        (LEGEND, "no rows"),
        ("##", "no cell to stand in"),
        ("SCS\nC = restart", "exactly one S"),
    ],
)
def test_a_malformed_map_is_refused_with_its_line(read, text, message):
    with pytest.raises(UserError, match=f"maze.txt: .*{message}"):
        read(text)


def test_gambler():
    best = solve(load_model("gambler"))
    assert_allclose(best.values[[0, 25, 50, 75, 100]], [0, 0.16, 0.4, 0.64, 0])
    assert best.mdp.actions[best.policy[50]] == "50"
    assert_allclose(solve(load_model("gambler", heads=0.5, goal=7)).values[:7], [n / 7 for n in range(7)])
    with pytest.raises(UserError, match="goal must"):
        load_model("gambler", goal=1)


def test_car_rental():
    best = solve(mdp := load_model("car-rental"))
    assert_allclose(best.values[[mdp.state_index("0,0"), mdp.state_index("20,20")]], [421.41, 636.99], atol=0.005)
    assert [mdp.actions[best.policy[mdp.state_index(cars)]] for cars in ("20,0", "0,20")] == ["5", "-4"]


def test_a_frame_shows_walls_goals_and_pits():
    env = MDP.from_map(WORLD).make_env(render_mode="rgb_array")
    env.reset(seed=0)
    cells = env.render()[5:216:72, 5:288:72]
    assert cells[1, 1].max() < 80 and cells[0, 3].argmax() == 1 and cells[1, 3].argmax() == 0


@pytest.mark.parametrize(
    ("text", "advice", "mended"),
    [
        (". . .\nS # 10", "a cell is one character. Type 10 as G.*G = 10 end", ". . .\nS # G\nG = 10 end"),
        ("...\nSXG\nX = wall\nG = 10 end", "Type # in place of X", "...\nS#G\nG = 10 end"),
        ("...\nSXG\nG = 10 end", "Type a wall as #", "...\nS#G\nG = 10 end"),
    ],
)
def test_the_advice_for_a_map_mends_it(text, advice, mended):
    with pytest.raises(UserError, match=advice):
        MDP.from_map(text)
    assert solve(MDP.from_map(mended, 0.9)).start_value == pytest.approx(7.29)

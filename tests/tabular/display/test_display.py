import gymnasium as gym
import numpy as np
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.quiver import Quiver
from PIL import Image

from qcade_core.errors import UserError
from tabular import MDP, load_model, solve

MAZE = "..G\nS#P\nG = 1 end\nP = -1 end\nstep = -0.1"


def texts(axes):
    return [text.get_text() for text in axes.texts]


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_a_map_shows_values_arrows_marks_and_the_path():
    solution = solve(MDP.from_map(MAZE, gamma=1))
    axes = solution.plot("v").axes[0]
    assert {"0.700", "0.800", "0.900", "G\n+1", "P\n−1", "start"} == set(texts(axes))
    arrows = {
        (round(y), round(x), np.sign(quiver.V[0]), np.sign(quiver.U[0]))
        for quiver in axes.findobj(Quiver)
        for x, y in quiver.get_offsets()
    }
    assert arrows == {(1, 0, -1, 0), (0, 0, 0, 1), (0, 1, 0, 1)}
    assert [solution.mdp.states[state] for state in solution.to_values().path] == ["1,0", "0,0", "0,1", "0,2"]
    assert len(axes.findobj(FancyArrowPatch)) == 1
    wall, goal, pit = (axes.images[0].get_array()[cell][:3] for cell in ((1, 1), (0, 2), (1, 2)))
    assert wall.max() < 0.3 and goal.argmax() == 1 and pit.argmax() == 0


def test_each_q_value_is_in_the_triangle_of_its_direction():
    axes = solve(load_model("mario")).plot().axes[1]
    assert sum(len(triangles.get_paths()) for triangles in axes.findobj(PolyCollection) if triangles.axes is axes) == 36
    around_6 = {
        tuple(np.sign(np.subtract(text.xy, [2, 1]))): text.get_text()
        for text in axes.texts
        if abs(np.subtract(text.xy, [2, 1])).max() < 0.5
    }
    assert around_6 == {(0, -1): "−1.18", (0, 1): "−4.10", (-1, 0): "−2.71", (1, 0): "−11.06"}


def test_no_path_is_made_up():
    mario = solve(load_model("mario"))
    assert not mario.to_values().path and mario.to_values(start=9).path == [8, 7, 4, 1, 2]
    assert solve(MDP.from_env(gym.make("FrozenLake-v1"))).to_values(start=4).path == [4]  # three equal chances


def test_axes_show_names_and_not_positions():
    many = MDP(np.ones((50, 3, 50)) / 50, np.eye(3)[np.arange(50) % 3], states=range(101, 151), actions=[-1, 0, 1])
    for show in ("q", "policy"):
        axes = solve(many).plot(show).axes[0]
        states, actions = (axes.yaxis, axes.xaxis) if show == "q" else (axes.xaxis, axes.yaxis)
        assert ticks(actions) == ["-1", "0", "1"] and ticks(states) == ["110", "120", "130", "140", "150"]


def test_a_panel_can_go_in_the_callers_axes():
    axes = (figure := Figure()).subplots()
    assert solve(load_model("machine")).plot(ax=axes, title="mine") is figure
    assert axes.get_title() == "mine" and "5.72" in texts(axes)
    with pytest.raises(UserError, match="v, q, policy"):
        solve(load_model("machine")).plot("w")


def test_an_animation_has_a_frame_for_each_sweep(tmp_path):
    trace = solve(MDP.from_map(MAZE, gamma=1), trace=True, max_iterations=3).trace
    assert "data:image/gif" in trace.animate(tmp_path / "sweeps.gif")._repr_html_()
    with Image.open(tmp_path / "sweeps.gif") as gif:
        assert gif.n_frames == 3
    assert [axes.get_title() for axes in trace.plot().axes][2] == "value iteration, sweep 3, γ = 1"


def test_reprs_are_short_tables_in_which_names_stay_text():
    mdp = MDP(np.ones((300, 1, 300)) / 300, np.ones(300), 0.5, actions=["<b>\x1b"])
    for shown in (mdp, solve(mdp), solve(mdp, trace=True).trace, mdp.beside(mdp)):
        assert len(repr(shown).splitlines()) < 25 and "more" in repr(shown) and "\x1b" not in repr(shown)
        assert "<table>" in shown._repr_html_() and "<b>\\x1b" not in shown._repr_html_()
    assert "3 10.0000 *10.0000 -0.0620" in " ".join(repr(solve(load_model("mario"))).split())
    assert "6 up 3 0.8 -10" in " ".join(repr(load_model("mario").table(6)).split())

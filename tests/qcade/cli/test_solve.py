import argparse
import errno
import json

import pytest
from PIL import Image

from qcade.cli import solve
from qcade_core.errors import RunError, UserError

HEADER = "state,action,next_state,probability,reward\n"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*words):
        solve.add_arguments(parser := argparse.ArgumentParser())
        assert solve.run(parser.parse_args(words)) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in words else output

    return command


def test_the_table_shows_ties(command):
    lines = [" ".join(line.split()) for line in command("mario").splitlines()]
    assert "3 10.0000 *10.0000 -0.0620 9.1000 *10.0000 up = right" in lines


def test_json_has_null_for_what_is_not_offered(command, tmp_path):
    (tmp_path / "m.csv").write_text(HEADER + "a,x,b,1,1\nb,y,end,1,2\n")
    result = command("m.csv", "--gamma", "0.5", "--json")
    assert result["q"] == [[2, None], [None, 2], [None, None]]
    assert (result["policy"], result["start_value"], result["converged"]) == (["x", "y", None], 2, True)


def test_a_horizon_gives_each_step_its_policy(command):
    result = command("machine", "--horizon", "3", "--json")
    assert [policy[0] for policy in result["policies"]] == ["wash", "eject", "eject"]
    assert "3 to go" in command("machine", "--horizon", "3")


def test_gymnasium_ids_take_arguments(command):
    result = command("FrozenLake-v1", "--env-kwargs", "is_slippery=False", "--gamma", "0.9", "--json")
    assert result["start_value"] == pytest.approx(0.9**5)


def test_a_policy_by_name_or_from_a_file(command, tmp_path):
    assert command("mario", "--policy", "up", "--json")["values"][5] == pytest.approx(-2.8)
    rows = "".join(f"{state};{action};50%\n" for state in "abc" for action in "AB")
    (tmp_path / "p.csv").write_text("State;Action;Probability\n" + rows)
    for policy in ("p.csv", "uniform"):
        assert command("three-state", "--policy", policy, "--json")["values"] == pytest.approx([2.25, 2.75, 2.25])


def test_not_converging_prints_the_result_and_fails(command, capsys):
    with pytest.raises(RunError, match="Not converged"):
        command("FrozenLake-v1", "--method", "vi", "--max-iterations", "5", "--json")
    assert json.loads(capsys.readouterr().out)["converged"] is False


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("mario --gamma 1", "no finite value"),
        ("mario --gamma nan", "gamma"),
        ("mario --method value-iter", "Did you mean value-iteration"),
        ("mario --policy upp", "Did you mean up"),
        ("mario --horizon 1e9", "horizon"),
        ("mario --tol 0", "tol"),
        ("mario --plot picture.doc", "png"),
        ("missing.csv", "no file"),
        ("Taxi-v4 --env-kwargs fickle_passenger=true", "not the model"),
        ("mario --plot sweeps.gif", "Add --trace"),
        ("mario --show q", "no effect"),
        ("Pong", "no transition table"),
        ("CartPole-v1", "no transition table"),
    ],
)
def test_mistakes_are_named(command, words, message):
    with pytest.raises(UserError, match=message):
        command(*words.split())


def test_names_stay_text_in_tables_and_plots(command, tmp_path):
    (tmp_path / "m.csv").write_text(HEADER + "[/bold],$\\oops$,\x1b[2Jend,1,1\n")
    output = command("m.csv", "--horizon", "2", "--plot", "m.svg")
    assert "[/bold]" in output and "\x1b" not in output
    assert "$\\oops$" in (tmp_path / "m.svg").read_text("utf-8")


def test_a_grid_is_drawn(command, tmp_path):
    command("mario", "--plot", "pictures/mario.png")
    with Image.open(tmp_path / "pictures" / "mario.png") as picture:
        colours = {colour[:3] for _, colour in picture.getcolors(10**6)}
    assert {(243, 248, 254), (8, 74, 145)} <= colours  # both ends of the colour map


def test_a_full_disk_leaves_the_old_picture(command, tmp_path, monkeypatch):
    def half_written(_, path, **__):
        path.write_bytes(b"cut sh")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "mario.png").write_bytes(b"good")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", half_written)
    with pytest.raises((UserError, RunError), match="No space left"):
        command("mario", "--plot", "mario.png")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"good"]


def test_one_sweep_is_not_called_optimal(command, capsys):
    with pytest.raises(RunError, match="Not converged"):
        command("mario", "--method", "vi", "--max-iterations", "1")
    output = " ".join(capsys.readouterr().out.split())
    assert "optimal" not in output and " 3 1.0000 *1.0000 *1.0000 *1.0000 *1.0000 " in output


def test_a_trace_as_tables_json_and_animation(command, tmp_path):
    words = "mario", "--method", "vi", "--trace", "--max-iterations", "2"
    first, second = command(*words, "--json")["trace"]
    assert (first["values"][2], first["q"][5]) == (1, [-10] * 4) and second["q"][2] == pytest.approx([1.9, -8, 1, 1.9])
    output = command(*words, "--plot", "sweeps.gif")
    assert "sweep 1" in output and "sweep 2" in output and "optimal" not in output
    with Image.open(tmp_path / "sweeps.gif") as gif:
        assert gif.n_frames == 2
    assert command("mario", "--trace").count("value iteration, sweep") == solve.MOST_TRACED_TABLES

"""Atari scores beside the 2015 paper's DQN."""

import json
from pathlib import Path

import pytest

import qcade
from qcade.reports import nature, published
from qcade.runs.configuration import config_from_dict
from qcade.runs.environments import find_game
from qcade.runs.presets import read_preset
from qcade_core.storage.run_folder import RunFolder


def write_run(env, score, seed=0, **settings):
    folder = RunFolder(Path("runs", f"{env}-{len(list(Path().glob('runs/*')))}"))
    folder.path.mkdir(parents=True)
    values = read_preset("laptop") | {"env": env, "seed": seed, "preset": "laptop"} | settings
    folder.write_config(config_from_dict(values).to_dict())
    folder.write_summary({"env": env, "protocol": "usual", "steps": 9, "seconds": 2, "finished": True, "score": score})


def test_the_table_gives_the_papers_headline():
    table = published.nature_table()
    assert [find_game(game).title for game in table] == published.suites()["atari49"]
    paper = nature.papers_scores(nature.GameScores("any", "", dict.fromkeys(table, 0)))
    assert (len(paper.scores), round(paper.median, 3), paper.human_level_games) == (49, 0.935, 29)


def test_a_sweep_is_scored_by_the_papers_own_random_and_human(cli):
    write_run("Pong", 9.3)
    write_run("Pong", -20.7, seed=1)
    write_run("Boxing", 8.5)
    write_run("Freeway", 29.6)
    write_run("Phoenix", 1e6)  # not one of the 49
    write_run("Breakout", 1e6, env_kwargs={"mode": 4})
    (method,) = json.loads(cli("report", "runs", "--json")[1])["nature2015"]
    assert method["normalised"] == pytest.approx({"Pong": 0.5, "Boxing": 2, "Freeway": 1})
    assert (method["median"], method["human_level_games"]) == (1, 2)
    status, out, _ = cli("report", "runs")
    assert "scored for each episode's first 4,500 steps" in out
    assert status == 0 and "132.0%" in out and "Beside the 2015 paper" in Path("report.html").read_text()

    assert cli("report", "runs", "--by-game", "--out", "games.png")[0] == 0 and Path("games.png").stat().st_size
    (axes,) = qcade.report("runs", by_game=True).figure.axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["Boxing", "Freeway", "Pong"]
    assert [bar.get_height() for bar in axes.containers[1]] == pytest.approx([17.07, 1.02, 1.32], abs=0.01)


@pytest.mark.parametrize(("more", "cure"), [([], "atari49"), (["--metric", "train/loss"], "Leave out --metric")])
def test_by_game_says_what_it_needs(cli, more, cure):
    write_run("Phoenix", 100)
    status, _, errors = cli("report", "runs", "--by-game", "--out", "games.png", *more)
    assert status == 2 and cure in errors

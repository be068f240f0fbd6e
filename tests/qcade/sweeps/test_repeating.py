"""A repeated sweep means the same runs, whatever the presets have become."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from qcade import UserError
from qcade.runs import presets
from qcade.runs.configuration import config_from_dict, plan_run
from qcade_core.storage.run_folder import RunFolder
from tests.qcade.sweeps.test_sweep import plan

RELEASED = Path(__file__).parents[2] / "stored_runs/format-1"


@pytest.fixture
def write_preset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(presets, "FOLDER", tmp_path)

    def write(text):
        Path("tabular.toml").write_text(f'algo = "q-learning"\n{text}')

    write("steps = 100\nepsilon_end = 0.25")
    return write


def begin(jobs, *, started=True):
    for job in jobs:
        job.prepare()
        if started:
            job.folder.write_config(job.config.to_dict())
    return jobs


@pytest.mark.parametrize("started", [True, False])
def test_old_and_added_runs_keep_the_presets_that_the_sweep_began_with(write_preset, started):
    (first,) = begin(plan("mario", grid="lr=0.5"), started=started)
    write_preset("steps = 900\neval_every = 7")
    jobs = plan("mario machine", "0 1", grid="lr=0.5,0.25")
    assert jobs[0].config == first.config and not any(job.is_finished() for job in jobs)
    kept = {(job.config.steps, job.config.epsilon_end, job.config.eval_every) for job in jobs}
    assert kept == {(100, 0.25, first.config.eval_every)}
    assert {(job.config.lr, job.config.gamma) for job in jobs} == {(lr, g) for lr in (0.5, 0.25) for g in (0.9, 0.99)}

    (added,) = begin(plan("mario", "7", grid="lr=0.5"), started=False)
    assert added.config == dataclasses.replace(first.config, seed=7)
    assert plan_run("mario", {}, added.plan_file).config == added.config


def test_a_difference_that_the_user_makes_is_refused(write_preset):
    begin(plan("mario", lr="0.5"))
    write_preset("steps = 900\nepsilon_end = 0.125")
    for flags, words in [
        ({"lr": "0.25"}, "--lr 0.5, not 0.25"),
        ({}, "--lr 0.5, not"),
        ({"lr": "0.5", "epsilon_end": "0.125"}, "--epsilon-end 0.25, not 0.125"),
    ]:
        with pytest.raises(UserError, match=words):
            plan("mario", **flags)[0].is_finished()
    (extended,) = plan("mario", lr="0.5", steps="200")
    assert not extended.is_finished() and extended.keywords()["steps"] == 200


def test_a_sweep_of_the_released_version_is_repeated_as_it_was(cli):
    stored = config_from_dict(RunFolder(RELEASED / "atari").read_config())
    shutil.copytree(RELEASED / "atari", f"out/{stored.env}/seed-{stored.seed}")
    status, out, _ = cli("sweep", "--envs", stored.env, "--seeds", stored.seed, 9, "--out", "out", "--dry-run")
    assert status == 0 and "1 finished, 0 to resume, 1 to start" in out and "--optimism" in out
    (added,) = plan(stored.env, "9")
    machine = {name: getattr(stored, name) for name in ("device", "cores")}
    assert added.config.optimism == 0
    assert dataclasses.replace(added.config, seed=stored.seed, **machine) == stored


def test_a_released_sweep_of_a_csv_file_keeps_its_time_limit_to_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = config_from_dict(RunFolder(RELEASED / "model-based-csv").read_config())
    shutil.copytree(RELEASED / "model-based-csv", f"out/m.csv/seed-{stored.seed}")
    shutil.copy(RELEASED / "model-based-csv/model.csv", "m.csv")
    old, other, added, _ = plan("m.csv Taxi-v4", f"{stored.seed} 9", algo="model-based")
    assert old.is_finished() and (added.config.max_episode_steps, added.config.env_kwargs) == (100, stored.env_kwargs)
    assert (other.config.max_episode_steps, other.config.env_kwargs) == (None, {})

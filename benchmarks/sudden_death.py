"""Kills runs with SIGKILL at 100 random moments, and checks that each ends as an undisturbed one does.

    python benchmarks/sudden_death.py

Checkpoints come every 30 ms, so that many kills fall inside one. Runs are forked from this process, which
spares each the import of torch.
"""

import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from results_file import keep

import dqn.learner  # noqa: F401
import tabular.learning.learner  # noqa: F401
from qcade.runs.training import train
from qcade_core.storage.logger import read_metrics
from qcade_core.storage.run_folder import RunFolder

COMMON = {"checkpoint_minutes": 0.0005, "eval_episodes": 2, "device": "cpu"}
RUNS = [  # kills, environment, settings
    (
        70,
        "CartPole-v1",
        {"preset": "mlp", "steps": 60_000, "log_every": 200, "replay_size": 5_000, "prioritized": True, "noisy": True},
    ),
    (15, "FrozenLake8x8-v1", {"steps": 200_000_000, "double": True}),
    (15, "Blackjack-v1", {"steps": 150_000, "log_every": 500}),
]


def start(env, settings, path):
    where = {"resume": path} if RunFolder(path).holds_run() else {"out": path, **COMMON, **settings}
    process = multiprocessing.get_context("fork").Process(target=train, args=(env,), kwargs=where | {"quiet": True})
    process.start()
    return process


def outcome(env, settings, path):
    process = start(env, settings, path)
    process.join()
    assert process.exitcode == 0, "the run is lost"
    weights = RunFolder(path).checkpoints.load("last", print).policy
    return weights, [row["step"] for row in read_metrics(path / "metrics.jsonl")]


def kill_once(env, settings, path, chance):
    """Returns whether it fell inside a save."""
    saving, config = path / "checkpoints/.partial", path / "config.toml"
    written = config.exists() and config.stat().st_mtime_ns
    process = start(env, settings, path)
    if chance.random() < 0.9:  # else it falls in the start-up
        while process.is_alive() and (config.exists() and config.stat().st_mtime_ns) == written:
            time.sleep(0.001)
    time.sleep(chance.uniform(0, 0.25))
    if chance.random() < 0.5:
        while process.is_alive() and not saving.exists():
            time.sleep(0.0001)
        time.sleep(chance.uniform(0, 0.003))
    process.kill()
    process.join()
    assert process.exitcode == -9, "it ended by itself: the run is too short, or failed to resume"
    return saving.exists() and (config.exists() and saving.stat().st_mtime_ns >= config.stat().st_mtime_ns)


if __name__ == "__main__":
    chance = random.Random(0)
    for kills, env, settings in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            in_saves = sum(kill_once(env, settings, Path(folder, "killed"), chance) for _ in range(kills))
            (weights, curve), (wanted, wanted_curve) = (
                outcome(env, settings, Path(folder, n)) for n in ("killed", "whole")
            )
        identical = all(np.array_equal(weights[name], wanted[name]) for name in wanted)
        keep(
            "kill",
            {
                "env": env,
                "kills": kills,
                "in_saves": in_saves,
                "identical": identical,
                "one_curve": curve == wanted_curve,
            },
        )
        assert identical and curve == wanted_curve

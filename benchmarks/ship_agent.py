"""Turns finished Atari runs into shipped agents: python benchmarks/ship_agent.py runs/Pong-1 runs/Breakout-1

An agent keeps the policy alone, with its weights in float16, and is scored anew, at its preset's ε.
"""

import argparse
import dataclasses
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import qcade
from qcade.runs import shipped
from qcade.runs.configuration import config_from_dict, plan_run
from qcade_core.settings import flag
from qcade_core.storage.logger import read_metrics
from qcade_core.storage.run_folder import RunFolder

MOST_BYTES = 5_000_000  # for all agents together
CURVES = ("step", "seconds", "eval/mean_reward", "rollout/ep_rew_mean")


def command_of(config):
    """The command that trains with exactly these settings."""
    flags = {"preset": config.preset, "seed": config.seed, "steps": config.steps}
    usual = plan_run(config.env, {name: value for name, value in flags.items() if value is not None}).config
    flags |= {name: value for name, value in config.to_dict().items() if value != usual.to_dict().get(name)}
    words = ["qcade train --env", config.env]
    for name, value in flags.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value is not None:
            words += [flag(name), ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    return " ".join(words)


def cut_down(run, agent, episodes):
    checkpoint, summary = run.checkpoints.load_default(print), run.read_summary()
    if not summary.get("finished"):
        raise SystemExit(f"{run.path} has not finished.")
    trained = config_from_dict(checkpoint.metadata["config"])
    epsilon = plan_run(trained.env, {"preset": trained.preset}).config.eval_epsilon
    config = dataclasses.replace(trained, eval_epsilon=epsilon, eval_episodes=episodes, eval_episode_steps=0)
    arrays = {
        name: array.astype(np.float16) if name.endswith("weight") and array.ndim > 1 else array
        for name, array in checkpoint.policy.items()
    }
    agent.path.mkdir()
    agent.write_config(config.to_dict())
    agent.checkpoints.save("best", checkpoint.metadata | {"config": config.to_dict()}, arrays, {})
    shutil.copy(run.path / "provenance.json", agent.path)
    rows = (row for row in read_metrics(run.metrics_file) if row.keys() & CURVES[2:])
    agent.metrics_file.write_text("".join(json.dumps({k: row[k] for k in CURVES if k in row}) + "\n" for row in rows))
    result = qcade.evaluate(qcade.load(agent.path))
    evaluation = {"checkpoint": "best", "step": checkpoint.metadata["step"], "seed": 0, "epsilon": config.eval_epsilon}
    evaluation |= {"std": result.std, **dataclasses.asdict(result)}
    agent.write_summary(summary | {"score": result.mean, "evaluation": evaluation, "command": command_of(trained)})


def ship(run, episodes):
    run = RunFolder.existing(run)
    name = run.read_summary().get("env")
    with tempfile.TemporaryDirectory() as scratch:
        cut_down(run, agent := RunFolder(Path(scratch, "agent")), episodes)
        folders = (shipped.agents() | {name: agent.path}).values()
        size = sum(file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file())
        if size > MOST_BYTES:
            raise SystemExit(f"With {name}, the agents would take {size:,} bytes, and {MOST_BYTES:,} is the most.")
        summary = agent.read_summary()
        shutil.rmtree(shipped.FOLDER / name, ignore_errors=True)
        shutil.copytree(agent.path, shipped.FOLDER / name)
    print(f"{name} scores {summary['score']:g}, from: {summary['command']}. All agents take {size:,} bytes.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--episodes", type=int, default=10)
    args = parser.parse_args()
    for run in args.runs:
        ship(run, args.episodes)

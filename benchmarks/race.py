"""Scores against the clock, with default settings. Run nothing else meanwhile.

    python benchmarks/throughput.py sb3             # first, on a CPU: its time limits come from this rate
    python benchmarks/race.py cpu                   # every row; or name some: cpu Pong Breakout
    python benchmarks/race.py gpu Pong --seeds 0
    python benchmarks/race.py gpu --score-later     # spends no GPU time on evaluation; then, on any machine:
    python benchmarks/race.py score
    python benchmarks/race.py plot

Rows that are already in benchmarks/results/ are skipped.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results_file import FOLDER, keep, kept, rewrite

import qcade
from qcade_core.storage.logger import read_metrics

ROOT = Path(__file__).parent.parent
GAMES = 30
TRAINING_SHARE = 0.92  # of a row's time; the closing evaluation and the save must fit in the rest
CPU_ROWS = {  # game: the steps of Stable-Baselines3 whose time it gets, and the score to reach
    "Pong": (30_000, 18),
    "ALE/Pong-v5": (80_000, 0),
    "Breakout": (80_000, 40),
    "Seaquest": (80_000, 600),
    "Freeway": (80_000, 25),
    "ALE/Boxing-v5": (80_000, None),  # kept out of tuning
    "ALE/MsPacman-v5": (80_000, None),
}
DQN_2013 = {
    "BeamRider": 4092,
    "Breakout": 168,
    "Enduro": 470,
    "Pong": 20,
    "Qbert": 1952,
    "Seaquest": 1705,
    "SpaceInvaders": 581,
}


def rows_for(device):
    """Name → game, minutes, target, evaluation ε."""
    if device == "gpu":
        return {"Pong": ("Pong", 1, 18, 0.01)} | {f"2013/{game}": (game, 3, at, 0.05) for game, at in DQN_2013.items()}
    rates = [
        row["steps_per_second"] for row in kept("throughput") if (row["name"], row.get("device")) == ("sb3", "cpu")
    ]
    if not rates:
        sys.exit("First run, without a GPU: python benchmarks/throughput.py sb3")
    rate = statistics.median(rates)
    return {game: (game, steps / rate / 60, target, 0.01) for game, (steps, target) in CPU_ROWS.items()}


def race(device, name, seed, share, cores, score_later):
    game, allowed, target, epsilon = rows_for(device)[name]
    row = {
        "device": device,
        "name": name,
        "seed": seed,
        "minutes": round(allowed * share, 2),
        "cores": cores,
    }
    if any(row.items() <= earlier.items() for earlier in kept("race")):
        return
    FOLDER.mkdir(exist_ok=True)
    out = Path(tempfile.mkdtemp(dir=FOLDER, prefix=f"{name.replace('/', '-')}-{seed}-"))
    settings = {"env": game, "seed": seed, "minutes": row["minutes"], "eval-epsilon": epsilon, "out": out}
    settings |= {"device": "cuda" if device == "gpu" else "cpu", "cores": cores}
    if score_later:
        settings["eval-episodes"] = 0
    command = [
        sys.executable,
        str(ROOT / "train.py"),
        *(f"--{key}={value}" for key, value in settings.items()),
    ]
    began = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{name} failed")
    summary = json.loads((out / "summary.json").read_text())
    if score_later:
        summary["seconds"] = time.monotonic() - began
    measured = {
        key: summary[key] and round(summary[key], 1) for key in ("score", "seconds", "steps", "steps_per_second")
    }
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    keep("race", row | {"target": target, **measured, "peak_gb": round(peak / 1e9, 2), "run": out.name})


def score():
    rows = kept("race")
    for row in rows:
        if row["score"] is None:
            row["score"] = round(qcade.evaluate(qcade.load(FOLDER / row["run"]), GAMES).mean, 1)
            rewrite("race", rows)
            print(json.dumps(row), flush=True)


def plot():
    from matplotlib.figure import Figure

    rows = kept("race")
    names = list(dict.fromkeys((row["device"], row["name"]) for row in rows))
    lines = -(-len(names) // 3)
    figure = Figure((12, 2.7 * lines), layout="constrained")
    for place, (device, name) in enumerate(names, 1):
        axes = figure.add_subplot(lines, 3, place, title=f"{name} ({device})", xlabel="minutes")
        for row in (row for row in rows if (row["device"], row["name"]) == (device, name)):
            points = [p for p in read_metrics(FOLDER / row["run"] / "metrics.jsonl") if "rollout/ep_rew_mean" in p]
            (line,) = axes.plot([p["seconds"] / 60 for p in points], [p["rollout/ep_rew_mean"] for p in points])
            if row["score"] is not None:
                axes.plot(row["seconds"] / 60, row["score"], "o", color=line.get_color())
            if row["target"] is not None:
                axes.axhline(row["target"], color="grey", linestyle=":")
    figure.savefig(ROOT / "docs/images/race.png", dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["cpu", "gpu", "score", "plot"])
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: 0 1 2 for Pong, else 0")
    parser.add_argument("--share", type=float, default=TRAINING_SHARE, help="train for this share of a row's time")
    parser.add_argument("--cores", type=int, default=0, help="default: all")
    parser.add_argument(
        "--score-later", action="store_true", help="train without evaluation, and time the whole command"
    )
    args = parser.parse_args()
    if args.what in ("score", "plot"):
        return score() if args.what == "score" else plot()
    for name in args.rows or rows_for(args.what):
        for seed in args.seeds or ([0, 1, 2] if name == "Pong" else [0]):
            race(args.what, name, seed, args.share, args.cores, args.score_later)


if __name__ == "__main__":
    main()

"""Scores against the clock, with default settings. Run nothing else meanwhile.

    python benchmarks/throughput.py sb3             # first, on a CPU: its time limits come from this rate
    python benchmarks/race.py cpu                   # every row; or name some: cpu Breakout ALE/Qbert-v5
    python benchmarks/race.py cpu long/BeamRider    # ten times as long; it runs only when named
    python benchmarks/race.py gpu quick/Pong --seeds 0
    python benchmarks/race.py record RUN...         # runs made by --steps: times them by their rate on this machine
    python benchmarks/race.py score                 # plays 30 fresh games for each row, on any machine
    python benchmarks/race.py plot
    python benchmarks/race.py table

Rows that are already in benchmarks/results/ are skipped.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from commands import command
from results_file import keep, kept, rewrite
from throughput import rate_of

import qcade
from qcade.report import published
from qcade_core.storage.logger import read_metrics

ROOT = Path(__file__).parent.parent
GAMES = 30
CURVE_POINTS = 25
RATE_SECONDS = 6
TRAINING_SHARE = 0.98  # of a row's time; the last save must fit in the rest
DQN_2013 = {
    "BeamRider": 4092,
    "Breakout": 168,
    "Enduro": 470,
    "Pong": 20,
    "Qbert": 1952,
    "Seaquest": 1705,
    "SpaceInvaders": 581,
}
LONG = "long/BeamRider"
ATARI_5 = [f"ALE/{game}-v5" for game in published.suites()["atari5"]]


def rows_for(device):
    """Name → game, seconds, evaluation ε. A CPU gets the time of 20,000 or 80,000 steps of Stable-Baselines3."""
    quick, seven, five = 30, 90, 180
    if device == "cpu":
        rates = [row["steps_per_second"] for row in kept("throughput") if row["name"] == "sb3"]
        if not rates:
            sys.exit("First run, without a GPU: python benchmarks/throughput.py sb3")
        quick = 20_000 / statistics.median(rates)
        seven = five = 4 * quick
    rows = {"quick/Pong": ("Pong", quick, 0.01)} | {game: (game, seven, 0.05) for game in DQN_2013}
    return rows | {game: (game, five, 0.01) for game in ATARI_5} | {LONG: ("BeamRider", 10 * seven, 0.05)}


def race(device, name, seed):
    game, seconds, epsilon = rows_for(device)[name]
    row = {"device": device, "name": name, "seed": seed, "timed": "whole command", "epsilon": epsilon}
    if any(row.items() <= earlier.items() for earlier in kept("race")):
        return
    (ROOT / "runs").mkdir(exist_ok=True)
    out = tempfile.mkdtemp(dir=ROOT / "runs", prefix=f"{name.replace('/', '-')}-{seed}-")
    settings = {"env": game, "seed": seed, "minutes": seconds * TRAINING_SHARE / 60, "eval-episodes": 0, "out": out}
    seconds = training_seconds(settings | {"device": "cuda" if device == "gpu" else "cpu"})
    keep("race", row | {"seconds": round(seconds)} | outcome(Path(out)))


def record(run, name):
    """Its time is that of a command which starts, makes its first updates and saves, plus its steps at their rate."""
    config, timed = qcade.load(run).config, [earlier for earlier in kept("race") if "rate" in earlier]
    name = name or (f"ALE/{config.env}-v5" if config.sticky_actions and "/" not in config.env else config.env)
    game, _, epsilon = rows_for("cpu")[name]
    row = {"device": "cpu", "name": name, "seed": config.seed, "timed": "by rate", "epsilon": epsilon}
    known = [earlier["rate"] for earlier in timed if rows_for("cpu")[earlier["name"]][0] == game]
    row["start_up"] = timed[0]["start_up"] if timed else start_up_seconds(game)
    row["rate"] = known[0] if known else round(rate_of(run, RATE_SECONDS))
    row |= outcome(run)
    keep("race", row | {"seconds": round(row["start_up"] + row["steps"] / row["rate"])})


def start_up_seconds(game):
    with tempfile.TemporaryDirectory() as out:
        brief = {"steps": 200, "warmup-steps": 100, "eval-episodes": 0}
        return training_seconds({"env": game, "device": "cpu", "out": out} | brief)


def training_seconds(settings):
    return command("train", *(f"--{key}={value}" for key, value in settings.items())).wall


def outcome(run):
    points = [point for point in read_metrics(run / "metrics.jsonl") if "rollout/ep_rew_mean" in point]
    few = points[::-1][:: max(1, len(points) // CURVE_POINTS)][::-1]
    curve = [[point["step"], round(point["rollout/ep_rew_mean"], 1)] for point in few]
    return {"steps": qcade.load(run, "last").step, "score": None, "curve": curve, "run": str(run)}


def score():
    while unscored := [row for row in kept("race") if row["score"] is None]:
        row = unscored[0]
        result = qcade.evaluate(qcade.load(row["run"], "last"), GAMES, epsilon=row["epsilon"])
        scored = {key: value for key, value in row.items() if key != "run"}
        scored |= {"score": round(result.mean, 1), "standard_error": round(result.std / (GAMES - 1) ** 0.5, 1)}
        rewrite("race", [scored if other == row else other for other in kept("race")])
        print(json.dumps(scored), flush=True)


def plot():
    from matplotlib.figure import Figure

    rows = kept("race")
    names = sorted({(row["device"], "/" in row["name"], row["name"]) for row in rows})
    lines = -(-len(names) // 4)
    figure = Figure((12, 2.5 * lines), layout="constrained")
    for place, (device, _, name) in enumerate(names, 1):
        axes = figure.add_subplot(lines, 4, place, title=f"{name} ({device})", xlabel="minutes")
        for row in (row for row in rows if (row["device"], row["name"]) == (device, name)):
            steps, scores = zip(*row["curve"], strict=True)
            colour = f"C{row['seed']}"
            axes.plot([row["seconds"] * step / row["steps"] / 60 for step in steps], scores, color=colour)
            if row["score"] is not None:
                axes.plot(row["seconds"] / 60, row["score"], "o", color=colour)
        if name in DQN_2013:
            axes.axhline(DQN_2013[name], color="grey", linestyle=":")
    figure.savefig(ROOT / "docs/images/race.png", dpi=80)


def table():
    """Each game's longest run of each seed."""
    for device in ("cpu", "gpu"):
        rows = [row for row in kept("race") if row["device"] == device and row["score"] is not None]
        longest = {(row["name"], row["seed"]): row for row in sorted(rows, key=lambda row: row["steps"])}
        normalised = {}
        for name in dict.fromkeys(name for name, _ in sorted(longest)):
            runs = [row for key, row in sorted(longest.items()) if key[0] == name]
            mean = statistics.mean(row["score"] for row in runs)
            if name in ATARI_5:
                game = name.removeprefix("ALE/").removesuffix("-v5")
                normalised[game] = published.human_normalised(game, mean)
            each = "{score:,} ± {standard_error:,} (seed {seed}: {steps:,} steps, {seconds:,} s)"
            print(f"{device} {name:<20}{mean:>9,.1f}  " + "; ".join(each.format(**row) for row in runs))
        if (median := published.atari5_estimate(normalised)) is not None:
            print(f"{device} Atari-5 predicts a median of {median:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["cpu", "gpu", "record", "score", "plot", "table"])
    parser.add_argument("names", nargs="*", help="rows, or for record, run folders")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--row", help="of recorded runs, such as quick/Pong; default: their game's")
    args = parser.parse_args()
    if args.what == "record":
        for run in args.names:
            record(Path(run), args.row)
    elif args.what in ("score", "plot", "table"):
        {"score": score, "plot": plot, "table": table}[args.what]()
    else:
        for name in args.names or [name for name in rows_for(args.what) if name != LONG]:
            for seed in args.seeds:
                race(args.what, name, seed)


if __name__ == "__main__":
    main()

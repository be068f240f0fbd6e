"""Scores against the clock, with default settings. Run nothing else meanwhile.

    python benchmarks/throughput.py sb3             # first, on a CPU: its time limits come from this rate
    python benchmarks/race.py cpu                   # every row; or name some: cpu Breakout ALE/Qbert-v5
    python benchmarks/race.py cpu long/BeamRider    # ten times as long; it runs only when named
    python benchmarks/race.py gpu quick/Pong --seeds 0
    python benchmarks/race.py record RUN...         # runs made by --steps: times them by their rate on this machine
    python benchmarks/race.py score                 # plays 30 fresh games for each row, on any machine
    python benchmarks/race.py table                 # or plot; with --published, of the rows in benchmarks/results/

Your rows are kept in runs/benchmarks/, and those that are already there are skipped.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from commands import command
from results_file import PUBLISHED, YOURS, keep, kept, rewrite
from throughput import rate_of

import qcade
from qcade.reports import published
from qcade.runs.configuration import plan_run
from qcade_core.storage.logger import read_metrics

ROOT = Path(__file__).parent.parent
GAMES = 30
CURVE_POINTS = 25
RATE_SECONDS = 6
SAVING_SHARE, LEAST_SAVING_SECONDS = 0.02, 3  # of a row's time, kept for the last save and for Python's exit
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


class Row(NamedTuple):
    game: str
    epsilon: float  # in evaluation
    sb3_steps: int  # a CPU gets the time that Stable-Baselines3 takes for so many
    gpu_seconds: int


ROWS = {
    "quick/Pong": Row("Pong", 0.01, 20_000, 30),
    **{game: Row(game, 0.05, 80_000, 90) for game in DQN_2013},
    **{game: Row(game, 0.01, 80_000, 180) for game in ATARI_5},
    LONG: Row("BeamRider", 0.05, 800_000, 900),
}


def seconds_allowed(device, name):
    if device == "gpu":
        return ROWS[name].gpu_seconds
    if not (rates := [row["steps_per_second"] for row in kept("throughput") if row["name"] == "sb3"]):
        sys.exit("First run, without a GPU: python benchmarks/throughput.py sb3")
    return ROWS[name].sb3_steps / statistics.median(rates)


def race(device, name, seed):
    game, seconds = ROWS[name].game, seconds_allowed(device, name)
    row = {"device": device, "name": name, "seed": seed, "timed": "whole command", "epsilon": ROWS[name].epsilon}
    if any(row.items() <= earlier.items() for earlier in kept("race")):
        return
    (ROOT / "runs").mkdir(exist_ok=True)
    out = tempfile.mkdtemp(dir=ROOT / "runs", prefix=f"{name.replace('/', '-')}-{seed}-")
    minutes = (seconds - max(SAVING_SHARE * seconds, LEAST_SAVING_SECONDS)) / 60
    settings = {"env": game, "seed": seed, "minutes": minutes, "eval-episodes": 0, "out": out}
    seconds = training_seconds(settings | {"device": "cuda" if device == "gpu" else "cpu"})
    keep("race", row | {"seconds": seconds} | outcome(Path(out)))


def record(run, name):
    """Its time is that of a command which starts, makes its first updates and saves, plus its steps at their rate."""
    config, timed = qcade.load(run).config, [earlier for earlier in kept("race") if "rate" in earlier]
    name = name or (f"ALE/{config.env}-v5" if config.sticky_actions and "/" not in config.env else config.env)
    if name not in ROWS:
        sys.exit(f"The race has no row for {name}. Its rows are: {', '.join(ROWS)}")
    game = ROWS[name].game
    if changed := changed_settings(config, game):
        sys.exit(f"The race is of default settings, and {run} has others: {', '.join(changed)}")
    row = {"device": "cpu", "name": name, "seed": config.seed, "timed": "by rate", "epsilon": ROWS[name].epsilon}
    known = [earlier["rate"] for earlier in timed if ROWS[earlier["name"]].game == game]
    row["start_up"] = timed[0]["start_up"] if timed else start_up_seconds(game)
    row["rate"] = known[0] if known else round(rate_of(run, RATE_SECONDS))
    row |= outcome(run)
    keep("race", row | {"seconds": round(row["start_up"] + row["steps"] / row["rate"])})


def changed_settings(config, game):
    default, own = plan_run(game, {"device": "cpu"}).config.to_dict(), config.to_dict()
    free = {"env", "seed", "label", *(name for name, field in config.fields().items() if field.metadata["resumable"])}
    return [name for name in default if name not in free and own.get(name) != default[name]]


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


def plot(rows, file):
    from matplotlib.figure import Figure

    names = sorted({(row["device"], "/" in row["name"], row["name"]) for row in rows})
    lines = -(-len(names) // 4)
    figure = Figure((12, 2.5 * lines), layout="constrained")
    for place, (device, _, name) in enumerate(names, 1):
        axes = figure.add_subplot(lines, 4, place, title=f"{name} ({device})", xlabel="minutes")
        for row in (row for row in rows if (row["device"], row["name"]) == (device, name)):
            steps, scores = zip(*row["curve"], strict=True)
            colour = f"C{row['seed']}"
            axes.plot(
                [row["seconds"] * step / row["steps"] / 60 for step in steps],
                scores,
                color=colour,
                label=f"seed {row['seed']}",
            )
            if row["score"] is not None:
                axes.plot(row["seconds"] / 60, row["score"], "o", color=colour)
        if name in DQN_2013:
            axes.axhline(DQN_2013[name], color="grey", linestyle=":", label="the 2013 paper")
    legend = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    figure.legend(handles=[legend[label] for label in sorted(legend)], loc="outside upper center", ncols=len(legend))
    figure.savefig(file, dpi=80)
    print(file)


def table(all_rows):
    """Each game's longest run of each seed."""
    for device in ("cpu", "gpu"):
        rows = [row for row in all_rows if row["device"] == device and row["score"] is not None]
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
    parser.add_argument(
        "--row", choices=ROWS, metavar="ROW", help="of recorded runs, such as quick/Pong; default: their game's"
    )
    parser.add_argument("--published", action="store_true", help="for table and plot, which then redraws the manual's")
    args = parser.parse_args()
    if args.what == "record":
        for run in args.names:
            record(Path(run), args.row)
    elif args.what == "score":
        score()
    elif args.what in ("plot", "table"):
        if not (rows := kept("race", PUBLISHED if args.published else YOURS)):
            sys.exit("You have no rows yet. Run or record some, or add --published.")
        if args.what == "table":
            table(rows)
        else:
            plot(rows, ROOT / "docs/images/race.png" if args.published else YOURS / "race.png")
    elif unknown := [name for name in args.names if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}. The rows are: {', '.join(ROWS)}")
    else:
        for name in args.names or [name for name in ROWS if name != LONG]:
            for seed in args.seeds:
                race(args.what, name, seed)


if __name__ == "__main__":
    main()

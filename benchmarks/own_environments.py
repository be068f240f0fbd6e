"""Small environments with default settings. Each run is a whole command, and is then scored on 100 fresh episodes.

    python benchmarks/own_environments.py run [ROW ...] [--seeds 0 1 2]
    python benchmarks/own_environments.py table [ROW ...] [--published]

Rows need their environments' packages: minigrid, minatar, gymnasium-2048, highway-env, flappy-bird-gymnasium,
popgym and pettingzoo.
"""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from commands import command
from memory_tasks import exact_tiger_score
from results_file import PUBLISHED, YOURS, keep, kept
from two_player_games import lost_lines, minimax

import qcade

HERE = Path(__file__).parent
TEN, THREE, ONE = range(200, 210), range(200, 203), range(200, 201)


class Row(NamedTuple):
    env: str
    seeds: range
    target: float | None = None
    seconds: int = 0  # for the whole command; 0: until the run stops by itself
    flags: tuple[str, ...] = ()
    scoring_seconds: int = 15  # of the row's time, left for the final evaluation


MEMORY = ("--memory",)
ROWS = {
    "CartPole": Row("CartPole-v1", TEN, 475),
    "Acrobot": Row("Acrobot-v1", TEN, -100),
    "MountainCar": Row("MountainCar-v0", TEN, -110),
    "LunarLander": Row("LunarLander-v3", TEN, 200),
    "Inventory": Row(f"{HERE / 'inventory.py'}:Inventory", THREE, 125_354, 60),
    "Dispatch": Row(f"{HERE / 'dispatch.py'}:Dispatch", ONE, -185, 300),
    "2048": Row(f"{HERE / 'masked_2048.py'}:Masked2048", ONE, 2_776, 300),
    "Breakout": Row("MinAtar/Breakout-v1", ONE, 28, 300),
    "Asterix": Row("MinAtar/Asterix-v1", ONE, 15, 300),
    "Freeway": Row("MinAtar/Freeway-v1", ONE, 58, 300),
    "SpaceInvaders": Row("MinAtar/SpaceInvaders-v1", ONE, 131, 300),
    "Highway": Row("highway_env:highway-fast-v0", ONE, seconds=180, scoring_seconds=50),
    "FlappyBird": Row("flappy_bird_gymnasium:FlappyBird-v0", ONE, None, 60, ("--env-kwargs", "use_lidar=false")),
    "Obstacles": Row("MiniGrid-Dynamic-Obstacles-6x6-v0", ONE, seconds=60),
    "Concentration": Row("popgym:popgym-ConcentrationEasy-v0", ONE, seconds=60),
    "HigherLower": Row("popgym:popgym-HigherLowerEasy-v0", ONE, seconds=60),
    "Tiger": Row(f"{HERE / 'memory_tasks.py'}:Tiger", THREE, flags=MEMORY),
    "RepeatPrevious": Row("popgym:popgym-RepeatPreviousEasy-v0", THREE, 0.95, flags=MEMORY),
    "PositionOnly": Row("popgym:popgym-PositionOnlyCartPoleMedium-v0", THREE, 0.95, flags=MEMORY),
    "Cue": Row(f"{HERE / 'memory_tasks.py'}:CueUnderMasks", THREE, 0.95, flags=MEMORY),
    "CartPoleMemory": Row("CartPole-v1", THREE, 475, flags=MEMORY),
    "TicTacToe": Row("pettingzoo.classic.tictactoe_v3:env", THREE, seconds=60),
    "ConnectFour": Row("pettingzoo.classic.connect_four_v3:env", THREE, seconds=600),
}


def connect_four(policy):
    random.seed(0)  # which minimax breaks its ties with
    games = {
        "wins against random play": qcade.evaluate(policy, 1000),
        "wins against minimax": qcade.evaluate(policy, 200, opponent=minimax),
    }
    return {name: sum(result > 0 for result in played.returns) / len(played.returns) for name, played in games.items()}


CHECKS = {
    "Tiger": lambda policy: {"exact score": round(exact_tiger_score(policy), 2)},
    "TicTacToe": lambda policy: {"lost lines": lost_lines(policy)},
    "ConnectFour": connect_four,
}


def run(name, seed):
    row = ROWS[name]
    limit = ("--minutes", (row.seconds - row.scoring_seconds) / 60) if row.seconds else ()
    with tempfile.TemporaryDirectory() as out:
        seconds = command("train", "--env", row.env, "--seed", seed, "--out", out, *row.flags, *limit).wall
        policy = qcade.load(out, env=row.env)
        summary, points = policy.summary, map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        result = {"row": name, "seed": seed, "score": round(qcade.evaluate(policy, 100).mean, 3), "seconds": seconds}
        result |= {key: summary[key] for key in ("steps", "random_score", "verdict", "causes")}
        if row.target is not None:
            reaching = (point for point in points if point.get("eval/mean_reward", -1e9) >= row.target)
            result["reached_in"] = next((round(point["seconds"], 1) for point in reaching), None)
        keep("own_environments", result | {"checks": CHECKS[name](policy) if name in CHECKS else {}})


def table(results):
    print("| Row | Runs | Scores | Target | Runs that end above it | First reached, s | Whole command, s |")
    print("|---" * 7 + "|")
    for name, row in ROWS.items():
        if runs := [result for result in results if result["row"] == name]:
            scores = [_spread([run["score"] for run in runs])]
            scores += [f"{check}: {_spread([run['checks'][check] for run in runs])}" for check in runs[0]["checks"]]
            judged = ["", "", ""]
            if row.target is not None:
                above = sum(run["score"] >= row.target for run in runs)
                judged = [
                    f"{row.target:,}".replace("-", "−"),
                    str(above),
                    _spread([run["reached_in"] for run in runs], 0),
                ]
            cells = [name, str(len(runs)), "; ".join(scores), *judged, _spread([run["seconds"] for run in runs], 0)]
            print(f"| {' | '.join(cells)} |")


def _spread(values, decimals=None):
    """Writes up to three values, or else their range and median. None stands for never."""

    def text(value):
        digits = decimals if decimals is not None else 0 if abs(value) >= 50 else 1 if abs(value) >= 10 else 3
        return "never" if value == float("inf") else f"{round(value, digits):,g}".replace("-", "−")

    values = [float("inf") if value is None else value for value in values]
    if len(values) <= 3:
        return ", ".join(map(text, values))
    return f"{text(min(values))} to {text(max(values))}, median {text(statistics.median(values))}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["run", "table"])
    parser.add_argument("rows", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--published", action="store_true", help="for table: the rows in benchmarks/results/")
    args = parser.parse_args()
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"{unknown[0]} is not one of the rows: {', '.join(ROWS)}")
    if args.what == "table":
        results = kept("own_environments", PUBLISHED if args.published else YOURS)
        table([result for result in results if result["row"] in (args.rows or ROWS)])
    else:
        for name in args.rows or ROWS:
            for seed in args.seeds or ROWS[name].seeds:
                run(name, seed)

"""The 2015 paper's 49 games with default settings, one run at a time. Run nothing else meanwhile, or add --untimed.

    python benchmarks/atari49.py run                  # every game; or name some: run Pong Breakout
    python benchmarks/atari49.py run Pong --steps 200000 --seeds 1 2 3
    python benchmarks/atari49.py table                # or plot; with --published, of the rows in benchmarks/results/

A run's time limit is what the bare emulator needs for 1,500,000 random steps of that game, timed before and after it.
Your rows are kept in runs/benchmarks/, and those that are already there are skipped.
"""

import argparse
import itertools
import sys
import time
from pathlib import Path

import numpy as np
from commands import command
from results_file import PUBLISHED, YOURS, keep, kept

import qcade
from dqn.config import AtariSettings
from dqn.envs.atari import STEP_LIMIT, GameRules, find_game
from qcade.reports import published
from qcade.reports.figure import save_figure
from qcade.reports.games_figure import games_figure
from qcade.reports.nature import GameScores, papers_rules, papers_scores
from qcade.runs.configuration import plan_run
from qcade_core.storage.run_folder import RunFolder

ROOT = Path(__file__).parent.parent
DEFAULT = plan_run("Pong", {"preset": "laptop"}).config
LIMIT_STEPS, TIMED_STEPS, TIMED_GAMES = 1_500_000, 8_000, 8


def time_limit(game):
    """ALE's own 84×84 grey frames, on one thread."""
    games = GameRules(find_game(game).rom, AtariSettings(), STEP_LIMIT).emulator(TIMED_GAMES, 1)
    games.reset(seed=0)
    actions = np.random.default_rng(0).integers(games.single_action_space.n, size=TIMED_STEPS).reshape(-1, TIMED_GAMES)
    began = time.perf_counter()
    for row in actions:
        games.step(row)
    return (time.perf_counter() - began) * LIMIT_STEPS / TIMED_STEPS


def run(game, seed, steps, timed):
    row = {"game": game, "seed": seed, "steps": steps}
    if any(row.items() <= earlier.items() for earlier in kept("atari49")):
        return
    sweep = ROOT / "runs" / ("atari49" if steps == DEFAULT.steps else f"atari49-{steps}")
    folder = RunFolder(sweep / game / f"seed-{seed}")
    timed = timed and not folder.config_file.exists()  # a resumed run's command does only part of the work
    before = timed and time_limit(game)
    seconds = command("sweep", "--envs", game, "--seeds", seed, "--steps", steps, "--out", sweep).wall
    summary = folder.read_summary()
    if timed:
        row |= {"seconds": seconds, "limit": round((before + time_limit(game)) / 2)}
        row["steps_per_second"] = round(summary["steps_per_second"])
    row |= scored("score", summary["evaluation"]["returns"])
    if game in published.ATARI7:  # the 2013 paper plays whole games
        row |= scored("whole_games", qcade.evaluate(folder.path).returns)
    keep("atari49", row)


def scored(name, returns):
    error = np.std(returns, ddof=1) / len(returns) ** 0.5
    return {name: round(float(np.mean(returns)), 1), f"{name}_error": round(float(error), 1)}


def game_scores(rows):
    means = {row["game"]: np.mean([other["score"] for other in rows if other["game"] == row["game"]]) for row in rows}
    return GameScores("qcade", papers_rules(rows[0]["steps"]), means)


def table(rows):
    headings = [
        "Game",
        "Score",
        "Of human",
        "2015 DQN",
        "Of human",
        "Whole games",
        "2013 DQN",
        "Seconds",
        "Limit",
        "Steps a second",
    ]
    print(f"| {' | '.join(headings)} |\n" + "|---" * len(headings) + "|")
    for row in sorted(rows, key=lambda row: row["game"]):
        paper = published.nature_table()[row["game"]]
        cells = [row["game"], f"{row['score']:,g} ± {row['score_error']:,g}", f"{paper.normalised(row['score']):.0%}"]
        cells += [f"{paper.dqn:,g}", f"{paper.normalised(paper.dqn):.0%}"]
        if "whole_games" in row:
            of_2013 = next(s for s in published.published_scores(row["game"], 0) if s.name == "DQN 2013")
            cells += [f"{row['whole_games']:,g} ± {row['whole_games_error']:,g}", f"{of_2013.score:,g}"]
        else:
            cells += ["", ""]
        cells += [f"{row[name]:,.0f}" if name in row else "" for name in ("seconds", "limit", "steps_per_second")]
        print(f"| {' | '.join(cells)} |")
    ours = game_scores(rows)
    for method in (ours, papers_scores(ours)):
        print(f"{method.label}: median {method.median:.3f}; {method.human_level_games} games at 75% or more")


def main():
    games = published.suites()["atari49"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["run", "table", "plot"])
    parser.add_argument("games", nargs="*", metavar="GAME")
    parser.add_argument("--seeds", type=int, nargs="+", default=[11])
    parser.add_argument("--steps", type=int, default=DEFAULT.steps)
    parser.add_argument("--untimed", action="store_true", help="keep the scores alone, which other work cannot change")
    parser.add_argument("--published", action="store_true", help="for table and plot, which then redraws the README's")
    args = parser.parse_args()
    if unknown := [game for game in args.games if game not in games]:
        parser.error(f"{unknown[0]} is not one of the 49: {', '.join(games)}")
    if args.what == "run":
        for seed, game in itertools.product(args.seeds, args.games or games):
            run(game, seed, args.steps, not args.untimed)
        return
    rows = [row for row in kept("atari49", PUBLISHED if args.published else YOURS) if row["steps"] == args.steps]
    if not rows:
        sys.exit("There are no rows of that length yet. Run some.")
    if args.what == "table":
        table(rows)
    else:
        file = ROOT / "docs/images/atari49.png" if args.published else YOURS / "atari49.png"
        save_figure(games_figure([game_scores(rows)]), file)
        print(file)


if __name__ == "__main__":
    main()

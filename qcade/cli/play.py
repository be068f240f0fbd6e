"""Play from the keyboard: against a run of a two-player game, or else with your score beside the agent's."""

import argparse

from qcade.arcade.rivals import task_and_rivals
from qcade.arcade.turns import play_against
from qcade.runs.loading import load
from qcade.runs.shipped import shipped_hint
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.storage.run_folder import RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("game", help=f"an environment, or a run's folder to play under its rules.{shipped_hint()}")
    parser.add_argument("--episodes", type=int, metavar="N", help="default: until the window is closed")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="game i is seeded with S + i")
    parser.add_argument("--env", metavar="NAME", help="the run's own module:Id")
    parser.add_argument("--record", metavar="DATA", help="keep your games in this new folder, to learn from")


def run(args: argparse.Namespace) -> int:
    if args.episodes is not None and args.episodes < 1:
        raise UserError(f"--episodes must be at least 1, not {args.episodes}.")
    seed = RunConfig.parse("seed", args.seed)
    task, rivals = task_and_rivals(args.game, args.env)
    if not task.against:
        from qcade.arcade.playing import play_game  # which imports pygame

        play_game(task, rivals, episodes=args.episodes, seed=seed, record=args.record)
    elif args.record or not RunFolder(args.game).holds_run():
        raise UserError(f"{task.name} has two players. Train a run of it, and then: qcade play RUN, without --record")
    else:
        play_against(load(args.game, env=args.env), episodes=args.episodes, seed=seed)
    return 0

"""Play a game from the keyboard, with your score beside the agent's and the published human's."""

import argparse

from qcade.runs.shipped import shipped_hint
from qcade_core.config import RunConfig
from qcade_core.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("game", help=f"an environment, or a run's folder to play under its rules.{shipped_hint()}")
    parser.add_argument("--episodes", type=int, metavar="N", help="default: until the window is closed")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="game i is seeded with S + i")
    parser.add_argument("--env", metavar="NAME", help="the run's own module:Id")
    parser.add_argument("--record", metavar="DATA", help="keep your games in this new folder, to learn from")


def run(args: argparse.Namespace) -> int:
    from qcade.arcade.playing import play_game

    if args.episodes is not None and args.episodes < 1:
        raise UserError(f"--episodes must be at least 1, not {args.episodes}.")
    seed = RunConfig.parse("seed", args.seed)
    play_game(args.game, episodes=args.episodes, seed=seed, env=args.env, record=args.record)
    return 0

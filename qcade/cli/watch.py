"""Watch an agent play in a window, at true speed, beside its Q-values."""

import argparse

from qcade.runs.shipped import shipped_hint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help=f"a run's folder, even while it trains.{shipped_hint()}")
    parser.add_argument("--episodes", type=int, metavar="N", help="default: until the window is closed")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="episode i is seeded with S + i")
    parser.add_argument("--epsilon", type=float, metavar="E", help="default: the run's --eval-epsilon")
    parser.add_argument("--checkpoint", choices=["last", "best"], help="default: last, until the run has finished")
    parser.add_argument("--env", metavar="NAME", help="the run's own module:Id, or another environment like it")
    parser.add_argument("--video", metavar="FILE", help="film the first episode, as .mp4 or .gif, with no window")
    parser.add_argument("--video-seconds", type=float, metavar="T", help="film only the first T seconds")


def run(args: argparse.Namespace) -> int:
    from qcade.arcade.watching import watch

    watch(
        args.run,
        args.checkpoint,
        episodes=args.episodes,
        seed=args.seed,
        epsilon=args.epsilon,
        video=args.video,
        video_seconds=args.video_seconds,
        env=args.env,
    )
    return 0

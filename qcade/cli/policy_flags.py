"""The flags that `eval`, `record` and `watch` share: which policy plays, in which environment, and how."""

import argparse
from typing import Any

from qcade.runs.environments import parse_env_kwargs
from qcade.runs.shipped import shipped_hint


def add_policy_flags(
    parser: argparse.ArgumentParser,
    episodes: str = "as many as the run's final evaluation",
    checkpoint: str = "best, unless later training has left it behind",
) -> None:
    """Adds the shared flags. `episodes` and `checkpoint` describe the command's defaults for those two."""
    add = parser.add_argument
    add("run", help=f"a run's folder.{shipped_hint()}")
    add("--episodes", type=int, metavar="N", help=f"how many episodes to play (default: {episodes})")
    add("--seed", type=int, default=0, metavar="S", help="episode i is seeded with S + i (default: 0)")
    add("--epsilon", type=float, metavar="E", help="the share of random actions (default: the run's --eval-epsilon)")
    add("--checkpoint", choices=["last", "best"], help=f"default: {checkpoint}")
    add("--env", metavar="NAME", help="the run's own MODULE:NAME, or another environment with the same spaces")
    add("--env-kwargs", nargs="+", action="extend", metavar="NAME=VALUE", help="change the environment's arguments")
    add("--wrapper", action="append", metavar="MODULE:NAME", help="the run's own wrappers, or others in their place")


def add_video_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--video", metavar="FILE", help="film the first episode, as .mp4 or .gif")
    parser.add_argument("--video-seconds", type=float, metavar="T", help="film only the first T seconds")


def load_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the keywords for `qcade.load` that the shared flags give."""
    env_kwargs = args.env_kwargs and parse_env_kwargs(args.env_kwargs)
    return {"checkpoint": args.checkpoint, "env": args.env, "env_kwargs": env_kwargs, "wrapper": args.wrapper}

"""Watch an agent play in a window, at true speed, beside its Q-values."""

import argparse

from qcade.cli.policy_flags import add_policy_flags, add_video_flags, load_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_flags(parser, episodes="until the window is closed", checkpoint="last, until the run has finished")
    add_video_flags(parser)


def run(args: argparse.Namespace) -> int:
    from qcade.arcade.watching import watch

    options = {name: getattr(args, name) for name in ("episodes", "seed", "epsilon", "video", "video_seconds")}
    watch(args.run, **options, **load_keywords(args))
    return 0

"""Show the Atari games, the presets, or the built-in models."""

import argparse

import tabular
from dqn.envs import atari
from qcade.runs import presets
from qcade_core.progress import Display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=["games", "presets", "models"])


def run(args: argparse.Namespace) -> int:
    if args.what == "games":
        print("\n".join(atari.titles()))
    else:
        Display().table(presets.descriptions() if args.what == "presets" else tabular.BUILT_IN)
    return 0

"""Train environments × seeds × presets × a grid. Repeated, it skips finished runs and resumes the rest."""

import argparse

from qcade.cli.flags import add_setting_flags, given_settings
from qcade.sweeps.planning import parse_grid
from qcade.sweeps.sweeping import sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --envs NAME... --out DIR [--seeds S...] [--presets P...] [--grid X=A,B...] [settings]"

    def add_list(*flags: str, metavar: str, help: str, required: bool = False) -> None:
        parser.add_argument(
            *flags, nargs="+", action="extend", default=[], metavar=metavar, help=help, required=required
        )

    add_list("--envs", "--env", metavar="NAME", help="environments, or atari5, atari7, atari49, atari57", required=True)
    add_list("--seeds", "--seed", metavar="S", help="default: 0")
    add_list("--presets", "--preset", metavar="P", help="default: each environment's own")
    add_list("--grid", metavar="X=A,B", help="settings and their values, such as lr=1e-4,3e-4")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for all the runs")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings for every run")
    parser.add_argument("--baseline", metavar="FILE.py:RULE", help="score this rule of your own beside every policy")
    parser.add_argument("--ray", metavar="ADDRESS|local", help="train on a Ray cluster, or on a private Ray here")
    parser.add_argument("--jobs", type=int, metavar="N", help="most runs at once (default: as many as fit)")
    parser.add_argument("--gpus-per-run", type=float, metavar="SHARE", help="such as 0.5 for two runs on a GPU")
    parser.add_argument("--dry-run", action="store_true", help="check and list the runs, and start none")
    add_setting_flags(parser, without=("env", "seed", "preset"))


def run(args: argparse.Namespace) -> int:
    options = {name: getattr(args, name) for name in ("out", "presets", "ray", "jobs", "gpus_per_run", "dry_run")}
    settings = given_settings(args) | {"config": args.config, "baseline": args.baseline}
    sweep(args.envs, seeds=args.seeds or [0], grid=parse_grid(args.grid), **options, **settings)
    return 0

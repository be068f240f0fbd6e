"""Train an agent. Example: qcade train --env CartPole-v1. Most runs need only the first group of options."""

import argparse

from qcade.cli.flags import add_setting_flags, given_settings
from qcade_core.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--env NAME | --data LOG | --config FILE | --resume RUN) [--out DIR] [settings]"
    add_setting_flags(parser)
    parser.add_argument("--out", metavar="DIR", help="the folder to save the run in (default: runs/ENV-N)")
    parser.add_argument("--resume", metavar="RUN", help="continue this run; add --steps to extend it")
    parser.add_argument("--config", metavar="FILE", help="read settings from a TOML file, such as a run's config.toml")
    parser.add_argument("--baseline", metavar="FILE.py:RULE", help="score this rule of your own beside the policy")
    parser.add_argument("--dry-run", action="store_true", help="print every setting that the run would use, and stop")


def run(args: argparse.Namespace) -> int:
    from qcade.runs.training import train

    if args.dry_run:
        _print_settings(args)
    else:
        options = {name: getattr(args, name) for name in ("out", "config", "resume", "baseline", "started")}
        train(**options, **given_settings(args))
    return 0


def _print_settings(args: argparse.Namespace) -> None:
    import tomli_w

    from qcade.runs.configuration import plan_run

    if args.resume:
        raise UserError("--dry-run is for a new run. A stored run's settings are in its config.toml.")
    settings = given_settings(args)
    plan = plan_run(settings.pop("env", None), settings, args.config)
    print(tomli_w.dumps(plan.config.to_dict()), end="")

"""Learn an environment: a DQN for pixels and vectors, a table for small discrete spaces."""

import argparse

from qcade.cli.flags import add_setting_flags, given_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (--env NAME | --data LOG | --config FILE | --resume RUN) [--out DIR] [settings]"
    parser.add_argument("--out", metavar="DIR", help="the run's folder (default: runs/ENV-N)")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings, such as a run's config.toml")
    parser.add_argument("--resume", metavar="RUN", help="go on with this run; --steps extends it")
    add_setting_flags(parser)


def run(args: argparse.Namespace) -> int:
    from qcade.runs.training import train

    train(out=args.out, config=args.config, resume=args.resume, started=args.started, **given_settings(args))
    return 0

"""Store a policy's episodes, losslessly, in a folder that --data and Minari read."""

import argparse
import dataclasses

from qcade.runs.environments import parse_env_kwargs
from qcade.runs.loading import load
from qcade.runs.scoring import rules
from qcade_core.data.writer import DatasetWriter
from qcade_core.evaluation import evaluate, score_text
from qcade_core.progress import printable
from qcade_core.shell import command_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run's folder, or a shipped agent")
    parser.add_argument("data", help="a new folder for the episodes")
    parser.add_argument("--episodes", type=int, metavar="N", help="default: as many as the run's final evaluation")
    parser.add_argument("--epsilon", type=float, metavar="E", help="default: the run's --eval-epsilon")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="episode i is seeded with S + i")
    parser.add_argument("--checkpoint", choices=["last", "best"], help="default: best, where there is one")
    parser.add_argument("--env", metavar="NAME", help="the run's own MODULE:NAME, or another environment like it")
    parser.add_argument("--env-kwargs", nargs="+", action="extend", metavar="NAME=VALUE", help="change its arguments")
    parser.add_argument("--wrapper", action="append", metavar="MODULE:NAME", help="the run's own, or others")


def run(args: argparse.Namespace) -> int:
    kwargs = args.env_kwargs and parse_env_kwargs(args.env_kwargs)
    policy = load(args.run, args.checkpoint, env=args.env, env_kwargs=kwargs, wrapper=args.wrapper)
    episodes, seed, epsilon = rules(policy.config, args.episodes, args.seed, args.epsilon)
    task = policy.task
    description = f"{task.name} ({task.protocol}), played by {policy.config.algo} with ε = {epsilon:g}"
    with DatasetWriter(args.data, description, task.frame_stack) as writer:
        # In this process, where the recorder can see the environment's own observations.
        recorded = dataclasses.replace(task, make=lambda: writer.record(task.make()), make_remote=None)
        result = evaluate(policy, recorded, episodes, seed, epsilon)
    print(printable(description))
    print(f"Score {score_text(result.mean, result.std)} over {episodes:,} episodes, {writer.steps:,} steps in all.")
    print(printable("Next:\n  " + command_line(["qcade", "train", "--algo", "cloning", "--data", args.data])))
    return 0

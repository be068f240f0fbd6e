"""Store a policy's episodes, losslessly, in a folder that --data and Minari read."""

import argparse
import dataclasses

from qcade.cli.policy_flags import add_policy_flags, load_keywords
from qcade.runs.loading import load
from qcade.runs.scoring import rules
from qcade_core.data.writer import DatasetWriter
from qcade_core.evaluation import evaluate, score_text
from qcade_core.progress import printable
from qcade_core.shell import command_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_flags(parser)
    parser.add_argument("data", help="a new folder for the episodes")


def run(args: argparse.Namespace) -> int:
    policy = load(args.run, **load_keywords(args))
    episodes, seed, epsilon = rules(policy.config, args.episodes, args.seed, args.epsilon)
    task = policy.task
    description = f"{task.name} ({task.protocol}), played by {policy.config.algo} with ε = {epsilon:g}"
    with DatasetWriter(args.data, description, task.frame_stack) as writer:
        # The environment must step in this process, where the recorder can see its observations.
        in_this_process = dataclasses.replace(task.parallelism, make_remote=None)
        recorded = dataclasses.replace(task, make=lambda: writer.record(task.make()), parallelism=in_this_process)
        result = evaluate(policy, recorded, episodes, seed, epsilon)
    print(printable(description))
    print(f"Score {score_text(result.mean, result.std)} over {episodes:,} episodes, {writer.steps:,} steps in all.")
    print(printable("Next:\n  " + command_line(["qcade", "train", "--algo", "cloning", "--data", args.data])))
    return 0

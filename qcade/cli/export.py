"""Write a run's policy as ONNX: raw observations in, Q-values out, for any batch size."""

import argparse

from qcade.onnx.exporting import export
from qcade.runs.loading import load
from qcade_core.progress import printable
from qcade_core.storage.outputs import output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run's folder")
    parser.add_argument("file", metavar="FILE.onnx")
    parser.add_argument("--checkpoint", choices=["last", "best"], help="default: best, where there is one")


def run(args: argparse.Namespace) -> int:
    path = output_path(args.file, ".onnx")
    policy = load(args.run, args.checkpoint)
    difference, spaces = export(policy, path), policy.spaces
    shape = ", ".join(map(str, ["batch", *spaces.shape]))
    print(printable(f"Wrote {path}: the {policy.checkpoint} checkpoint, from step {policy.step:,}."))
    print(f"observations [{shape}] {spaces.dtype} -> q_values [batch, {spaces.actions}]")
    print(f"On sample observations, ONNX Runtime differs from the policy by at most {difference:.1g}.")
    return 0

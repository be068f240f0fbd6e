"""Write a run's policy as an ONNX file, which takes raw observations and returns Q-values or logits."""

import argparse

from qcade.onnx.exporting import MEMORY_RULE, export, may_have_masks, output_name, wrappers_to_apply
from qcade.onnx.inputs import NEXT_MEMORY, column_inputs, memory_inputs, model_inputs
from qcade.runs.loading import load
from qcade_core.progress import printable
from qcade_core.storage.outputs import output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run's folder, or a shipped agent")
    parser.add_argument("file", metavar="FILE.onnx")
    parser.add_argument("--checkpoint", choices=["last", "best"], help="default: best, unless it is outdated")
    parser.add_argument(
        "--action-mask",
        action=argparse.BooleanOptionalAction,
        help="give the model this optional input (default: where the environment may have masks)",
    )


def run(args: argparse.Namespace) -> int:
    path = output_path(args.file, ".onnx")
    policy = load(args.run, args.checkpoint)
    masked = may_have_masks(policy) if args.action_mask is None else args.action_mask
    difference, spaces = export(policy, path, action_mask=masked), policy.spaces
    mask = f", optional action_mask [batch, {spaces.action.count}] bool" if masked else ""
    inputs = [f"{column.name} [batch] {column.dtype}" for column in column_inputs(policy)] or [
        _input_text(name, each.shape, each.dtype) for name, each in model_inputs(spaces.observation).items()
    ]
    inputs += [_input_text(name, each.shape[1:], each.dtype) for name, each in memory_inputs(policy, 1).items()]
    more = f", {NEXT_MEMORY}" if policy.has_memory else ""
    print(printable(f"Wrote {path}: the {policy.checkpoint} checkpoint, from step {policy.step:,}."))
    print(printable(f"{', '.join(inputs)}{mask} -> {output_name(policy)} [batch, {spaces.action.count}]{more}"))
    if policy.has_memory:
        print(MEMORY_RULE)
    if wrappers_to_apply(policy):
        print(wrappers_to_apply(policy))
    if policy.draws:
        print("This policy draws its actions at random, by the softmax of the logits.")
    print(f"On sample observations, ONNX Runtime differs from the policy by at most {difference:.1g}.")
    return 0


def _input_text(name: str, shape: tuple[int, ...], dtype: object) -> str:
    return f"{name} [{', '.join(map(str, ['batch', *shape]))}] {dtype}"

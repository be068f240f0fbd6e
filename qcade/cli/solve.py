"""Solve a known model exactly, or evaluate a policy on it."""

import argparse
import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tabular
from qcade_core.errors import RunError, UserError, did_you_mean
from qcade_core.progress import printable
from qcade_core.storage.outputs import output_path, replacing

if TYPE_CHECKING:
    from tabular import MDP, Solution

PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
MOST_TRACED_TABLES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a built-in model, a CSV file, a text map, or a Gymnasium id with a transition table",
    )
    add("--env-kwargs", nargs="+", default=[], metavar="NAME=VALUE", help="arguments for the model")
    add("--gamma", type=float, metavar="G", help="the discount (default: a built-in model's own, else 0.99)")
    add("--horizon", type=whole_number, metavar="H", help="plan for this many steps (default: for ever)")
    add(
        "--method",
        default="auto",
        metavar="M",
        help="value-iteration (vi), policy-iteration (pi), modified-policy-iteration (mpi) or gauss-seidel; "
        "with --policy, linear or iteration (default: the fastest for the model)",
    )
    add(
        "--policy",
        metavar="ACTION|FILE",
        help="evaluate a policy: one action everywhere, `uniform`, or a CSV file of state,action",
    )
    add("--tol", type=float, help="a guaranteed bound on the error of the values (default: 1e-6)")
    add("--max-iterations", type=whole_number, default=100_000, metavar="N", help="give up after so many")
    add("--rows", type=whole_number, default=64, metavar="N", help="most states to print (default: 64)")
    add("--plot", type=Path, metavar="FILE", help="draw the values and the policy (.png, .svg or .pdf)")
    add("--show", choices=("v", "q", "policy"), type=str.lower, help="draw this alone (default: what suits the model)")
    add("--trace", action="store_true", help="show each iteration of vi or pi; with --plot FILE.gif, as an animation")
    add("--json", action="store_true", help="print one JSON object")


def whole_number(text: str) -> int:
    if not float(text).is_integer() or float(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text}")
    return int(float(text))


def run(args: argparse.Namespace) -> int:
    if args.plot and output_path(args.plot, *PICTURES, ".gif").suffix.lower() == ".gif" and not args.trace:
        raise UserError("A GIF shows the iterations one by one. Add --trace, or draw a .png.")
    if args.show and not args.plot:
        raise UserError("--show has no effect without --plot. Add that, or leave it out.")
    mdp = _load(args.model, args.env_kwargs).with_gamma(args.gamma)
    options = {name: getattr(args, name) for name in ("method", "tol", "horizon", "max_iterations", "trace")}
    with warnings.catch_warnings(record=True, action="always", category=tabular.NotConverged) as caught:
        if args.policy is None:
            solution = tabular.solve(mdp, **options)
        else:
            solution = tabular.evaluate(mdp, _policy(args.policy, mdp), **options)
    if args.plot:
        _draw(solution, args)
    if args.json:
        print(json.dumps(_as_json(solution), allow_nan=False))
    else:
        _show(solution, args)
    for warning in caught:
        if warning.category is tabular.NotConverged:
            raise RunError(str(warning.message))
    return 0


def _load(name: str, pairs: list[str]) -> "MDP":
    from qcade.envs.registry import make_gymnasium
    from qcade.runs.environments import find_game, parse_env_kwargs

    kwargs = parse_env_kwargs(pairs)
    if tabular.is_model(name) or Path(name).is_file():
        return tabular.load_model(name, **kwargs)
    if find_game(name):
        raise UserError(f"{name} has no transition table to plan on. Learn it with: qcade train")
    with make_gymnasium(name, kwargs) as env:
        mdp = tabular.MDP.from_env(env)
    return mdp


def _policy(given: str, mdp: "MDP") -> Any:
    from tabular.models.from_csv import read_policy

    if given in mdp.actions:
        return given
    if Path(given).is_file() or tabular.is_model_file(given):
        return read_policy(Path(given), mdp)
    if given.lower() in ("uniform", "random"):
        return mdp.action_mask / mdp.action_mask.sum(axis=1, keepdims=True).clip(min=1)
    if given.isdecimal() and not any(name.isdecimal() for name in mdp.actions):
        return int(given)  # as Gymnasium numbers them
    hint = did_you_mean(given, mdp.actions[:1000]) or f" Actions: {', '.join(mdp.actions[:12])}."
    raise UserError(f"--policy {given!r} is neither an action nor a file.{hint}")


def _title(args: argparse.Namespace, solution: "Solution") -> str:
    from tabular.display.text import label

    policy = "" if args.policy is None else f", policy {label(Path(args.policy).name)}"
    return f"{label(Path(args.model).name)}{policy}: {solution.title}"


def _draw(solution: "Solution", args: argparse.Namespace) -> None:
    if solution.trace and args.plot.suffix.lower() == ".gif":
        solution.trace.animate(args.plot, args.show)
        return
    figure = (
        solution.trace.plot(args.show) if solution.trace else solution.plot(args.show, title=_title(args, solution))
    )
    with replacing(args.plot) as partial:
        figure.savefig(partial, dpi=110)


def _show(solution: "Solution", args: argparse.Namespace) -> None:
    steps = list(solution.trace or [solution])
    if solution.trace and solution.converged:  # otherwise the user has said how many
        steps = solution.trace.spread(MOST_TRACED_TABLES, first=MOST_TRACED_TABLES - 1)
    for step in steps:
        table = step.table(args.rows)
        above = table.above.replace(step.title, _title(args, step))
        table._replace(above=above, below=table.below and f"{table.below}: see --rows, --json or --plot.").show()
        print()
    if len(steps) < len(solution.trace or ()):
        print(f"After the first {len(steps) - 1}, only the last is shown: see --json or --max-iterations.\n")
    if solution.policies is not None and args.policy is None:
        solution.steps_table(args.rows).show()
        print()
    print(solution.summary())
    if args.plot:
        print(f"Drew {printable(str(args.plot))}")


def _as_json(solution: "Solution") -> dict[str, Any]:
    import numpy as np

    mdp = solution.mdp
    names = np.array([*mdp.actions, None], object)  # a terminal state's action is −1

    def tables(step: "Solution") -> dict[str, Any]:
        q = np.where(mdp.action_mask, step.q.astype(object), np.array(None))
        return {"values": step.values.tolist(), "q": q.tolist(), "policy": names[step.policy].tolist()}

    result = {
        "states": mdp.states,
        "actions": mdp.actions,
        "gamma": mdp.gamma,
        "costs": mdp.costs,
        **tables(solution),
        "ties": [names[:-1][row].tolist() for row in solution.chosen],
        "start_value": solution.start_value,
        "error_bound": solution.error_bound if np.isfinite(solution.error_bound) else None,
        "converged": solution.converged,
        "method": solution.method,
        "iterations": solution.iterations,
    }
    if solution.policies is not None:
        result["policies"] = names[solution.policies].tolist()
    if solution.trace:
        result["trace"] = list(map(tables, solution.trace))
    return result

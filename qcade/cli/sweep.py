"""Train environments × seeds × presets × a grid. Repeated, it skips finished runs and resumes the rest."""

import argparse
import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

from qcade.cli import main
from qcade.cli.flags import add_setting_flags, given_settings
from qcade.sweep.cluster import ray_runner
from qcade.sweep.jobs import Job
from qcade.sweep.local import LocalRunner, this_machine
from qcade.sweep.planning import parse_grid, plan_jobs
from qcade.sweep.running import Runner, run_jobs
from qcade.sweep.shares import share_out
from qcade_core.errors import RunError, UserError, require_extra
from qcade_core.progress import printable
from qcade_core.settings import flag
from qcade_core.shell import command_line
from qcade_core.storage.files import lock
from qcade_core.storage.run_folder import RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --envs NAME... --out DIR [--seeds S...] [--presets P...] [--grid X=A,B...] [settings]"

    def add_list(*flags: str, metavar: str, help: str, required: bool = False) -> None:
        parser.add_argument(
            *flags, nargs="+", action="extend", default=[], metavar=metavar, help=help, required=required
        )

    add_list("--envs", "--env", metavar="NAME", help="environments, or atari5, atari7, atari57", required=True)
    add_list("--seeds", "--seed", metavar="S", help="default: 0")
    add_list("--presets", "--preset", metavar="P", help="default: each environment's own")
    add_list("--grid", metavar="X=A,B", help="settings and their values, such as lr=1e-4,3e-4")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for all the runs")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings for every run")
    parser.add_argument("--ray", metavar="ADDRESS|local", help="train on a Ray cluster, or on a private Ray here")
    parser.add_argument("--jobs", type=int, metavar="N", help="most runs at once (default: as many as fit)")
    parser.add_argument("--gpus-per-run", type=float, metavar="SHARE", help="such as 0.5 for two runs on a GPU")
    parser.add_argument("--dry-run", action="store_true", help="check and list the runs, and start none")
    add_setting_flags(parser, without=("env", "seed", "preset"))


def run(args: argparse.Namespace) -> int:
    if args.jobs is not None and args.jobs < 1:
        raise UserError(f"--jobs must be at least 1, not {args.jobs}.")
    if args.gpus_per_run is not None and not 0.01 <= args.gpus_per_run <= 1:
        raise UserError(f"--gpus-per-run must be from 0.01 to 1, not {args.gpus_per_run}.")
    if args.ray:
        require_extra("cluster", "--ray", "ray")
    out = Path(args.out)
    if out.is_file() or RunFolder(out).holds_run():
        raise UserError(f"{out} is a file or a single run. Give --out a folder for the whole sweep.")
    grid, flags = parse_grid(args.grid), given_settings(args)
    plan = functools.partial(plan_jobs, args.envs, args.seeds or ["0"], args.presets, grid, flags, args.config, out)
    jobs = plan()
    due = [job for job in jobs if not job.is_finished()]
    begun = sum(job.folder.holds_run() for job in due)
    counts = f"{len(jobs) - len(due)} finished, {begun} to resume, {len(due) - begun} to start"
    print(printable(f"Runs in {out}: {counts}."), flush=True)
    if kept := sorted({flag(name) for job in jobs for name in job.kept}):
        print(f"Kept as the sweep began, though today's defaults differ: {' '.join(kept)}", flush=True)
    if args.dry_run:
        for job in due:
            print(printable(f"{job.name}  ({job.config.algo}, preset {job.config.preset})"))
        return 0
    failed = _train(due, plan, out, args) if due else []
    print(printable("Next: " + command_line(["qcade", "report", str(out)])))
    if failed:
        raise RunError(f"{len(failed)} of {len(jobs)} runs failed. Repeat the command to try them again.")
    return 0


def _train(jobs: list[Job], plan: Callable[[str], list[Job]], out: Path, args: argparse.Namespace) -> list[Job]:
    machine, at_once = this_machine(jobs), args.jobs or len(jobs)
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock(out / "sweep.lock", f"Another sweep is running in {out}."))
        runner: Runner = stack.enter_context(ray_runner(args.ray, machine, main)) if args.ray else LocalRunner(machine)
        if bool(runner.node.gpus) != bool(machine.gpus):  # default presets suit the machines that train
            jobs = [job for job in plan("cuda" if runner.node.gpus else "cpu") if not job.is_finished()]
        return run_jobs(runner, share_out(jobs, runner.node, runner.nodes, at_once, args.gpus_per_run), at_once)

"""`qcade.sweep`: plans many runs, and trains those that are not finished."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from qcade.runs.environments import Environment
from qcade.runs.run import Run
from qcade.sweeps.cluster import ray_runner
from qcade.sweeps.jobs import Job
from qcade.sweeps.local import LocalRunner, this_machine
from qcade.sweeps.planning import plan_jobs
from qcade.sweeps.private_ray import require_checked_release
from qcade.sweeps.processes import start_process, stop_processes
from qcade.sweeps.running import POLL_SECONDS, run_jobs
from qcade.sweeps.shares import Resources, share_out
from qcade_core.errors import RunError, UserError, require_extra
from qcade_core.interrupts import Interrupts
from qcade_core.progress import ERROR_PREFIX, Display
from qcade_core.settings import flag
from qcade_core.shell import command_line
from qcade_core.storage.files import lock
from qcade_core.storage.run_folder import RunFolder


def sweep(
    envs: Iterable[Environment] | None = None,
    *,
    out: str | os.PathLike[str],
    seeds: Iterable[int] = (0,),
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    presets: Iterable[str] = (),
    grid: Mapping[str, Iterable[Any]] | None = None,
    jobs: int | None = None,
    gpus_per_run: float | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> list[Run]:
    """Trains every combination of environments, variants, presets, grid values and seeds, each in its own process.

    Calling it again with the same `out` skips the finished runs and resumes the others.

    Args:
        envs: Anything that `qcade.train` takes as `env`, or a suite such as "atari7". Runs on `data` need none.
        out: The folder for all the runs.
        seeds: The seeds to train with.
        variants: Keywords of `qcade.train` by name, such as `{"base": {}, "mine": {"loss_fn": my_loss}}`.
            A variant's name is the label of its runs. Each run gets its own copy of every function and object.
        presets: The presets to try. By default, each environment gets its own.
        grid: Settings with the values to try, such as `{"lr": [1e-4, 3e-4]}`.
        jobs: The most runs to train at once. By default, as many as fit.
        gpus_per_run: The share of a GPU for each run, such as 0.5.
        ray: "local", or the address of a Ray cluster to train on.
        dry_run: Whether to check and list the runs without starting any.
        quiet: Whether to print nothing.
        **settings: Keywords of `qcade.train` for every run. A variant's own keywords take precedence.

    Returns:
        The finished runs, ordered by seed. If any run fails, the others go on, and RunError is raised at the end.
    """
    folder, display = Path(out), Display(quiet=quiet)
    _check_options(folder, variants, jobs, gpus_per_run, ray)
    plan = functools.partial(
        plan_jobs,
        [None] if envs is None else _as_list("envs", envs),
        _as_list("seeds", seeds),
        _as_list("presets", presets) if presets else [],
        {name: _as_list(f"grid[{name!r}]", values) for name, values in (grid or {}).items()},
        settings,
        None,
        folder,
        variants=variants,
    )
    planned = plan()
    due = [job for job in planned if not job.is_finished()]
    _announce(planned, due, display, dry_run)
    if due and not dry_run:
        train = functools.partial(_train, due, this_machine(due), ray, jobs or len(due), gpus_per_run, quiet)
        with lock(folder / "sweep.lock", f"Another sweep is running in {folder}."):
            if ray == "local":  # its guards change the process that they run in
                _call_in_own_process(train)
            else:
                train(replan=plan)
    if not dry_run:
        display.log("Next: " + command_line(["qcade", "report", str(folder)]))
    runs = [Run(job.folder.path, job.folder.read_summary()) for job in planned]
    return [run for run in runs if run.summary.get("finished")]


def _as_list(name: str, values: Any) -> list[Any]:
    listed = [values] if isinstance(values, str) else list(values) if isinstance(values, Iterable) else []
    if not listed:
        raise UserError(f"{name} must be a list with at least one item, not {values!r}.")
    return listed


def _check_options(out: Path, variants: Any, jobs: int | None, gpus_per_run: float | None, ray: str | None) -> None:
    if variants is not None and not (isinstance(variants, Mapping) and variants):
        raise UserError('variants must be a dict such as {"base": {}, "mine": {"loss_fn": my_loss}}.')
    for name, keywords in (variants or {}).items():
        if not (name and isinstance(name, str) and isinstance(keywords, Mapping)):
            raise UserError(f'The variant {name!r} needs a name and a dict of keywords, as in "mine": {{"lr": 0.1}}.')
    if jobs is not None and jobs < 1:
        raise UserError(f"--jobs must be at least 1, not {jobs}.")
    if gpus_per_run is not None and not 0.01 <= gpus_per_run <= 1:
        raise UserError(f"--gpus-per-run must be from 0.01 to 1, not {gpus_per_run}.")
    if ray:
        require_extra("cluster", "--ray", "ray")
    if ray == "local":
        require_checked_release()
    if out.is_file() or RunFolder(out).holds_run():
        raise UserError(f"{out} is a file or a single run. Give --out a folder for the whole sweep.")


def _announce(planned: list[Job], due: list[Job], display: Display, list_runs: bool) -> None:
    begun = sum(job.folder.holds_run() for job in due)
    finished, new = len(planned) - len(due), len(due) - begun
    display.log(f"Runs in {planned[0].out}: {finished} finished, {begun} to resume, {new} to start.")
    if kept := sorted({flag(name) for job in planned for name in job.kept}):
        display.log(f"Kept as the sweep began, though today's defaults differ: {' '.join(kept)}")
    for job in due if list_runs else ():
        display.log(f"{job.name}  ({job.config.algo}, preset {job.config.preset})")


def _train(
    jobs: list[Job],
    machine: Resources,
    ray: str | None,
    at_once: int,
    gpus_per_run: float | None,
    quiet: bool,
    replan: Callable[[str], list[Job]] | None = None,
) -> None:
    """Trains the jobs here or on Ray. `replan` plans them again for a cluster whose GPUs differ from `machine`'s."""
    with ray_runner(ray, machine) if ray else contextlib.nullcontext(LocalRunner(machine)) as runner:
        if replan and bool(runner.node.gpus) != bool(machine.gpus):
            jobs = [job for job in replan("cuda" if runner.node.gpus else "cpu") if not job.is_finished()]
        shares = share_out(jobs, runner.node, runner.nodes, at_once, gpus_per_run)
        faults = run_jobs(runner, shares, at_once, Display(quiet=quiet))
    if faults:
        raise RunError(
            f"{len(faults)} of {len(jobs)} runs failed. Repeat the sweep to try them again, after deleting their "
            f"folders if you change their code. The first was {faults[0]}"
        )


def _call_in_own_process(function: Callable[[], None]) -> None:
    """Calls `function` in a new process, passes a signal on to that process, and raises its error here."""
    with tempfile.TemporaryFile() as errors, Interrupts() as interrupts:
        process = start_process(function, {}, errors=errors)
        try:
            while process.poll() is None:
                time.sleep(POLL_SECONDS)
                interrupts.check()
        finally:
            stop_processes([process])
        if process.returncode:
            errors.seek(0)
            reason = errors.read().decode(errors="replace").rpartition(ERROR_PREFIX)[2].strip()
            raise (UserError if process.returncode == 2 else RunError)(reason or "The sweep's process was ended.")

"""Seconds and peak memory to read and check a large log: a million rows of CSV, and ten million of Parquet.

    python benchmarks/reading.py [--csv-rows N] [--parquet-rows N]

The log is a firm's export: its own headings, ids, dates, a text feature and blanks, newest first. Each file is read
in a new process. Times include the import of pandas. The memory is what the process holds beyond its imports.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from qcade.runs.configuration import plan_run

COLUMNS = {"episode": "customer_id", "time": "month", "action": "offer", "reward": "revenue", "done": "churned"}


def write_log(path: Path, rows: int) -> None:
    """Customers stay for up to twelve months, and one in ten leaves each month."""
    import pandas as pd

    random = np.random.default_rng(0)
    stays = random.geometric(0.1, rows)
    customers = np.repeat(np.arange(rows), np.minimum(stays, 12))[:rows]
    months = np.arange(rows) - np.searchsorted(customers, customers)
    newest_first = np.argsort(-months, kind="stable")
    customers, months = customers[newest_first], months[newest_first]
    churned = months + 1 == stays[customers]

    def words(names: list[str], codes: np.ndarray) -> pd.Series:
        return pd.Series(names).take(codes).reset_index(drop=True)

    frame = pd.DataFrame(
        {
            "plan": words(["basic", "plus", "pro"], customers % 3),
            "engagement": np.where(random.random(rows) < 0.03, np.nan, random.random(rows).round(3)),
            "tickets": random.poisson(1, rows),
            "habit": random.random(rows).round(3),
            "customer_id": 100_000 + random.permutation(customers.max() + 1)[customers],
            "month": words([f"2025-{month:02}-01" for month in range(1, 13)], months),
            "offer": words(["none", "10% off", "25% off"], random.integers(3, size=rows)),
            "revenue": np.where(churned, 0, random.choice([13.5, 22.5, 60], rows)),
            "churned": churned,
        }
    )
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path)


def peak_memory() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(path: Path) -> str:
    started, cpu_started = time.perf_counter(), time.process_time()
    import pandas  # noqa: F401

    before = peak_memory()
    data = plan_run(None, {"data": str(path), "columns": COLUMNS}).task.dataset
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    return (
        f"{path.suffix[1:]:8}{data.steps:>11,} rows, {path.stat().st_size / 1e6:,.0f} MB: {seconds:.1f} s "
        f"({cpu_seconds:.1f} s of CPU), peak memory {(peak_memory() - before) / 1e6:,.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--csv-rows", type=int, default=1_000_000)
    parser.add_argument("--parquet-rows", type=int, default=10_000_000)
    args = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for name, rows in ("log.csv", args.csv_rows), ("log.parquet", args.parquet_rows):
            fresh.submit(write_log, Path(folder, name), rows).result()
            print(fresh.submit(measure, Path(folder, name)).result(), flush=True)


if __name__ == "__main__":
    main()

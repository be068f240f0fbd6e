"""Kills runs with SIGKILL at random moments, and checks that nothing whole is lost.

    python benchmarks/sudden_death.py
    python benchmarks/sudden_death.py --damage

With --damage, a random file is removed, cut short or held back between kills. Each run must end as an undisturbed one
does, unless it lost replay. Checkpoints come every 30 ms, so that many kills fall inside one. Runs are forked from this
process, which spares each the imports, so it needs Linux or macOS.
"""

import argparse
import collections
import contextlib
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from results_file import keep

import dqn.learner  # noqa: F401
import qcade.runs.training
from qcade_core.storage.checkpoints import CheckpointStore, Damaged
from qcade_core.storage.logger import read_metrics
from qcade_core.storage.run_folder import RunFolder

COMMON = {"checkpoint_minutes": 0.0005, "eval_episodes": 2, "device": "cpu", "cores": 1}
RUNS = {
    "CartPole-v1": {"preset": "mlp", "log_every": 200, "replay_size": 5_000, "prioritized": True, "noisy": True},
    "FrozenLake8x8-v1": {"double": True, "log_every": 100_000, "eval_every": 1_000_000},
    "Blackjack-v1": {"log_every": 500},
}
ENDLESS, REFUSED = 10**12, 2


def train(env, path, steps):
    where = {"resume": path} if RunFolder(path).holds_run() else {"out": path, **COMMON, **RUNS[env]}
    try:
        qcade.train(env, steps=steps, quiet=True, **where)
    except qcade.UserError:
        sys.exit(REFUSED)


def start(env, path, steps=ENDLESS):
    process = multiprocessing.get_context("fork").Process(target=train, args=(env, path, steps))
    process.start()
    return process


def kill_once(env, path, chance):
    """Returns "refused", "in a save" or "elsewhere"."""
    store, began = CheckpointStore(path), time.time()
    saving, before = store.folder / ".partial", store.paths("last")
    process = start(env, path)
    if chance.random() < 0.9:  # else it falls in the start-up
        while process.is_alive() and store.paths("last") == before:
            time.sleep(0.001)
    time.sleep(chance.uniform(0, 0.15))
    if chance.random() < 0.5:
        while process.is_alive() and not saving.exists():
            time.sleep(0.0001)
        time.sleep(chance.uniform(0, 0.003))
    process.kill()
    process.join()
    assert process.exitcode in (-9, REFUSED), "it failed to resume"
    if process.exitcode == REFUSED:
        return "refused"
    return "in a save" if saving.exists() and saving.stat().st_mtime >= began else "elsewhere"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def whole_checkpoints(path):
    """The step of each checkpoint that can be read, by its folder."""
    store, steps = CheckpointStore(path), {}
    for kind in ("last", "best"):
        for folder in store.paths(kind):
            with contextlib.suppress(Damaged):
                steps[folder] = store._read(folder, kind, True, lambda _: None).metadata["step"]
    return steps


class Vandal:
    """Harms random files, but never destroys the only whole checkpoint to resume from."""

    def __init__(self, path, chance):
        self.path, self.chance, self.late = path, chance, {}
        self.done = collections.Counter()

    def strike(self):
        if not (resumable := [folder for folder in whole_checkpoints(self.path) if folder.name.startswith("last")]):
            return
        files = [file for file in contents(self.path) if file.name != "run.lock" and "/." not in str(file)]
        events = [file for file in files if file.name.startswith("events")]  # there are many, and they matter least
        file = self.chance.choice(sorted({*files} - {*events}) + sorted(events)[:1])
        harm = "delayed" if [file.parent] == resumable else self.chance.choice(["removed", "truncated", "delayed"])
        self.done.update([harm, "replay" if file.suffix == ".zst" else "other"])
        if harm == "delayed":
            self.late[file] = file.read_bytes()
        if harm == "truncated":
            os.truncate(file, self.chance.randrange(file.stat().st_size + 1))
        else:
            file.unlink()

    def deliver(self):
        """Late files come back, unless the run has moved on without them."""
        for file, content in self.late.items():
            if file.parent.exists() and not file.exists():
                file.write_bytes(content)
        self.late = {}


def torment(env, path, kills, vandal, chance):
    """Counts where the kills fell. A checkpoint that was whole, late files included, may only give way to a newer."""
    fell, whole = collections.Counter(), {}
    while fell["in a save"] + fell["elsewhere"] < kills:
        if vandal:
            vandal.strike()
        before = contents(path)
        fell[outcome := kill_once(env, path, chance)] += 1
        if outcome == "refused":
            assert vandal.late and contents(path) == before, "refused for no reason, or after changing something"
        if vandal and (outcome == "refused" or chance.random() < 0.5):
            vandal.deliver()
        now = whole_checkpoints(path)
        for old, step in whole.items():
            replaced = any(new.name[:4] == old.name[:4] and new > old and now[new] >= step for new in now)
            untouched = all(f.exists() and f.read_bytes() == was for f, was in before.items() if f.parent == old)
            assert replaced or untouched, f"{old} is lost"
        whole = {old: step for old, step in whole.items() if old.exists()} | now
    return fell


def finish(env, path, steps):
    process = start(env, path, steps)
    process.join()
    assert process.exitcode == 0, "the run is lost"
    return CheckpointStore(path).load("last", print).policy, [r["step"] for r in read_metrics(path / "metrics.jsonl")]


def measure(env, kills, damage, seed):
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        if env != "CartPole-v1":  # loads the compiled loops once; torch must not start its threads before a fork
            train(env, Path(folder, "warm"), 10)
        killed = Path(folder, "killed")
        vandal = Vandal(killed, chance) if damage else None
        fell = torment(env, killed, kills, vandal, chance)
        if vandal:
            vandal.deliver()
        steps = max(whole_checkpoints(killed).values()) + 100
        (weights, curve), (wanted, wanted_curve) = (finish(env, p, steps) for p in (killed, Path(folder, "whole")))
    identical = all(np.array_equal(weights[name], wanted[name]) for name in wanted)
    one_curve = curve == sorted(set(curve)) if damage else curve == wanted_curve  # damage may leave gaps
    row = {"env": env, "seed": seed, "kills": kills, "steps": steps, "identical": identical, "one_curve": one_curve}
    keep("kill", row | fell | (vandal.done if vandal else {}))
    assert one_curve and (identical or (vandal and vandal.done["replay"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--env", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--kills", type=int, default=30, help="for each environment")
    parser.add_argument("--damage", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.env:
        measure(name, args.kills, args.damage, args.seed)

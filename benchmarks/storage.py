"""What checkpoints cost, and whether memory stays flat, on Pong with 84×84 frames.

    python benchmarks/storage.py --replay 1000000 --steps 1000000
    python benchmarks/storage.py --replay 10000 --steps 100000 --checkpoint-minutes 0.1

The first gives the size on disk and the time spent saving, the second memory.
Updates are rare, so that steps come as fast as they can, which is the hardest case for saving.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil
from results_file import keep

import qcade
from qcade_core.session import Session

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replay", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--checkpoint-minutes", type=float)
    args = parser.parse_args()
    seconds, memory, save = [], {}, Session._save_last

    def timed_save(session):
        began = time.perf_counter()
        save(session)
        seconds.append(time.perf_counter() - began)
        memory[session.learner.steps] = round(psutil.Process().memory_info().rss / 1e6)

    with tempfile.TemporaryDirectory() as out, mock.patch.object(Session, "_save_last", timed_save):
        settings = {
            "replay_size": args.replay,
            "steps": args.steps,
            "checkpoint_minutes": args.checkpoint_minutes,
        }
        run = qcade.train(
            "Pong", out=out, frame_size=84, colour=False, update_every=512, eval_episodes=0, quiet=True, **settings
        )
        disk = sum(file.stat().st_size for file in Path(out).glob("replay/*"))
    saving = {
        "saves": len(seconds),
        "longest_save": round(max(seconds), 2),
        "share_saving": round(sum(seconds) / run.summary["seconds"], 4),
    }
    keep("storage", settings | {"replay_mb": round(disk / 1e6, 1), **saving, "memory_mb_by_step": memory})

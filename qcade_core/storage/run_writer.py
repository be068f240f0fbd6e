"""Writes everything that a run produces while it trains: its curves, checkpoints and summary."""

import contextlib
import json
import math
from typing import Any

import numpy as np

from qcade_core.learner import Log, State
from qcade_core.storage.checkpoints import Kind
from qcade_core.storage.files import sync, writing_in
from qcade_core.storage.logger import cut_metrics, read_metrics
from qcade_core.storage.run_folder import RunFolder
from qcade_core.storage.tensorboard_log import TensorBoardLog


class RunWriter:
    """Writes in a run's locked folder. A write that fails, or finds the folder gone, raises RunError.

    Points after `logged_step` are dropped from the curves: a killed run logged them, and this run will log them again.
    """

    def __init__(self, folder: RunFolder, logged_step: int, cores: int, log: Log) -> None:
        self._folder, self._cores = folder, cores
        self._metrics_file = folder.metrics_file.absolute()
        with writing_in(folder.path):
            self._metrics = self._metrics_file.open("ab")
            if dropped := cut_metrics(self._metrics_file, logged_step):
                log(f"Dropping {dropped:,} points from the curves, which were logged after the checkpoint.")
            self._tensorboard = TensorBoardLog(folder.path.absolute(), logged_step)

    def scalars(self, step: int, seconds: float, scalars: dict[str, float]) -> None:
        """Logs the finite values to metrics.jsonl and to TensorBoard."""
        finite = {tag: float(value) for tag, value in scalars.items() if math.isfinite(value)}
        self._folder.require_in_place()
        with writing_in(self._folder.path):
            self._metrics.write(json.dumps({"step": step, "seconds": round(seconds, 3), **finite}).encode() + b"\n")
            self._metrics.flush()
            self._tensorboard.add_scalars(step, finite)

    def logged_rows(self) -> list[dict[str, Any]]:
        """Reads back every logged point, including those from before a resume."""
        return list(read_metrics(self._metrics_file))

    def text(self, step: int, tag: str, text: str) -> None:
        with writing_in(self._folder.path):
            self._tensorboard.add_text(step, tag, text)

    def gif(self, step: int, tag: str, gif: bytes) -> None:
        with writing_in(self._folder.path):
            self._tensorboard.add_gif(step, tag, gif)

    def checkpoint(self, kind: Kind, metadata: dict[str, Any], policy: dict[str, np.ndarray], training: State) -> None:
        """Puts the curves on the disk, and then saves a checkpoint."""
        self._folder.require_in_place()
        with contextlib.suppress(OSError):  # the curves must not stand in the way of a checkpoint
            sync(self._metrics_file)
            self._tensorboard.sync()
        self._folder.checkpoints.save(kind, metadata, policy, training, self._cores)

    def summary(self, summary: dict[str, Any]) -> None:
        self._folder.require_in_place()
        self._folder.write_summary(summary)

    def close(self) -> None:
        for file in (self._metrics, self._tensorboard):
            with contextlib.suppress(OSError):  # a write has failed, and was reported then
                file.close()

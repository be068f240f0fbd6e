"""All that a live run writes: its settings, curves, checkpoints and summary."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qcade_core.errors import RunError
from qcade_core.learner import Log, State
from qcade_core.storage.checkpoints import Kind
from qcade_core.storage.logger import Logger
from qcade_core.storage.run_folder import RunFolder


class RunWriter:
    """Writes in a locked folder, and follows it if it is renamed or deleted. A failed write raises RunError."""

    def __init__(self, folder: RunFolder, logged_step: int, cores: int, log: Log) -> None:
        self._folder, self._logged_step, self._cores, self._log = folder, logged_step, cores, log
        self._logger = Logger(folder, logged_step)

    def scalars(self, step: int, seconds: float, scalars: dict[str, float]) -> None:
        self._write(lambda: self._logger.add(step, seconds, scalars))
        self._logged_step = step

    def text(self, step: int, tag: str, text: str) -> None:
        self._write(lambda: self._logger.add_text(step, tag, text))

    def gif(self, step: int, tag: str, gif: bytes) -> None:
        self._write(lambda: self._logger.add_gif(step, tag, gif))

    def checkpoint(self, kind: Kind, metadata: dict[str, Any], policy: dict[str, np.ndarray], training: State) -> None:
        self._logger.sync()
        self._write(lambda: self._folder.checkpoints.save(kind, metadata, policy, training, self._cores))

    def summary(self, summary: dict[str, Any]) -> None:
        self._write(lambda: self._folder.write_summary(summary))

    def close(self) -> None:
        self._logger.close()

    def _write(self, write: Callable[[], None]) -> None:
        self._follow()
        try:
            write()
        except RunError:
            if not self._follow():  # else it moved in the middle of the write
                raise
            write()

    def _follow(self) -> bool:
        if moved := self._folder.follow():
            self._logger.close()
            self._logger = Logger(self._folder, self._logged_step)
            self._log(f"The run's folder was moved or deleted. Going on in {self._folder.path}.")
        return moved

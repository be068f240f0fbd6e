"""The run's curves, in metrics.jsonl and in TensorBoard's event files, kept in step with its checkpoints."""

import contextlib
import json
import math
import os
import struct
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary.writer import event_file_writer

from qcade_core.storage.files import sync, writing_in
from qcade_core.storage.run_folder import RunFolder

EVENT_FILES = "events.out.tfevents.*.qcade"


def read_metrics(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a metrics.jsonl, without a last line that is still being written."""
    return (row for row, _ in _metric_lines(path))


class Logger:
    def __init__(self, folder: RunFolder, last_step: int) -> None:
        """Drops every point after `last_step`: a killed run logged those, and this one will again."""
        self._folder = folder
        with writing_in(folder.path):
            self._metrics = folder.metrics_file.open("ab")
            ends = [end for row, end in _metric_lines(folder.metrics_file) if row["step"] <= last_step]
            self._metrics.truncate(max(ends, default=0))
            # TensorBoard's default loader ignores purge markers, so the orphans are cut from the files.
            for path in folder.path.glob(EVENT_FILES):
                os.truncate(path, _bytes_up_to(path, last_step))
                if path.stat().st_size == 0:
                    path.unlink()
            self._events = _event_writer(folder.path)
        self._write(last_step + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, seconds: float, scalars: dict[str, float]) -> None:
        scalars = {tag: float(value) for tag, value in scalars.items() if math.isfinite(value)}
        with writing_in(self._folder.path):
            self._metrics.write(json.dumps({"step": step, "seconds": round(seconds, 3), **scalars}).encode() + b"\n")
            self._metrics.flush()
        self._write(step, summary=Summary(value=[{"tag": t, "simple_value": v} for t, v in scalars.items()]))

    def add_text(self, step: int, tag: str, text: str) -> None:
        indented = "".join(f"    {line}\n" for line in text.splitlines())  # a code block: not read as Markdown
        value = Summary.Value(
            tag=tag,
            metadata=SummaryMetadata(plugin_data={"plugin_name": "text"}),
            tensor=TensorProto(dtype="DT_STRING", string_val=[indented.encode()]),
        )
        self._write(step, summary=Summary(value=[value]))

    def add_gif(self, step: int, tag: str, gif: bytes) -> None:
        width, height = struct.unpack("<HH", gif[6:10])
        image = Summary.Image(width=width, height=height, colorspace=3, encoded_image_string=gif)
        self._write(step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def sync(self) -> None:
        """Puts the curves on the disk, if it can: they must not stand in the way of a checkpoint."""
        with contextlib.suppress(OSError):
            self._events.flush()
            for path in (self._folder.metrics_file, *self._folder.path.glob(EVENT_FILES)):
                sync(path)

    def close(self) -> None:
        for file in (self._metrics, self._events):
            with contextlib.suppress(OSError):  # a write has failed, and was reported then
                file.close()

    def _write(self, step: int, **fields: Any) -> None:
        with writing_in(self._folder.path):
            self._events.add_event(Event(wall_time=time.time(), step=step, **fields))


def _event_writer(folder: Path) -> event_file_writer.EventFileWriter:
    """TensorBoard's own writer, looked up only now, because W&B's `sync_tensorboard` replaces it."""
    if "tensorflow" not in sys.modules:  # TensorBoard's switch against importing it, which takes seconds
        sys.modules.setdefault("tensorboard.compat.notf", types.ModuleType("notf"))
    # TensorBoard reads files in the order of their names, which tell the time only to the second.
    while any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
        time.sleep(0.05)
    return event_file_writer.EventFileWriter(str(folder.absolute()), filename_suffix=".qcade")


def _report_thread_failure(failure: Any, report: Callable[[Any], object] = threading.excepthook) -> None:
    """The writer's thread hands a failed write to the next call. It would print a traceback as well."""
    if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__ == event_file_writer.__name__):
        report(failure)


threading.excepthook = _report_thread_failure


def _metric_lines(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Each whole row, with the offset at which its line ends."""
    with path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if line.endswith(b"\n") and isinstance(row, dict) and isinstance(row.get("step"), int):
                yield row, file.tell()


def _bytes_up_to(path: Path, last_step: int) -> int:
    """The length of the whole records that come before the first one past `last_step`."""
    size, end = path.stat().st_size, 0
    with path.open("rb") as file:
        while len(header := file.read(12)) == 12:  # a record: length, CRC, event, CRC
            (length,) = struct.unpack("<Q", header[:8])
            try:
                if end + length + 16 > size or Event.FromString(file.read(length)).step > last_step:
                    break
            except DecodeError:
                break
            end = file.seek(end + length + 16)
    return end

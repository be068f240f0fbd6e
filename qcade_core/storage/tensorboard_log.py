"""Writes a run's curves, settings and clips as TensorBoard event files."""

import contextlib
import os
import struct
import sys
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary.writer import event_file_writer
from tensorboard.summary.writer.record_writer import RecordWriter

from qcade_core.storage.files import sync

EVENT_FILES = "events.out.tfevents.*.qcade"


class TensorBoardLog:
    """Starts a new event file in `folder`, and removes the events after `last_step` from the older files."""

    def __init__(self, folder: Path, last_step: int) -> None:
        self._folder = folder
        for path in folder.glob(EVENT_FILES):  # TensorBoard's default loader ignores markers that ask for this
            os.truncate(path, _bytes_up_to(path, last_step))
            if path.stat().st_size == 0:
                path.unlink()
        self._file: Any
        if "wandb" in sys.modules:  # its sync_tensorboard finds the folder by watching this class
            self._file = event_file_writer.EventFileWriter(str(folder), filename_suffix=".qcade")
        else:
            self._file = _EventFile(folder)
        self._write(last_step + 1, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, step: int, scalars: dict[str, float]) -> None:
        self._write(step, summary=Summary(value=[{"tag": t, "simple_value": v} for t, v in scalars.items()]))

    def add_text(self, step: int, tag: str, text: str) -> None:
        indented = "".join(f"    {line}\n" for line in text.splitlines())  # a code block, so not read as Markdown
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
        """Waits until every event is on the disk."""
        self._file.flush()
        for path in self._folder.glob(EVENT_FILES):
            sync(path)

    def close(self) -> None:
        self._file.close()

    def _write(self, step: int, **fields: Any) -> None:
        self._file.add_event(Event(wall_time=time.time(), step=step, **fields))


class _EventFile(RecordWriter):
    """Writes events straight to a file. TensorBoard's `EventFileWriter` would import TensorFlow and start a thread."""

    def __init__(self, folder: Path) -> None:
        # TensorBoard reads the files in the order of their names.
        super().__init__((folder / EVENT_FILES.replace("*", f"{time.time():.6f}")).open("ab"))
        self.add_event(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def add_event(self, event: Event) -> None:
        self.write(event.SerializeToString())
        self.flush()


def _bytes_up_to(path: Path, last_step: int) -> int:
    """Returns the length of the whole records that come before the first one past `last_step`."""
    size, end = path.stat().st_size, 0
    with path.open("rb") as file, contextlib.suppress(Exception):  # a damaged record ends the file
        while len(header := file.read(12)) == 12:  # a record is: length, CRC, event, CRC
            (length,) = struct.unpack("<Q", header[:8])
            if end + length + 16 > size or Event.FromString(file.read(length)).step > last_step:
                break
            end = file.seek(end + length + 16)
    return end

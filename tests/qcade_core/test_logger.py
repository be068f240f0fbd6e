from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from qcade_core.storage.logger import Logger
from qcade_core.storage.run_folder import RunFolder


def test_a_run_resumed_at_once_keeps_its_event_files_in_order(tmp_path, monkeypatch):
    for step, host in enumerate(["second", "first"]):
        monkeypatch.setattr("socket.gethostname", lambda host=host: host)
        logger = Logger(RunFolder(tmp_path), step)
        logger.add(step + 1, 0, {"score": 1})
        logger.close()
    events = [event for file in sorted(tmp_path.glob("events.*")) for event in EventFileLoader(str(file)).Load()]
    assert [event.step for event in events if event.summary.value] == [1, 2]

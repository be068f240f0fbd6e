from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from qcade_core.storage.tensorboard_log import TensorBoardLog


def test_a_resume_drops_later_events_and_keeps_the_files_in_order(tmp_path):
    for last_step in range(3):
        log = TensorBoardLog(tmp_path, last_step)
        for step in (last_step + 1, last_step + 2):
            log.add_scalars(step, {"score": 1})
        log.close()
    events = [event for file in sorted(tmp_path.glob("events.*")) for event in EventFileLoader(str(file)).Load()]
    assert [event.step for event in events if event.summary.value] == [1, 2, 3, 4]

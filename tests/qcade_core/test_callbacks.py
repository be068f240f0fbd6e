"""`callback=`, the numbers in `info`, and what other tools see of a run."""

import re
from pathlib import Path

import numpy as np
import pytest
from lever import raising, train
from tensorboard.summary.writer import event_file_writer
from toys import ROOT, last, metrics

import qcade
from qcade_core.learner import Episodes
from qcade_core.train_state import TrainState


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_callback_sees_each_point_and_adds_to_it():
    def callback(event):
        event.metrics["mine/action"] = event.policy.act(0)
        seen[event.step] = dict(event.metrics)

    seen = {}
    train(callback=callback)
    assert [{"step": step, **scalars} for step, scalars in seen.items()] == [
        {tag: value for tag, value in row.items() if tag != "seconds"} for row in metrics("run")
    ]
    assert len(seen) == 10 and seen[800]["eval/mean_reward"] == 5 and seen[800]["mine/action"] == 1


@pytest.mark.parametrize("step", [300, 400])
def test_false_stops_the_run_as_a_limit_would(step):
    run = train(callback=lambda event: np.less(event.step, step))
    assert (run.summary["steps"], run.summary["finished"], run.score) == (step, True, 5)
    assert metrics("run")[-1]["eval/mean_reward"] == 5 and run.summary["evaluation"]["step"] == step
    assert train().summary["steps"] == 1000


def test_an_exception_from_a_callback_saves_and_then_propagates():
    with pytest.raises(LookupError):
        train(callback=raising(LookupError()))
    assert last("run").metadata["step"] == 100
    train()
    assert [row["step"] for row in metrics("run")] == list(range(100, 1001, 100))


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ([print], "must be a function"),
        (lambda event: event.metrics.update(x=[1, 2]), "must be one number"),
        (lambda event: event.metrics.update(step=1), "mine/step"),
    ],
)
def test_mistakes_are_named(callback, message):
    with pytest.raises(qcade.UserError, match=message):
        train(callback=callback)


def test_a_run_logs_each_episodes_last_info():
    assert train().metrics["info/count"].values.tolist() == [5] * 10


def test_numbers_in_info_are_averaged_over_recent_episodes():
    state = TrainState()
    old = [{"stock": 1000}] * 50
    new = [{"stock": np.int8(1), "is_success": np.True_, "name": "a", "mask": np.ones(2)}, {"stock": 3, "x": np.nan}]
    for infos in (old, new * 50):
        state.add(Episodes(np.zeros(len(infos)), np.ones(len(infos)), infos))
    logged = {tag: value for tag, value in state.metrics().items() if "/ep_" not in tag}
    assert logged == {"info/stock": 2, "rollout/success_rate": 0.5}


def test_events_go_through_the_writer_that_trackers_replace(monkeypatch):
    class Watched(event_file_writer.EventFileWriter):
        def add_event(self, event):
            tags.update(value.tag for value in event.summary.value)
            super().add_event(event)

    tags = set()
    monkeypatch.setattr(event_file_writer, "EventFileWriter", Watched)
    train()
    assert {"settings", "eval/mean_reward"} <= tags


@pytest.mark.parametrize("number", range(4))
def test_the_documented_examples_run(number, monkeypatch):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/callbacks.md").read_text("utf-8"), re.DOTALL)[number]
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(name, value)
    pytest.importorskip(example.split()[1])
    exec(example, {})
    assert qcade.load(next(Path("runs").iterdir())).step > 0

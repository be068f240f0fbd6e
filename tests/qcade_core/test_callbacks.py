"""`callback=`, the numbers in `info`, and what other tools see of a run."""

import functools
import re
import sys
import types
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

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


def run_example(word):
    """Runs the manual's example that has this word, and returns its variables."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/callbacks.md").read_text("utf-8"), re.DOTALL)
    (example,) = (example for example in examples if word in example)
    exec(example, names := {})
    return names


def test_the_documented_callback_logs_the_starts_value():
    run = run_example("mine/start_value")["run"]
    assert run.metrics["mine/start_value"].values[-1] == pytest.approx(0.542, abs=0.05)


def test_the_documented_notebook_cell_gives_the_curve():
    names = run_example("run.plot()")
    assert names["steps"][-1] == names["run"].summary["steps"] and names["scores"][-1] > 0


def test_the_documented_tracker_is_sent_every_event(monkeypatch):
    """A stand-in for W&B that syncs as it does: by replacing TensorBoard's writer."""

    class Watched(event_file_writer.EventFileWriter):
        def add_event(self, event):
            sent.update((value.tag, event.step) for value in event.summary.value)
            super().add_event(event)

    def init(project, sync_tensorboard=False):
        return mock.patch.object(event_file_writer, "EventFileWriter", Watched) if sync_tensorboard else nullcontext()

    sent = set()
    monkeypatch.setitem(sys.modules, "wandb", types.SimpleNamespace(init=init))
    run_example("wandb")
    (run,) = Path("runs").iterdir()
    assert {("settings", 0), ("eval/mean_reward", metrics(run)[-1]["step"])} <= sent


def test_the_documented_study_prunes_and_scores_its_trials(monkeypatch):
    optuna = pytest.importorskip("optuna")
    seeded = functools.partial(optuna.create_study, sampler=optuna.samplers.RandomSampler(seed=0))
    monkeypatch.setattr(optuna, "create_study", seeded)
    study = run_example("optuna")["study"]
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert study.best_value > 0.5 and len(list(Path("runs").iterdir())) == len(study.trials)

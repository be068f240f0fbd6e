import numpy as np
import pandas as pd
import pytest
from toys import same_weights

import qcade

SMALL = {"algo": "cloning", "mlp_layers": (16,), "hidden": 16, "batch_size": 32, "quiet": True}


def log_of(path, observations, actions):
    steps = np.arange(len(actions))
    np.savez(path, observations=observations, actions=actions, rewards=0 * steps, terminals=steps % 10 == 9)
    return path


def test_it_learns_the_demonstrators_probabilities(tmp_path):
    states = np.arange(1_000) % 2
    log = log_of(tmp_path / "log.npz", states, np.where(np.arange(1_000) % 10 < 2, 2, states))
    run = qcade.train(data=log, out=tmp_path / "run", **SMALL | {"steps": 100 * 256, "batch_size": 256})
    policy = qcade.load(run)
    assert policy.probabilities(1) == pytest.approx([0, 0.8, 0.2], abs=0.05)
    assert (policy.act(1), policy.act(1, [1, 0, 1]), policy.probabilities(1, [1, 0, 1])[1]) == (1, 2, 0)
    assert run.metrics["held_out/accuracy"].values[-1] == pytest.approx(0.8)


def test_it_stops_when_it_only_memorises_and_keeps_its_best_through_a_resume(tmp_path):
    random = np.random.default_rng(0)
    log = log_of(tmp_path / "log.npz", random.normal(size=(300, 20)), random.integers(2, size=300))
    settings = SMALL | {"data": log, "patience": 2, "log_every": 50 * 32}
    whole = qcade.train(out=tmp_path / "whole", **settings)
    found, accuracies = whole.summary["data"], whole.metrics["held_out/accuracy"]
    assert found["kept_step"] < whole.summary["steps"] < 1_000 * 32
    assert found["accuracy"] == accuracies.values.max() < 0.75 < whole.metrics["train/accuracy"].values[-1]
    cut = qcade.train(out=tmp_path / "cut", steps=70 * 32, **settings)
    assert qcade.train(resume=cut, steps=10**6, quiet=True).summary["data"] == found and same_weights(whole, cut)


@pytest.mark.parametrize("file", ["shown.csv", "shown.npz"])
def test_demonstrations_need_no_rewards(file, tmp_path):
    readings, steps = np.random.default_rng(0).random(400), np.arange(400)
    actions = (readings > 0.5).astype(int)
    pd.DataFrame({"episode": steps // 10, "x": readings, "action": actions}).to_csv(tmp_path / "shown.csv", index=False)
    np.savez(tmp_path / "shown.npz", observations=readings[:, None], actions=actions, terminals=steps % 10 == 9)
    run = qcade.train(data=tmp_path / file, steps=50 * 32, out=tmp_path / "run", **SMALL)
    assert qcade.load(run).predict([[0.1], [0.9]]).tolist() == [0, 1] and "estimated_score" not in run.summary["data"]

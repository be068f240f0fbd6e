"""A replayed CPU graph computes what the Python code would."""

import contextlib

import pytest
import torch
from cues import Shop
from toys import advance_to

from benchmarks.exact_q import covering_combinations, settings_of
from dqn.fast.cpu_graph import CPUGraph
from dqn.learner import DQNLearner
from qcade.runs.configuration import plan_run


@pytest.mark.parametrize("labels", [(), *covering_combinations()], ids=" ".join)
def test_a_run_learns_the_same_with_and_without_graphs(labels):
    settings = settings_of(labels) | {"warmup_steps": 40, "num_envs": 4, "update_every": 8, "batch_size": 8}
    settings |= {"torso": "auto", "spectral_norm": False, "hidden": 8, "mlp_layers": 8, "replay_size": 80}
    results = []
    for graphs in (False, True):
        plan = plan_run(Shop, settings | {"cpu_graphs": graphs, "precision": "float32", "device": "cpu"}, strict=False)
        with contextlib.closing(DQNLearner(plan.config, plan.task)) as learner:
            advance_to(learner, 100)
            assert learner.updates > 5 and bool(learner.trainer.fast.graphs) == graphs
            results.append((learner.trainer.changing_tensors(), learner.replay._tensors()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_replay_reads_new_values_through_views_and_refills_what_it_changes():
    x = torch.ones(2, 2)
    with CPUGraph() as graph:
        total = torch.zeros(2).add_(x.T[0]).unsqueeze_(0) * 2
    x[1, 0] = 5
    graph.replay()
    assert total.tolist() == [[2, 10]]


def test_a_value_that_is_read_back_is_refused():
    with pytest.raises(AssertionError, match="freeze"), CPUGraph():
        torch.ones(1).item()

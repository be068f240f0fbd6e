"""Acting and updating can be captured as CUDA graphs: shown on any machine, and checked where there is a GPU."""

import contextlib
import functools
import gc
import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from pretend_cuda import Graph, pretend_cuda
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toys import TINY, advance_to, last, needs_cuda

import qcade
from benchmarks.exact_q import covering_combinations, default_recipe, settings_of, small_task
from dqn.config import DQNConfig
from dqn.fast import devices, target_stream
from dqn.fast.graphs import OnDevice
from dqn.learner import DQNLearner
from dqn.losses import td_loss
from qcade.runs.presets import read_preset

COMBINATIONS = pytest.mark.parametrize("labels", [("gpu",), *covering_combinations()], ids=" ".join)


class Trace(TorchDispatchMode):
    """Records each operation with its shapes and constants, and fails on any that needs the host."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = str(operation)
        assert torch.Tag.data_dependent_output not in operation.tags, f"{name} reads a value back"
        assert "lift_fresh" not in name, "a tensor is made from host data"
        if name.startswith("aten.index"):
            indices = args[1] if isinstance(args[1], list | tuple) else []
            assert all(index is None or index.dtype != torch.bool for index in indices), "indexing by a mask"
        else:
            assert torch.Tag.dynamic_output_shape not in operation.tags, f"{name} has no fixed shape"
        leaves = tree_leaves((args, kwargs))
        self.operations.append((name, [x.shape if isinstance(x, torch.Tensor) else x for x in leaves]))
        return operation(*args, **kwargs or {})


@contextlib.contextmanager
def learner_for(labels, code=None, **settings):
    values = TINY | {
        "warmup_steps": 20,
        "num_envs": 2,
        "replay_size": 40,
        "max_grad_norm": 10,
        "lr_steps": 100,
        "optimism": 1,
    }
    values |= {"priority_beta_steps": 100, "early_n_step": 5, "early_n_steps": 100}
    if labels == ("gpu",):  # the preset, on the layers that a GPU runs
        values = read_preset("gpu") | values | {"sparse_pixels": False, "update_every": 4, "batch_size": 4} | settings
        task = default_recipe()[2]
    else:
        values |= settings_of(labels) | settings
        task = small_task(values)[1]
    with contextlib.closing(DQNLearner(DQNConfig.from_dict(values), task, code)) as learner:
        yield learner


@COMBINATIONS
def test_no_host_read_and_no_change_of_shape(labels, monkeypatch):
    with learner_for(labels) as learner:
        agent, traces = learner.trainer, []
        for steps in (30, 80):  # before and after the ring wraps, at other rates
            advance_to(learner, steps)
            frames, is_transition = learner._stack._frames[:, -1].clone(), torch.ones(2, dtype=torch.bool)
            places = [tensor.data_ptr() for tensor in agent.tensors().values()]
            with monkeypatch.context() as patch, Trace() as trace:
                for method in ("tolist", "numpy", "cpu"):  # these reach the host without an operation
                    patch.setattr(torch.Tensor, method, None)
                learner._stack.push(frames, is_transition)
                learner._values_to_act_on(learner._stack.observations)
                learner.update.step_on_device()
            traces.append((trace.operations, places))
    assert len(traces[0][0]) > 50
    assert traces[0] == traces[1]


@pytest.mark.parametrize("fault", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: bool(x[0]), torch.nonzero])
def test_the_trace_catches_a_host_read(fault):
    values = torch.ones(3)
    with pytest.raises(AssertionError), Trace():
        fault(values)


@pytest.fixture(params=["pretend", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    """The name of a device that captures graphs."""
    with pretend_cuda() if request.param == "pretend" else contextlib.nullcontext():
        yield "cpu" if request.param == "pretend" else "cuda"


@pytest.mark.parametrize("place", ["cpu", "cpu:0"])
@pytest.mark.parametrize("labels", [("gpu",), ("iqn", "impala-wide-spectral-pooled", "prioritized", "noisy")], ids=str)
def test_replayed_graphs_act_and_learn_as_python_does(labels, place, monkeypatch):
    """cpu:0 is the same memory under another name, so it takes the path that uploads each batch."""
    results = []
    for graphs in (False, True):
        if graphs:
            monkeypatch.setattr("dqn.learner.place_replay", lambda *_: torch.device(place))
        replays = Graph.replays
        with pretend_cuda(), learner_for(labels, cuda_graphs=graphs, epsilon_steps=1, update_every=4) as learner:
            advance_to(learner, 36)
        assert learner.updates and (Graph.replays > replays) == graphs
        results.append((learner.trainer.changing_tensors(), learner.replay._tensors()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("part", ["loss_fn", "target_fn", "torso"])
def test_a_users_python_runs_once_at_every_update(part, device):
    calls = []

    def loss_fn(batch, online, target):
        calls.append(float(batch.rewards.sum()))
        return td_loss(batch, online, target)

    def target_fn(batch, online, target, q):
        calls.append(part)
        return batch.rewards

    class Torso(torch.nn.Module):
        def forward(self, inputs):
            calls.extend([part] * self.training)
            return inputs

    code = {part: {"loss_fn": loss_fn, "target_fn": target_fn, "torso": lambda: Torso()}[part]}
    with learner_for([], code, device=device, update_every=4, **{part: "custom"}) as learner:
        advance_to(learner, 60)
    assert len(calls) == learner.updates == 10


def test_a_plain_number_among_the_metrics_is_logged_as_it_changes(device):
    counter = itertools.count(1)

    def loss_fn(batch, online, target):
        return td_loss(batch, online, target)._replace(metrics={"count": next(counter), "half": np.float64(0.5)})

    with learner_for([], {"loss_fn": loss_fn}, device=device, update_every=4, loss_fn="custom") as learner:
        advance_to(learner, 60)
        logged = learner.metrics()
    assert (logged["train/count"], logged["train/half"]) == (5.5, 0.5)


@pytest.mark.parametrize("rule", ["greedy", "double", "munchausen"])
def test_the_target_stream_is_joined_and_changes_nothing(rule, monkeypatch):
    main, side = mock.Mock(), mock.Mock()
    monkeypatch.setattr(target_stream, "_side_stream", lambda device: side)
    with (
        learner_for([rule]) as learner,
        mock.patch.multiple(
            torch.cuda, current_stream=lambda: main, current_device=lambda: 0, stream=contextlib.nullcontext
        ),
    ):
        advance_to(learner, 30)
        agent, (_, batch) = learner.trainer, learner.update.sample()
        plain, target = learner.update.loss_fn, mock.Mock(wraps=agent.target_network)
        quick = target_stream.with_target_stream(plain)(batch, agent.online_network, target)
    assert torch.equal(quick.losses, plain(batch, agent.online_network, agent.target_network).losses)
    assert target.call_count == 1
    side.wait_stream.assert_called_once_with(main)
    main.wait_stream.assert_called_once_with(side)


@needs_cuda
@COMBINATIONS
@pytest.mark.parametrize("place", ["cuda", "cpu"])
def test_captured_and_plain_updates_agree(labels, place, monkeypatch):
    monkeypatch.setattr("dqn.learner.place_replay", lambda *_: torch.device(place))
    # cuDNN's choice among kernels could differ between the runs, and with it their rounding.
    monkeypatch.setattr(devices, "tuned_torch", functools.partial(devices.tuned_torch, fixed_shapes=False))
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    weights, acted_on = [], []
    for graphs in (True, False):  # α is 0, or a last-bit difference in one priority would draw another batch
        if not graphs:
            monkeypatch.setattr(target_stream, "_side_stream", torch.cuda.current_stream)
        settings = {
            "device": "cuda",
            "cuda_graphs": graphs,
            "precision": "float32",
            "epsilon_end": 1,  # or a last-bit difference in Q could change an action
            "update_every": 4,
            "lr": 1e-3,
        }
        with learner_for(labels, **settings, optimizer_eps=1e-3, priority_alpha=0) as learner:
            for steps in (30, 44):  # acting is captured at the first, and must see new weights at the second
                advance_to(learner, steps)
                values = learner.action_values()
        weights.append(learner.trainer.online_network.state_dict())
        acted_on.append(values)
    torch.testing.assert_close(*weights, rtol=1e-2, atol=3e-4)
    np.testing.assert_allclose(*acted_on, rtol=1e-2, atol=2e-3)


@needs_cuda
def test_an_abandoned_graph_does_not_spoil_the_next_capture():
    def collecting(x):
        if torch.cuda.is_current_stream_capturing():
            gc.collect()
        return x + 1

    abandoned, fresh = (OnDevice(f, torch.device("cuda"), graph="cuda", state=[]) for f in (torch.neg, collecting))
    abandoned(torch.ones(1))
    abandoned.cycle = abandoned
    del abandoned
    assert fresh(torch.ones(1)).item() == 2


@needs_cuda
def test_a_run_moves_between_gpu_and_cpu(tmp_path):
    def note(event):
        on_the_gpu.append(event.policy.q_values([0, 0, 0.1, 0]))

    on_the_gpu = []
    qcade.train(
        "CartPole-v1", out=tmp_path, steps=1500, device="cuda", prioritized=True, eval_episodes=1, callback=note
    )
    assert qcade.load(tmp_path, "last").q_values([0, 0, 0.1, 0]) == pytest.approx(on_the_gpu[-1], abs=1e-4)
    qcade.train(resume=tmp_path, steps=2000, device="cpu")
    qcade.train(resume=tmp_path, steps=2500, device="cuda")
    assert last(tmp_path).metadata["step"] >= 2500

import math

import numpy as np
import pytest
import torch
from logs import chain, chain_log
from pretend_cuda import Graph, pretend_cuda
from toys import same_weights

import qcade
import tabular
from dqn.config import DQNConfig
from dqn.losses import Loss
from dqn.networks.heads import Prediction
from dqn.networks.network import q_network
from dqn.offline.committee import NO_FOLD, Member, committee_of, copy_member
from dqn.offline.losses import conservative_loss
from dqn.offline.replay import CommitteeReplay, LoggedReplay
from dqn.replay.buffer import Batch, Sampling
from qcade.runs.configuration import plan_run
from qcade_core.action_space import ActionSpace
from qcade_core.observation_space import ObservationSpace
from qcade_core.spaces import Spaces

SMALL = {"algo": "offline-q", "mlp_layers": (16,), "hidden": 16, "gamma": 0.8, "quiet": True}


def train(tmp_path, name, updates, batch_size=128, **settings):
    steps = updates * batch_size
    pace = {"steps": steps, "lr_steps": steps, "batch_size": batch_size, "target_every": 4 * batch_size, "lr": 0.01}
    data = settings.pop("data", None) or chain_log(tmp_path / "log.npz")
    return qcade.train(data=data, out=tmp_path / name, **SMALL | pace | settings)


def batch_of(replay, config):
    return replay.sample(Sampling.final(config, config.gamma, replay.device))[1]


def test_the_conservative_term_counts_only_legal_actions():
    q = torch.tensor([[0.0, math.log(3), 100]])
    batch = Batch(q, torch.tensor([0]), q, q, q, q, action_masks=torch.tensor([[True, True, False]]))
    td = Loss(torch.tensor([5.0]), torch.tensor([7.0]), {}, Prediction(q, q, None, q, None))
    result = conservative_loss(batch, None, None, lambda *_: td, alpha=2)
    assert (result.losses.item(), result.priorities.item()) == pytest.approx((5 + 2 * math.log(4), 7))


@pytest.mark.parametrize("exact_targets", [False, True])
def test_without_the_term_it_finds_the_exact_q_and_its_estimates_are_the_exact_ones(exact_targets, tmp_path):
    """Every step of the log ends at a time limit, and none of them may be taken for an ending."""
    plain = {"cql_alpha": 0, "weight_prior": 0, "folds": 0}
    run = train(tmp_path, "run", 300, **plain, exact_targets=exact_targets, max_episode_steps=1)
    policy, exact = qcade.load(run), tabular.solve(chain())
    assert np.array([policy.q_values(state) for state in range(3)]) == pytest.approx(exact.q, rel=0.04)
    found = run.summary["data"]
    assert found["estimated_value"] == pytest.approx(exact.values.mean(), rel=0.01)
    assert (found["estimated_score"], found["log_score"]) == pytest.approx((8 / 3, 11 / 6), rel=0.01)
    assert (found["agreement"], found["unfamiliar"]) == (0.5, 0)


def test_an_action_that_the_log_never_took_is_not_chosen_and_else_the_estimate_is_distrusted(tmp_path):
    """All rewards are costs, so an untrained value would look best."""
    steps = {"observations": np.zeros(200, int), "actions": np.ones(200, int), "rewards": -np.ones(200)}
    np.savez(log := tmp_path / "log.npz", **steps, terminals=np.arange(200) % 5 == 4)
    careful = train(tmp_path, "careful", 60, data=log)
    assert qcade.load(careful).act(0) == 1 and careful.summary["data"]["trusted"]
    reckless = train(
        tmp_path, "reckless", 20, data=log, loss_fn=lambda batch, online, _: -online(batch.observations).q[:, 0]
    )
    assert reckless.summary["data"]["unfamiliar"] == 1 and not reckless.summary["data"]["trusted"]


def test_the_unit_of_reward_makes_no_difference(tmp_path):
    small, large = (
        qcade.load(train(tmp_path, str(unit), 10, data=chain_log(tmp_path / "log.npz", reward_unit=unit))).q_values(0)
        for unit in (2.0**-20, 2.0**20)
    )
    assert small * 2.0**40 == pytest.approx(large, rel=1e-5)


@pytest.mark.parametrize(
    "variant",
    [{}, {"returns": "c51", "prioritized": True, "n_step": 2}, {"returns": "iqn", "noisy": True, "munchausen": True}],
)
def test_the_dqns_variants_combine_and_resume_exactly(variant, tmp_path):
    whole = train(tmp_path, "whole", 8, 8, **variant)
    qcade.train(resume=train(tmp_path, "cut", 8, 8, steps=24, **variant), steps=64, quiet=True)
    assert same_weights(whole, tmp_path / "cut") and whole.summary["updates"] == 8


def test_a_committee_learns_in_a_captured_graph_as_it_does_in_python(tmp_path, monkeypatch):
    """cpu:0 is not the log's device by name, so each batch is uploaded, as it is to a GPU."""
    monkeypatch.setattr("dqn.fast.devices.choose_device", lambda name: torch.device("cpu:0"))
    replays = Graph.replays
    with pretend_cuda():
        plain, captured = (train(tmp_path, str(graphs), 6, 8, cuda_graphs=graphs) for graphs in (False, True))
    assert Graph.replays == replays + 6 and same_weights(plain, captured)


def test_members_of_a_committee_compute_what_their_own_networks_would():
    settings = DQNConfig(mlp_layers=(8,), hidden=8, dueling=True, layer_norm=True)
    network = q_network(settings, Spaces(ObservationSpace("vector", (3,), "float32"), ActionSpace(2))).requires_grad_(
        False
    )
    committee, observations = committee_of(network, 2).requires_grad_(False), torch.randn(2, 5, 3)
    for weight in committee.parameters():
        weight.normal_()
    together = committee(observations.flatten(0, 1)).q.view(2, 5, 2)
    for member in range(2):
        copy_member(committee, member, network)
        assert torch.allclose(network(observations[member]).q, together[member], atol=1e-4)


def test_a_member_learns_nothing_from_its_held_out_fold(tmp_path):
    plan = plan_run(None, {"algo": "offline-q", "data": str(chain_log(tmp_path / "log.npz")), "batch_size": 32})
    data, members = plan.task.dataset, [Member(0, 1, NO_FOLD), Member(0, 1, 0), Member(1, 3, 1)]
    folds = data.actions % 2
    batch = batch_of(CommitteeReplay(plan.config, plan.task, data, data.rewards, members, folds), plan.config)
    learned_from = [
        set(actions[weights > 0].tolist())
        for actions, weights in zip(batch.actions.view(3, -1), batch.weights.view(3, -1), strict=True)
    ]
    assert learned_from == [{0, 1}, {1}, {0}]


@pytest.mark.parametrize(("ending", "target"), [("terminals", 2), ("timeouts", 6)])
def test_stacks_and_returns_stay_within_their_episode(ending, target, tmp_path):
    steps = {"observations": [[1.0], [2], [7]], "next_observations": [[2.0], [3], [8]], "rewards": [1, 2, 100]}
    np.savez(tmp_path / "log.npz", **steps, actions=[0, 1, 0], **{"terminals": [0, 0, 0], ending: [0, 1, 0]})
    settings = {"algo": "offline-q", "frame_stack": 2, "n_step": 3, "gamma": 0.5, "batch_size": 64}
    plan = plan_run(None, settings | {"data": str(tmp_path / "log.npz")})
    batch = batch_of(LoggedReplay(plan.config, plan.task, plan.task.dataset, plan.task.dataset.rewards), plan.config)
    seen = torch.column_stack([batch.observations[..., 0], batch.rewards + 16 * batch.discounts]).unique(dim=0)
    assert seen.tolist() == [[1, 1, target], [1, 2, 2 if ending == "terminals" else 10], [7, 7, 108]]

import threading

import numpy as np
import pytest
import torch

import qcade
from dqn import soap
from dqn.config import OptimizerSettings
from dqn.optimizer import Optimizer
from dqn.stored_state import current_tensors

CPU = torch.device("cpu")


def descend(network, loss, updates, **settings):
    optimizer = Optimizer(OptimizerSettings(**settings), network, CPU)
    for update in range(1, updates + 1):
        optimizer.zero_grad()
        loss(network).backward()
        optimizer.step()
        optimizer.finish_update(update)
    return optimizer


def small_network(layout):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(4 * 81, 193), torch.nn.Linear(193, 2)
    return torch.nn.Sequential(*layers).to(memory_format=layout)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_until_its_first_turn_it_is_adam(layout):
    adam, rotated = small_network(layout), small_network(layout)
    images = torch.randn(5, 3, 11, 11)
    for network, kind in (adam, "adam"), (rotated, "soap"):
        descend(network, lambda network: network(images).square().mean(), 1, optimizer=kind, weight_decay=5)
    torch.testing.assert_close(rotated.state_dict(), adam.state_dict())


def test_correlated_inputs_are_learned_as_adam_cannot():
    """Inputs share a large common part, as ReLU features do, and the answer lies in their small differences."""

    def error(kind):
        torch.manual_seed(0)
        layer, truth = torch.nn.Linear(16, 4, bias=False), torch.randn(4, 16) / 4

        def loss(layer):
            inputs = 10 * torch.randn(32, 1) + torch.randn(32, 16)
            return (layer(inputs) - inputs @ truth.T).square().mean()

        descend(layer, loss, 1_200, optimizer=kind, lr=2e-3)
        return (layer.weight - truth).norm() / truth.norm()

    assert error("soap") < 0.1
    assert error("adam") > 0.4


def test_the_basis_turns_to_the_gradients_and_keeps_the_momentum():
    direction, basis = torch.tensor([[0.6, 0.8, 0.0]]), soap.Eigenbasis(torch.zeros(1, 3))
    basis.rotate(direction)
    mean, square = basis.gradient.clone(), torch.tensor([[[1.0, 4.0, 9.0]]])
    basis.follow(soap.TURN_EVERY, mean, square)
    torch.testing.assert_close(basis.vectors[0, :, -1].abs(), direction[0])
    torch.testing.assert_close((mean @ basis.vectors.mT)[0], direction)
    assert square[0, 0, -1].item() == pytest.approx(0.6**2 * 1 + 0.8**2 * 4)
    assert square.sum().item() == pytest.approx(14)


def test_off_the_cpu_training_goes_on_while_the_eigenvectors_are_found(monkeypatch):
    def slow_eigh(matrix):
        assert released.wait(10), "an update waited for it"
        return eigh(matrix)

    released, eigh = threading.Event(), torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", slow_eigh)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    direction, basis = torch.tensor([[0.6, 0.8, 0.0]]), soap.Eigenbasis(torch.zeros(1, 3))
    basis.rotate(direction)
    mean, square, due = basis.gradient.clone(), torch.ones(1, 1, 3), soap.TURN_EVERY * 3 // 2
    for update in range(soap.TURN_EVERY, due):
        basis.follow(update, mean, square)
    assert torch.equal(basis.vectors[0], torch.eye(3))
    released.set()
    basis.follow(due, mean, square)
    torch.testing.assert_close(basis.vectors[0, :, -1].abs(), direction[0])
    torch.testing.assert_close((mean @ basis.vectors.mT)[0], direction)
    observed = 1 - (1 - soap.OBSERVED_SHARE) ** (1 + soap.TURN_EVERY // 2 // soap.OBSERVE_EVERY)
    torch.testing.assert_close(basis.covariance[0], torch.tensor([0, 0, observed]).diag())


@pytest.mark.parametrize(
    ("inputs", "blocks", "size"),
    [(1, 1, 1), (64, 1, 64), (256, 2, 128), (288, 2, 144), (576, 3, 192), (193, 2, 97), (1009, 6, 169), (422, 3, 141)],
)
def test_any_layer_falls_into_blocks_of_a_fair_size(inputs, blocks, size):
    assert soap.Eigenbasis(torch.zeros(2, inputs)).vectors.shape == (blocks, size, size)


@pytest.mark.parametrize("algo", ["dqn", "policy-gradient"])
def test_a_run_that_was_stored_with_tiny_blocks_resumes(algo, tmp_path, monkeypatch):
    settings = {"optimizer": "soap", "mlp_layers": [193], "hidden": 4, "eval_episodes": 0, "quiet": True}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(soap, "SMALLEST_BLOCK", 1)
        run = qcade.train("CartPole-v1", algo=algo, steps=1_100, out=tmp_path, **settings)
    assert qcade.train(resume=run, steps=2_200).summary["updates"] > run.summary["updates"] > 0


def test_tiny_blocks_hand_their_averages_on(monkeypatch):
    layer, inputs = torch.nn.Linear(2 * 211, 3), torch.randn(8, 2 * 211)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(soap, "SMALLEST_BLOCK", 1)
        old = descend(layer, lambda layer: layer(inputs).square().mean(), 8, optimizer="soap").tensors()
    stored = current_tensors({"agent": {f"optimizer.{name}": tensor.numpy() for name, tensor in old.items()}}, {})
    momentum = (old["mean.weight"] @ old["basis.weight"].mT).transpose(0, 1).flatten(1)
    np.testing.assert_allclose(np.hstack(list(stored["optimizer.mean.weight"]))[:, :-1], momentum, atol=1e-6)
    assert stored["optimizer.square.weight"].sum() == pytest.approx(old["square.weight"].sum().item(), rel=1e-4)


@pytest.mark.parametrize("gradient", [0.0, torch.nan, torch.inf, 1e18])
def test_a_dead_or_diverged_layer_leaves_the_basis_whole(gradient):
    optimizer = descend(torch.nn.Linear(40, 2), lambda layer: layer.weight.sum() * gradient, 32, optimizer="soap")
    vectors = optimizer.tensors()["basis.weight"][0]
    torch.testing.assert_close(vectors @ vectors.T, torch.eye(40))


def test_training_goes_on_where_no_eigenvectors_are_found(monkeypatch):
    def failing(matrix):
        raise torch.linalg.LinAlgError("failed to converge")

    monkeypatch.setattr(torch.linalg, "eigh", failing)
    layer = torch.nn.Linear(3, 2)
    before = layer.weight.detach().clone()
    descend(layer, lambda layer: layer.weight.sum(), 20, optimizer="soap", lr=0.1)
    torch.testing.assert_close(layer.weight.detach(), before - 2, atol=1e-3, rtol=0)

import pytest
import torch

from dqn import soap
from dqn.config import OptimizerSettings
from dqn.optimizer import Optimizer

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
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(4 * 81, 2)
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
    mean, square = basis.gradient.clone(), torch.ones(1, 1, 3)
    basis.follow(soap.TURN_EVERY, mean, square)
    torch.testing.assert_close(basis.vectors[0, :, -1].abs(), direction[0])
    torch.testing.assert_close((mean @ basis.vectors.mT)[0], direction)
    torch.testing.assert_close(square, torch.ones(1, 1, 3))


@pytest.mark.parametrize("inputs", [1, 576, 1009, 6400])
def test_any_layer_falls_into_small_blocks(inputs):
    blocks, size, _ = soap.Eigenbasis(torch.zeros(2, inputs)).vectors.shape
    assert blocks * size == inputs and size <= soap.LARGEST_BLOCK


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

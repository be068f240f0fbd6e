"""A researcher's idea reaches the agent or is refused: losses with parameters, callbacks, sampling laws and bonuses."""

import contextlib
import copy

import numpy as np
import pytest
import torch
from pretend_cuda import Graph, pretend_cuda
from torch import nn
from toys import QUICK_ATARI, TINY, Counter, last, metrics, needs_cuda, same_weights

import qcade
from dqn.losses import td_loss

QUICK = TINY | {
    "num_envs": 2,
    "warmup_steps": 40,
    "update_every": 2,
    "log_every": 20,
    "eval_episodes": 0,
    "quiet": True,
}


@pytest.fixture
def train(tmp_path):
    def run(name="run", env="CartPole-v1", steps=120, **settings):
        return qcade.train(env, out=tmp_path / name, steps=steps, **QUICK | settings)

    return run


@pytest.fixture(params=["cpu", "pretend", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    with pretend_cuda() if request.param == "pretend" else contextlib.nullcontext():
        yield "cuda" if request.param == "cuda" else "cpu"


class PredictReward(nn.Module):
    def __init__(self):
        super().__init__()
        self.predictor = nn.LazyLinear(1)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, batch, online, target):
        assert isinstance(online, nn.Module) and isinstance(target, nn.Module)
        self.calls += 1
        td = td_loss(batch, online, target)
        error = (self.predictor(td.prediction.features)[:, 0] - 3).square()
        return td._replace(losses=td.losses + error, metrics={"error": error.mean()})


def test_a_loss_trains_its_own_parameters(train, device):
    loss = PredictReward()
    run = train(loss_fn=loss, lr=0.03, steps=200, device=device)
    errors = run.metrics["train/error"][1]
    assert errors[-1] < errors[0] / 10 and loss.calls == run.summary["updates"]


@pytest.mark.parametrize(("optimizer", "cut"), [("adam", 80), ("soap", 80), ("adam", 20)])
def test_a_loss_resumes_exactly_in_a_new_module(optimizer, cut, train):
    whole, resumed = PredictReward(), PredictReward()
    one = train("whole", loss_fn=whole, optimizer=optimizer)
    other = train("cut", loss_fn=PredictReward(), optimizer=optimizer, steps=cut)
    qcade.train(resume=other, loss_fn=resumed, steps=120, quiet=True)
    assert same_weights(one, other)
    torch.testing.assert_close(whole.state_dict(), resumed.state_dict(), rtol=0, atol=0)
    with pytest.raises(qcade.UserError, match="Pass a module like"):
        qcade.train(resume=other, loss_fn=lambda *arguments: td_loss(*arguments), steps=140, quiet=True)


class GrowsItsParts(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.later, self.average = nn.Linear(16, 4), None, None
        nn.init.ones_(self.first.weight), nn.init.zeros_(self.first.bias)
        self.register_buffer("history", torch.zeros(0))

    def forward(self, batch, online, target):
        if self.later is None:
            self.later, self.average = nn.Linear(4, 2), copy.deepcopy(online).requires_grad_(False)
        td = td_loss(batch, online, target)
        self.history = torch.cat([self.history, torch.rand(1)])
        error = self.later(self.first(td.prediction.features)) - self.average(batch.observations).q
        return td.losses + self.history.mean() * error.square().sum(1)


@pytest.mark.parametrize("cut", [20, 80])
def test_a_loss_resumes_in_the_warm_up_and_with_parts_that_it_makes_in_its_first_call(cut, train):
    whole, resumed = GrowsItsParts(), GrowsItsParts()
    one, other = train("whole", loss_fn=whole), train("cut", loss_fn=GrowsItsParts(), steps=cut)
    qcade.train(resume=other, loss_fn=resumed, steps=120, quiet=True)
    assert same_weights(one, other)
    torch.testing.assert_close(whole.state_dict(), resumed.state_dict(), rtol=0, atol=0)


def loss_with(extra):
    def loss_fn(batch, online, target):
        td = td_loss(batch, online, target)
        return td.losses + extra(td.prediction.features).square().sum(1)

    return loss_fn


@pytest.mark.parametrize("kind", ["layer", "new layer", "tensor"])
def test_parameters_that_nothing_trains_are_refused(kind, train):
    layer, tensor = nn.Linear(16, 1), torch.ones(16, requires_grad=True)
    extra = {"layer": layer, "new layer": lambda x: nn.Linear(16, 1)(x), "tensor": tensor.mul}[kind]
    with pytest.raises(qcade.UserError, match="nothing trains"):
        train(loss_fn=loss_with(extra))


def test_frozen_layers_and_inputs_with_gradients_are_no_mistake(train):
    frozen = nn.Linear(16, 1).requires_grad_(False)
    run = train(loss_fn=loss_with(lambda x: frozen(x * torch.ones(16, requires_grad=True))))
    assert run.summary["updates"] >= 40


def test_without_a_target_network_the_target_is_the_online_one_with_no_gradient(train):
    def loss_fn(batch, online, target):
        q, same = online(batch.observations).q, target(batch.observations).q
        assert torch.equal(q, same) and not same.requires_grad
        return td_loss(batch, online, target)

    def callback(event):
        for weight in event.agent.target_network.parameters():
            weight.data = weight.data / 2

    assert train(loss_fn=loss_fn, callback=callback, target_every=0, noisy=False).summary["updates"]


@pytest.mark.parametrize("algo", ["dqn", "policy-gradient"])
def test_a_callback_changes_the_network_and_the_optimiser_in_training(algo, device, tmp_path):
    def callback(event):
        if event.every(60) and not stopped:
            stopped.append(event.step)
            event.agent.optimizer.lr = 0
            event.agent.online_network.head.hidden.bias.data = torch.full_like(bias(event), 0.25)
            event.agent.online_network.torso.register_forward_hook(lambda *_: passes.append(Graph.replays))

    def bias(event):
        return event.agent.online_network.head.hidden.bias

    stopped, passes = [], []
    settings = QUICK | {"average_steps": 0}
    if algo != "dqn":
        settings = {"num_envs": 2, "rollout_steps": 8, "epochs": 1, "log_every": 20, "eval_episodes": 0, "quiet": True}
    run = qcade.train(
        "CartPole-v1", algo=algo, callback=callback, steps=100, out=tmp_path, **settings | {"device": device}
    )
    assert len(passes) > 10 and len(set(passes)) == 1  # the hook fires, as no graph is replayed any more
    with pytest.raises(qcade.UserError, match="callback= again"):
        qcade.train(resume=run, steps=140, quiet=True)
    qcade.train(resume=run, steps=140, quiet=True, callback=lambda event: None)
    assert (last(run).policy["hidden.bias"] == 0.25).all() and metrics(run)[-1]["train/learning_rate"] == 0


def test_a_reset_clears_the_moments_of_the_given_part_or_of_all(train):
    def callback(event):
        if event.every(100):
            optimizer = event.agent.optimizer
            for module in (event.agent.online_network.head, None):
                optimizer.reset(module)
                kept.append({name for name, t in optimizer.tensors().items() if t.any() and "basis" not in name})

    kept = []
    train(callback=callback, optimizer="soap")
    assert kept[0] and all(".torso." in name for name in kept[0]) and not kept[1]


def test_fresh_layers_are_drawn_as_the_first_ones_were(tmp_path):
    def callback(event):
        network = event.agent.online_network
        before = {name: weight.detach().clone() for name, weight in network.named_parameters()}
        for weight in network.parameters():
            weight.data.fill_(7)
        for layer in network.modules():
            if hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
        ratios.extend(
            float(w.detach().norm() / before[name].norm())
            for name, w in network.named_parameters()
            if before[name].any()
        )

    ratios = []
    qcade.train(
        "Pong", callback=callback, noisy=True, steps=10, eval_episodes=0, out=tmp_path, quiet=True, **QUICK_ATARI
    )
    assert len(ratios) > 15 and ratios == pytest.approx([1] * len(ratios), abs=0.4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda event: event.policy.network.head.hidden.bias.data.zero_(), "only a copy"),
        (lambda event: setattr(event.agent.online_network.head, "hidden", nn.Linear(16, 32)), "replaced head.hidden"),
        (lambda event: event.agent.target_network.torso.append(nn.Tanh()), "added, removed or replaced torso"),
        (lambda event: event.agent.online_network.double(), "dtype"),
        (lambda event: setattr(event.agent, "optimizer", None), r"optimizer.reset\(\)"),
        (lambda event: event.agent.optimizer.reset(event.agent.target_network), "no parameter of that module"),
        (lambda event: event.every(5), "log_every=5"),
    ],
)
def test_a_change_that_cannot_take_effect_is_an_error(change, message, train):
    with pytest.raises(qcade.UserError, match=message):
        train(callback=change)


def test_a_table_has_no_agent(tmp_path):
    with pytest.raises(qcade.UserError, match='algo="dqn"'):
        qcade.train("FrozenLake-v1", steps=100, callback=lambda event: event.agent, out=tmp_path, quiet=True)


def test_a_sampling_law_chooses_the_batch_also_after_the_ring_wraps(train, device):
    def newest_and_oldest(replay, batch_size):
        assert replay.ages[-1] == 0 and (replay.rewards == 1).all() and (replay.priorities == 1).all()
        sizes.append(len(replay))
        return torch.tensor([len(replay) - 1, 0]), torch.tensor([0.5, 2])

    def loss_fn(batch, online, target):
        spans.append(int(batch.observations[0] - batch.observations[1]) + 1)
        assert batch.weights.tolist() == [0.5, 2]
        return td_loss(batch, online, target)

    sizes, spans = [], []
    settings = {"num_envs": 1, "replay_size": 50, "batch_size": 2, "max_episode_steps": 999, "device": device}
    train(env=Counter, sample_fn=newest_and_oldest, loss_fn=loss_fn, **settings)
    assert spans == sizes and sizes[0] < sizes[-1] == 50


def test_a_bonus_raises_q_by_its_discounted_sum_and_leaves_scores_alone(train, device):
    """Q = (1 + 2) / (1 − ½)."""

    def bonus_fn(observations, actions, next_observations):
        return torch.full_like(actions, 2)

    settings = {"gamma": 0.5, "lr": 0.01, "target_every": 8, "average_steps": 0, "max_episode_steps": 5, "n_step": 1}
    run = train(env=lambda: Counter(blind=True), bonus_fn=bonus_fn, steps=400, device=device, **settings)
    assert qcade.load(run, "last").q_values([0]) == pytest.approx([6, 6], abs=0.2)
    assert run.summary["training_score"] == 5


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, observations, actions, next_observations):
        assert torch.equal(next_observations, observations + 1)  # so no step that only resets
        self.seen += len(actions)
        return self.seen.rsqrt().expand(len(actions))


def test_a_bonus_sees_each_transition_once_and_resumes_with_its_buffers(train):
    whole, resumed, settings = Counts(), Counts(), {"env": Counter, "max_episode_steps": 5}
    one, other = train("whole", bonus_fn=whole, **settings), train("cut", bonus_fn=Counts(), steps=80, **settings)
    qcade.train(Counter, resume=other, bonus_fn=resumed, steps=120, quiet=True)
    assert whole.seen == resumed.seen == one.summary["steps"] and same_weights(one, other)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample_fn": lambda replay, size: torch.full((size,), len(replay))}, "whole numbers from 0"),
        ({"sample_fn": lambda replay, size: np.zeros(size, int)}, "not ndarray"),
        ({"bonus_fn": lambda observations, actions, _: actions / 0}, "NaN or infinity"),
        ({"bonus_fn": lambda observations, *_: observations}, "one number for each sample"),
        ({"bonus_fn": nn.Linear(4, 1)}, "never be trained"),
        ({"bonus_fn": lambda seen, *_, layer=nn.Linear(4, 1): layer(seen)[:, 0]}, "bonus_fn uses parameters"),  # noqa: B008
        ({"loss_fn": PredictReward}, r"loss_fn=PredictReward\(\)"),
        ({"loss_fn": lambda batch, *_: batch.rewards}, "no trainable weight"),
        ({"sample_fn": lambda *_: None, "prioritized": True, "priority_beta": 1}, "no effect on your own sample_fn"),
    ],
)
def test_a_mistake_is_named(settings, message, train):
    with pytest.raises(qcade.UserError, match=message):
        train(**settings)

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Counter, trained

from dqn.config import ReplaySettings
from dqn.replay import buffer
from dqn.replay.buffer import Replay, Sampling, replay_bytes
from dqn.replay.priorities import UNIT, Priorities
from qcade_core.action_space import ActionSpace
from qcade_core.observation_space import ObservationSpace
from qcade_core.spaces import Spaces
from qcade_core.task import Task

CPU = torch.device("cpu")


def task_of(spaces, stack=1, **more):
    return Task("test", "", spaces.with_observation(frames=stack), None, **more)


def ring(stack=1, **settings):
    settings = ReplaySettings.from_dict({"batch_size": 256, "replay_size": 8} | settings)
    return Replay(
        settings, task_of(Spaces(ObservationSpace("vector", (stack,), "float32"), ActionSpace(2)), stack), 1, CPU
    )


def three_step_batch(replay, gamma):
    return replay.sample(Sampling.final(ReplaySettings(n_step=3), gamma, CPU))[1]


def add(replay, frame, reward=0, ended=False, acted=True):
    replay.add(np.array([0]), np.array([reward]), np.array([ended]), np.array([acted]), np.array([[frame]], np.float32))


@pytest.mark.parametrize(("ending", "expected"), [(None, 5), ("terminated", 2), ("truncated", 6)])
def test_n_step_return(ending, expected):
    replay = ring(n_step=3)
    add(replay, 0, acted=False)
    add(replay, 1, reward=1)
    add(replay, 2, reward=2, ended=ending == "terminated")
    add(replay, 3, reward=4, acted=ending is None)
    add(replay, 4, reward=1000)
    batch = three_step_batch(replay, gamma=0.5)
    first = batch.observations[:, 0] == 0
    assert set((batch.rewards + batch.discounts * 16)[first].tolist()) == {expected}


@pytest.mark.parametrize(
    ("explored", "passes", "reward", "discount"),
    [
        ("000", "000", 1 + 2 / 2 + 8 / 4, 1 / 8),
        ("101", "000", 1 + 2 / 2, 1 / 4),  # the first action is the one being valued, so it may explore
        ("010", "000", 1, 1 / 2),
        ("000", "111", 1 - 2 / 2 + 8 / 4, -1 / 8),
        ("000", "101", 1 - 2 / 2 - 8 / 4, 1 / 8),  # the other player moves twice
    ],
)
def test_a_return_stops_before_exploring_and_changes_sign_with_the_turn(explored, passes, reward, discount):
    task = task_of(Spaces(ObservationSpace("vector", (1,), "float32"), ActionSpace(2)), against=print)
    replay = Replay(ReplaySettings(batch_size=256, replay_size=8, n_step=3, cut_returns=True), task, 1, CPU)
    add(replay, 0, acted=False)
    for frame, paid, *flags in zip((1, 2, 3), (1, 2, 8), map(int, explored), map(int, passes), strict=True):
        step = np.array([0]), np.array([paid]), np.array([False]), np.array([True]), np.float32([[frame]])
        replay.add(*step, None, *np.array(flags)[:, None])
    batch = three_step_batch(replay, gamma=0.5)
    first = batch.observations[:, 0] == 0
    assert (set(batch.rewards[first].tolist()), set(batch.discounts[first].tolist())) == ({reward}, {discount})


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["on", "on", "on", "life", "ended", "cut"]), min_size=19, max_size=19))
def test_samples_are_what_was_acted_on(events):
    """Frames 1 to 20 pass through a ring of 8, whatever episodes they fall into."""
    replay, stacks, fates = ring(stack=4, n_step=3), {}, {}
    add(replay, 1, acted=False)
    expected, over = [1] * 4, False
    for frame, event in enumerate(events, 2):
        stacks[frame - 1] = expected
        assert replay.newest_observations()[0].tolist() == expected
        add(replay, frame, reward=1, ended=event in ("life", "ended"), acted=not over)
        if not over:
            fates[frame - 1] = event
        expected = [frame] * 4 if over else [*expected[1:], frame]
        over = not over and event in ("ended", "cut")
    stacks[20] = expected
    batch = three_step_batch(replay, gamma=1)
    for stack, following, reward, discount in zip(
        batch.observations.tolist(),
        batch.next_observations.tolist(),
        batch.rewards,
        batch.discounts,
        strict=True,
    ):
        first = stop = int(stack[-1])
        while stop in fates and stop - first < 3 and (stop == first or fates[stop - 1] == "on"):
            stop += 1
        assert (stack, following, reward) == (stacks[first], stacks[stop], stop - first)
        assert stop > first and discount == (fates[stop - 1] in ("on", "cut"))
    assert set(batch.observations[:, -1].tolist()) == {frame for frame in fates if frame >= 12}


def test_an_early_n_falls_to_the_final_one():
    settings = {"gamma": 1, "n_step": 2, "early_n_step": 6, "early_n_steps": 100, "warmup_steps": 10, "batch_size": 64}
    for steps, n in ((50, 4), (120, 2)):
        with trained(Counter, steps, update_every=1, **settings) as learner:
            _, batch = learner.update.sample()
        assert batch.rewards.max() == n
        assert torch.equal(batch.next_observations[:, 0], batch.observations[:, 0] + batch.rewards)


@pytest.mark.parametrize(("steps", "beta"), [(30, 0.4), (70, 0.7), (120, 1)])
def test_beta_waits_and_then_rises_to_one(steps, beta):
    rise = {"prioritized": True, "priority_beta": 0.4, "priority_beta_from": 40, "priority_beta_steps": 60}
    with trained(Counter, steps, update_every=1, warmup_steps=10, **rise) as learner:
        assert learner.update.sampling.beta.item() == pytest.approx(beta)


def test_time_limit_bootstraps_from_its_own_episode():
    with trained(Counter, 60, limit=3, batch_size=256) as learner:
        _, batch = learner.update.sample()
    pairs = set(zip(batch.observations[:, 0].tolist(), batch.next_observations[:, 0].tolist(), strict=True))
    assert pairs == {(0, 1), (1, 2), (2, 3)}
    assert (batch.discounts > 0).all()


def test_autoreset_steps_are_neither_stored_nor_counted():
    lengths = itertools.cycle([2, 3])
    made = []
    with trained(lambda: made.append(Counter(next(lengths))) or made[-1], 100, num_envs=2, batch_size=256) as learner:
        _, batch = learner.update.sample()
    assert torch.equal(batch.next_observations, batch.observations + 1)
    assert learner.steps == made[-2].total + made[-1].total  # the others only tried it out


def test_a_million_atari_steps_take_7_gb():
    task = task_of(Spaces(ObservationSpace("image", (4, 84, 84), "uint8"), ActionSpace(6)), 4)
    assert replay_bytes(10**6, task, 1) == pytest.approx(7.06e9, rel=0.002)


@pytest.mark.parametrize(
    "task",
    [
        task_of(Spaces(ObservationSpace("image", (4, 84, 84), "uint8"), ActionSpace(6)), 4),
        task_of(Spaces(ObservationSpace("vector", (4,), "float32"), ActionSpace(20_000)), has_action_masks=True),
    ],
)
def test_the_memory_counted_is_the_memory_taken(task):
    replay = Replay(ReplaySettings(replay_size=1000), task, 1, CPU)
    held = sum(tensor.nbytes for tensor in vars(replay).values() if isinstance(tensor, torch.Tensor))
    assert held == pytest.approx(replay_bytes(1000, task, 1), rel=0.002)


class KeptPiece:
    def __init__(self, fetch):
        self.content = fetch().copy()

    def read_into(self, array):
        array[...] = self.content


@pytest.mark.parametrize("lost", [[0], [2], [1, 2], [4], [0, 3]])
def test_a_lost_piece_costs_only_the_transitions_that_touch_it(lost, monkeypatch):
    """Frames count from 1, and a lost one would read as 0."""
    monkeypatch.setattr(buffer, "PIECE_BYTES", 40)  # 10 rows
    whole, damaged = (ring(stack=3, n_step=3, replay_size=47, batch_size=2000) for _ in range(2))
    for frame in range(1, 76):
        add(whole, frame, reward=1, acted=frame > 1)
    state = whole.state()
    parts = state["frames"].parts.items()
    state["frames"] = {key: None if i in lost else KeptPiece(fetch) for i, (key, fetch) in enumerate(parts)}
    assert not damaged.restore(state)
    assert len(whole) - 13 * len(lost) <= len(damaged) < len(whole)
    batch = three_step_batch(damaged, gamma=1)
    assert (batch.observations.diff() == 1).all()
    assert torch.equal(batch.next_observations, batch.observations + batch.rewards[:, None])


def sampler_of(priorities, slots=None, alpha=1.0, batch_size=4000):
    torch.manual_seed(0)
    sampler = Priorities(slots or len(priorities), batch_size, alpha, CPU)
    sampler.update(torch.arange(len(priorities)), torch.tensor(priorities, dtype=torch.float32))
    return sampler


def test_priorities_set_frequencies_and_weights():
    slots, weights = sampler_of([1, 2, 3, 4]).sample(beta=1)
    assert (slots.bincount() / 4000).tolist() == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.025)
    assert weights.tolist() == pytest.approx((1 / (slots + 1)).tolist())


def test_alpha_is_applied_once():
    sampler = sampler_of([16], slots=2, alpha=0.5)
    sampler.add(torch.tensor([1]), torch.tensor([True]))
    assert (sampler.priorities / UNIT).tolist() == [4, 4]


def test_priority_sums_do_not_drift():
    sampler = sampler_of([1, 1, 2], slots=5, batch_size=1)
    for _ in range(1000):  # 100,000 rewrites
        sampler.update(torch.randint(3, (100,)), torch.rand(100) * 1000)
    sampler.update(torch.arange(3), torch.tensor([1.0, 1, 2]))
    total = sampler.tensors()["sums"].sum()
    assert (sampler.priorities[:5] / total).tolist() == [0.25, 0.25, 0.5, 0, 0]
    assert {int(sampler.sample(beta=1)[0]) for _ in range(200)} == {0, 1, 2}


def test_a_million_small_priorities_get_their_share():
    slots, _ = sampler_of([16_000.0] * 10 + [0.002] * 10**6, batch_size=40_000).sample(beta=1)
    assert (slots >= 10).float().mean() == pytest.approx(2_000 / 162_000, rel=0.15)

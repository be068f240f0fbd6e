"""Logs that are arrays or recordings, and logs beside an environment."""

import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from qcade.runs.configuration import plan_run
from qcade_core.data.writer import DatasetWriter
from qcade_core.errors import UserError


def read(path, env=None, **settings):
    return plan_run(env, {"data": str(path), "algo": "cloning", **settings}).task.dataset


def read_text(tmp_path, text, env=None):
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    return read(tmp_path / "log.csv", env)


def transitions(data):
    rows = np.flatnonzero(data.is_transition)
    after = [None if data.terminated[row] else data.frames[row + 1].tolist() for row in rows]
    return list(zip(data.frames[rows].tolist(), data.actions[rows], data.rewards[rows], after, strict=True))


class Shop(gym.Env):
    observation_space = spaces.Dict([("stock", spaces.Box(0, 9, (2,))), ("day", spaces.Discrete(3))])
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return {"stock": np.float32([5, 6]), "day": 0}, {}

    def step(self, action):
        self.day += 1
        return {"stock": np.float32([7, 8]), "day": self.day}, 1.0, False, self.day == 2, {}

    def action_masks(self):
        return np.arange(6) >= self.day


@pytest.mark.parametrize(
    ("change", "env", "message"),
    [
        ({"rewards": [0, 0, np.nan]}, None, "row 2: the reward is nan"),
        ({"observations": [[0.0] * 4, [0] * 4, [0, np.inf, 0, 0]]}, None, "row 2: The observation holds NaN"),
        ({"actions": [0, 0.5, 1]}, None, "row 1: the action is 0.5"),
        ({"actions": [0, 1, 2]}, "CartPole-v1", "row 2: The action"),
        ({"terminals": [0, 2, 0]}, None, "row 1: terminals is 2"),
        ({"rewards": [0, 0]}, None, "there are 3 actions"),
        ({"action_masks": [[1, 0], [1, 0], [1, 1]]}, None, "row 1: the mask forbids"),
        ({"actions": np.array([0, 1, None])}, None, "Save arrays of numbers"),
        ({}, "Acrobot-v1", "have shape (6,)"),
    ],
)
def test_malformed_arrays_are_refused_with_their_row(change, env, message, tmp_path):
    arrays = {"observations": np.zeros((3, 4)), "actions": [0, 1, 0], "rewards": [0, 0, 0], "terminals": [1, 0, 0]}
    np.savez(tmp_path / "log.npz", **arrays | change)
    with pytest.raises(UserError, match=re.escape(message)):
        read(tmp_path / "log.npz", env)


def test_flat_rows_are_matched_to_the_parts_of_a_dict(tmp_path):
    by_heading = read_text(tmp_path, "Day,Stock A,Stock B,action,reward,done\n2,5,6,4,1,1\n", Shop)
    np.savez(tmp_path / "log.npz", observations=[[5, 6, 0, 0, 1]], actions=[[1, 1]], rewards=[1], terminals=[1])
    assert transitions(by_heading) == transitions(read(tmp_path / "log.npz", Shop)) == [([5, 6, 2], 4, 1, None)]
    with pytest.raises(UserError, match=re.escape("stock (2), day (1)")):
        read_text(tmp_path, "a,b,c,action,reward,done\n2,5,6,4,1,1\n", Shop)


def test_names_are_matched_to_a_models_own(tmp_path):
    (model := tmp_path / "model.csv").write_text(
        "state,action,next_state,probability,reward\n9,go,2,1,0\n2,Bide,9,1,0\n"
    )
    data = read_text(tmp_path, "state,action,reward,next_state,done\n2,bide,0,9,0\n", str(model))
    assert transitions(data) == [(1, 1, 0, 0)]


@pytest.mark.parametrize("stack", [1, 2])
def test_a_recording_gives_back_what_a_learner_would_have_seen(stack, tmp_path):
    task = plan_run(Shop, {"frame_stack": stack}).task
    with DatasetWriter(tmp_path / "log", frame_stack=stack) as writer:
        env = writer.record(task.make())
        seen = [env.reset()[0], env.step(5)[0], env.step(3)[0]]
    for data in read(tmp_path / "log"), read(tmp_path / "log", Shop):
        assert np.array_equal(data.observations(np.arange(3)), seen) and data.frames.shape == (3, 3)
        assert data.actions[:2].tolist() == [5, 3] and data.action_masks.sum(1).tolist() == [6, 5, 4]
        assert not data.terminated.any()


@pytest.mark.parametrize("jpeg", [False, True])
def test_what_minari_wrote_is_read(jpeg, tmp_path):
    frames = np.uint8([[[shade] * 32] * 32 for shade in (0, 100, 200)])
    seen = spaces.Box(0, 255, (32, 32), np.uint8)
    storage = MinariStorage.new(tmp_path / "data", seen, spaces.Discrete(2, start=3), jpeg_encoding=jpeg)
    steps = {"observations": frames, "actions": [4, 3], "rewards": [0.5, 2], "infos": {}}
    ends = [False, True], [False, False]
    storage.update_episodes([EpisodeBuffer(**steps, terminations=a, truncations=b) for a, b in (ends, ends[::-1])])
    data = read(tmp_path)
    assert data.frames[3:, 9, 9].tolist() == [0, 100, 200] and data.terminated.tolist() == [0, 1, 0, 0, 0, 0]
    assert data.actions[data.has_action].tolist() == [1, 0, 1, 0] and data.scores().tolist() == [2.5, 2.5]


def minari_log(folder, seen, observations, infos=None):
    """One episode of two steps."""
    storage = MinariStorage.new(folder / "data", seen, spaces.Discrete(2), jpeg_encoding=False)
    ends = {"terminations": [False, True], "truncations": [False, False]}
    episode = EpisodeBuffer(observations=observations, actions=[0, 1], rewards=[1, 2], infos=infos or {}, **ends)
    storage.update_episodes([episode])
    return folder


def test_a_mission_in_words_is_left_out(tmp_path):
    seen = spaces.Dict({"place": spaces.Box(0, 9, (2,)), "mission": spaces.Text(9)})
    observations = {"place": np.float32([[1, 2], [3, 4], [5, 6]]), "mission": ["go", "go", "go"]}
    assert transitions(read(minari_log(tmp_path, seen, observations))) == [([1, 2], 0, 1, [3, 4]), ([3, 4], 1, 2, None)]


def test_raw_atari_screens_become_stacks_of_grey_frames(tmp_path):
    screens = np.uint8([np.full((210, 160, 3), shade) for shade in (0, 100, 200)])
    data = read(minari_log(tmp_path, spaces.Box(0, 255, (210, 160, 3), np.uint8), screens))
    assert data.spaces.observation.shape == (4, 84, 84)
    assert data.observations(np.array([1]))[0, :, 9, 9].tolist() == [0, 0, 0, 100]


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize("name", ["action_mask", "action_masks"])
def test_masks_among_minaris_infos_are_kept(name, rows, tmp_path):
    masks = np.int8([[1, 0], [0, 1], [1, 1]])
    data = read(minari_log(tmp_path, spaces.Discrete(3), np.arange(3), {name: masks[:rows]}))
    assert data.action_masks.tolist() == masks.tolist()


def test_masks_within_an_observation_are_kept(tmp_path):
    masks = np.int8([[1, 0], [0, 1], [1, 1]])
    seen = spaces.Dict({"place": spaces.Box(0, 9, (1,)), "action_mask": spaces.MultiBinary(2)})
    data = read(minari_log(tmp_path, seen, {"place": np.float32([[1], [2], [3]]), "action_mask": masks}))
    assert data.action_masks[:2].tolist() == masks[:2].tolist()


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (Shop.action_space, np.array([1, 2])),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), (1, 2)),
        (spaces.Box(np.array([0, 0]), np.array([1, 2]), dtype=np.int64), np.array([1, 2])),
    ],
)
def test_a_recording_of_several_choices_is_read_with_its_masks(space, action, tmp_path):
    shop = Shop()
    shop.action_space = space
    with DatasetWriter(tmp_path / "log") as writer:
        env = writer.record(shop)
        env.reset(), env.step(action), env.step(action)
    data = read(tmp_path / "log")
    assert data.actions[:2].tolist() == [5, 5] and data.action_masks.sum(1).tolist() == [6, 5, 4]


def test_cloning_takes_arrays_without_rewards(tmp_path):
    np.savez(tmp_path / "log.npz", observations=[[0.5], [1.5]], actions=[0, 1], terminals=[0, 1])
    assert transitions(read(tmp_path / "log.npz")) == [([0.5], 0, 0, [1.5]), ([1.5], 1, 0, None)]
    with pytest.raises(UserError, match="no array rewards"):
        read(tmp_path / "log.npz", algo="offline-q")

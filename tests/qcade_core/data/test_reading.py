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

CLEAN = "x,y,action,reward,done\n1.5,10,a,1250.5,0\n2.5,20,b,2,1\n3.5,30,a,3,0\n4.5,40,a,4,0\n"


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
    "text",
    [
        CLEAN,
        '\ufeffMy log\r\n\r\nX;Y;Action;Reward;Done\r\n1,5;10;a;1.250,5;FALSE\r\n2,5;20;b;2;TRUE\r\n'
        ';;;;\r\n3,5;30;A;3;no\r\n4,5;40;a;4;\r\n',
        ",x,y,action,reward,done,note\n0,1.5,10,a,1250.5,0,hm\n1,2.5,20,b,2,1,\n2,3.5,30,a,3,0,\n3,4.5,40,a,4,0,\n",
        "episode,x,y,action,reward,done\nA,1.5,10,a,1250.5,0\nB,3.5,30,a,3,0\nA,2.5,20,b,2,1\nB,4.5,40,a,4,0\n",
    ],
)  # fmt: skip
def test_a_log_reads_the_same_however_it_was_saved(text, tmp_path):
    data = read_text(tmp_path, text)
    assert transitions(data) == [
        ([1.5, 10], 0, 1250.5, [2.5, 20]),
        ([2.5, 20], 1, 2, None),
        ([3.5, 30], 0, 3, [4.5, 40]),
    ]
    assert (data.steps, data.scores().tolist(), data.spaces.action(1)) == (4, [1252.5, 7], "b")


@pytest.mark.parametrize(
    ("text", "endings"),
    [
        ("episode,state,action,reward\n1,0,0,1\n1,1,0,1\n2,0,0,1\n2,1,0,1\n3,0,0,1\n", 1),
        ("episode,state,action,reward\n1,0,0,0\n1,1,0,1\n2,0,0,0\n2,1,0,-1\n", 2),
        ("state,action,reward,done,truncated\n0,0,1,0,0\n1,0,1,1,1\n0,0,1,1,0\n", 1),
    ],
)
def test_a_time_limit_is_not_an_ending(text, endings, tmp_path):
    assert read_text(tmp_path, text).terminated.sum() == endings


def test_next_columns_are_the_next_observation_and_nothing_bootstraps_across_a_jump(tmp_path):
    data = read_text(tmp_path, "x,target,action,reward,next_x,next_target,done\n1,5,0,1,2,5,0\n7,5,1,1,8,5,0\n")
    assert transitions(data) == [([1, 5], 0, 1, [2, 5]), ([7, 5], 1, 1, [8, 5])]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5,20", "2.5,", "line 3, action 'b': the y '' is not a number"),
        ("3.5,30", "nan,30", "line 4, action 'a': the x 'nan' is not a number"),
        ("0,", "0 kg,", "line 2, action 'a': the y '10 kg' is not a number"),
        (",b,", ",,", "line 3: the action is empty"),
        ("2,1\n", "2,maybe\n", "line 3, action 'b': done is 'maybe'"),
        (",done", ",over", "Add a column called done"),
    ],
)
def test_a_malformed_log_is_refused_with_its_row(old, new, message, tmp_path):
    with pytest.raises(UserError, match=re.escape(message)):
        read_text(tmp_path, CLEAN.replace(old, new))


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

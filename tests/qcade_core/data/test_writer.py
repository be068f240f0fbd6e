import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces

from qcade_core.data.writer import DatasetWriter
from qcade_core.errors import UserError


class Camera(gym.Env):
    """Noise, which JPEG would spoil, written into one buffer."""

    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (64, 64, 3), np.uint8),
        rest=spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 1, (2,), np.float64)]),
    )
    action_space = spaces.MultiDiscrete([2, 3])

    def __init__(self):
        self.picture, self.shown = np.zeros((64, 64, 3), np.uint8), []

    def observe(self):
        self.picture[...] = self.np_random.integers(256, size=self.picture.shape)
        self.shown.append(self.picture.copy())
        return {"picture": self.picture, "rest": (self.time, np.full(2, 0.1))}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {"action_mask": np.eye(2, 3)}

    def step(self, action):
        self.time += 1
        return self.observe(), 0.1 * self.time, self.time == 2, False, {}


def test_minari_reads_exactly_what_was_played(tmp_path, monkeypatch):
    camera = Camera()
    with DatasetWriter(tmp_path / "my games") as writer:
        env = writer.record(camera)
        for seed, steps in (5, 2), (6, 1), (7, 0):
            env.reset(seed=seed)
            for _ in range(steps):
                env.step(np.array([1, 2]))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = minari.load_dataset("my games")
    whole, broken_off = dataset
    assert (dataset.spec.total_steps, dataset.observation_space) == (3, Camera.observation_space)
    assert np.array_equal(whole.observations["picture"], camera.shown[:3])
    assert whole.observations["rest"][0].tolist() == [0, 1, 2] and whole.observations["rest"][1][0, 0] == 0.1
    assert whole.actions.tolist() == [[1, 2], [1, 2]] and whole.rewards.tolist() == [0.1, 0.2]
    assert (whole.terminations.tolist(), whole.truncations.tolist()) == ([False, True], [False, False])
    assert (broken_off.terminations.tolist(), broken_off.truncations.tolist()) == ([False], [True])
    assert whole.infos["action_mask"].sum((1, 2)).tolist() == [2, 6, 6]
    assert [episode["seed"] for episode in dataset.storage.get_episode_metadata([0, 1])] == [5, 6]


def test_a_folder_that_holds_anything_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for taken in tmp_path, tmp_path / "notes.txt":
        with pytest.raises(UserError, match="Name a new folder"):
            DatasetWriter(taken)


def test_every_episode_has_masks_once_any_has(tmp_path):
    class Sometimes(Camera):
        def reset(self, *, seed=None, options=None):
            observation, info = super().reset(seed=seed)
            return observation, info if seed == 1 else {}

    with DatasetWriter(tmp_path / "games") as writer:
        env = writer.record(Sometimes())
        for seed in range(3):
            env.reset(seed=seed)
            env.step(np.array([0, 0]))
    episodes = minari.MinariDataset(tmp_path / "games" / "data")
    assert [episode.infos["action_mask"].sum((1, 2)).tolist() for episode in episodes] == [[6, 6], [2, 6], [6, 6]]

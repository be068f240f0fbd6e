"""ONNX Runtime gives the Q-values that `policy.q_values` does."""

import importlib.util
import json
import os
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import qcade
from qcade.onnx.exporting import export

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

PARTS = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Discrete(4, start=10)])
VECTOR = spaces.Box(-3, 9, (2, 3))
TINY = {"algo": "dqn", "hidden": 8, "warmup_steps": 20, "batch_size": 4, "replay_size": 200, "device": "cpu"}


class Noise(gym.Env):
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, observation_space):
        self.observation_space = observation_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        observation, info = self.observe()
        return observation, self.np_random.random(), self.np_random.random() < 0.1, False, info

    def observe(self):
        seen = self.observation_space.sample()
        masked = self.observation_space is PARTS
        return seen, {"action_mask": np.array([1, seen[0] != 0, 1], np.int8)} if masked else {}


def exported(folder, space, steps=60, **settings):
    run = qcade.train(lambda: Noise(space), steps=steps, eval_episodes=0, out=folder / "run", quiet=True, **settings)
    torso = settings.get("torso")
    policy = qcade.load(run, torso=torso if callable(torso) else None)
    export(policy, folder / "policy.onnx")
    return policy, onnxruntime.InferenceSession(folder / "policy.onnx")


def assert_matches(policy, session, space):
    for batch in (1, 2, 23):
        observations = [space.sample() for _ in range(batch)]
        (q,) = session.run(["q_values"], {"observations": np.array(observations)})
        np.testing.assert_allclose(q, [policy.q_values(seen) for seen in observations], rtol=1e-4, atol=1e-5)
    return q


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (pixels(36, 36, 3), {"torso": "nature", "returns": "c51", "dueling": True, "noisy": True}),
        (pixels(4, 24, 24), {"torso": "dqn2013", "returns": "qr", "layer_norm": True}),
        (pixels(20, 28), {"torso": "small", "returns": "scalar", "dueling": True}),
        (spaces.Box(0, 1, (7, 6, 2)), {"torso": "fine", "returns": "iqn", "dueling": False}),
        (
            pixels(2, 84, 52),  # pools 11×7 to 6×6
            {
                "torso": "impala",
                "spectral_norm": True,
                "pool": 6,
                "returns": "iqn",
                "dueling": True,
                "noisy": True,
            },
        ),
        (VECTOR, {"returns": "scalar", "dueling": False, "layer_norm": True}),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_every_head_and_torso(tmp_path, space, settings):
    policy, session = exported(tmp_path, space, steps=28, centre_inputs=True, **TINY, **settings)
    assert np.ptp(assert_matches(policy, session, space), axis=0).max() > 1e-4
    assert sorted(file.name for file in tmp_path.iterdir()) == ["policy.onnx", "run"]
    assert str(Path(qcade.__file__).parents[1]).encode() not in (tmp_path / "policy.onnx").read_bytes()


@pytest.mark.parametrize("settings", [TINY, {"algo": "q-learning"}], ids=["network", "table"])
def test_tuples_offsets_and_masks(tmp_path, settings):
    policy, session = exported(tmp_path, PARTS, steps=200, **settings)
    assert np.isneginf(assert_matches(policy, session, PARTS)).any()
    assert session.get_modelmeta().custom_metadata_map["first_action"] == "1"
    for outside in ([-2, 10], [0, 14], [0, 9]):
        with pytest.raises(Exception, match="out of data bounds"):
            session.run(None, {"observations": np.array([outside])})


@pytest.mark.parametrize(("space", "settings"), [(VECTOR, TINY), (PARTS, TINY), (PARTS, {"algo": "q-learning"})])
def test_given_a_mask_the_argmax_is_the_policys_legal_action(tmp_path, space, settings):
    policy, session = exported(tmp_path, space, steps=200, **settings)
    onnx.checker.check_model(tmp_path / "policy.onnx", full_check=True)
    masks = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]] * 5, bool)
    observations = [space.sample() for _ in masks]
    (q,) = session.run(None, {"observations": np.array(observations), "action_mask": masks})
    assert np.array_equal(np.isfinite(q), masks)
    assert (q.argmax(1) + 1).tolist() == list(map(policy.act, observations, masks))


def test_the_mask_is_an_input_where_the_environment_may_have_one(cli):
    for env, flags, count in (("FrozenLake-v1", [], 1), ("Taxi-v4", [], 2), ("Taxi-v4", ["--no-action-mask"], 1)):
        run = qcade.train(env, steps=10, eval_episodes=0, compiled=False, quiet=True)
        assert ("action_mask" in cli("export", run.path, "a.onnx", *flags)[1]) == (count == 2)
        assert len(onnxruntime.InferenceSession("a.onnx").get_inputs()) == count


def test_no_secret_reaches_the_file(tmp_path):
    def make(**arguments):
        return Noise(PARTS)

    arguments = {"size": 5, "token": "abc123", "db": {"at": "postgres://ann:swordfish@db"}, "file": "/home/annabel/a"}
    run = qcade.train(make, env_kwargs=arguments, steps=20, eval_episodes=0, out=tmp_path / "run", quiet=True)
    for env in (None, make):
        export(qcade.load(run, env=env), tmp_path / "a.onnx")
        content = (tmp_path / "a.onnx").read_bytes()
        assert b'"size": 5' in content and not re.search(b"abc123|swordfish|annabel", content)


def test_the_docs_samples_run_with_telemetry_off(cli, monkeypatch):
    for env, name in (("FrozenLake-v1", "Pong"), ("Taxi-v4", "Taxi-v4")):
        qcade.train(env, steps=10, eval_episodes=0, compiled=False, out=f"runs/{name}-1", quiet=True)
    cli("export", "runs/Pong-1", "pong.onnx"), cli("export", "runs/Taxi-v4-1", "taxi.onnx")
    docs = (Path(__file__).parents[3] / "docs/export.md").read_text(encoding="utf-8")
    plain, _, masked, _ = re.findall(r"```python\n(.*?)```", docs, re.DOTALL)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    exec(plain + masked, scope := {})
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and plain.index("TELEMETRY") < plain.index("onnxruntime")
    assert scope["info"]["action_mask"][scope["action"]]


def test_the_users_own_torso(tmp_path):
    def torso(shape):
        return torch.nn.Sequential(torch.nn.Linear(shape[0], 5), torch.nn.Dropout(), torch.nn.Tanh())

    assert_matches(*exported(tmp_path, VECTOR, torso=torso, **TINY), VECTOR)


@pytest.mark.parametrize(("size", "side"), [(11, 6), (7, 6), (12, 6), (5, 1), (4, 7)])
def test_the_substitute_pool_is_exact(size, side):
    from qcade.onnx.networks import _GatheredMaxPool

    pool, x = torch.nn.AdaptiveMaxPool2d((side, 3)), torch.randn(2, 3, size, 8)
    assert torch.equal(_GatheredMaxPool(pool)(x), pool(x))


def test_command_writes_a_table_exactly(cli):
    policy = qcade.load(qcade.train("mario", steps=2000, eval_episodes=1, out="run", quiet=True))
    status, out, _ = cli("export", "run", "new/table.onnx")
    session = onnxruntime.InferenceSession("new/table.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert status == 0 and "best checkpoint" in out
    assert (metadata["env"], metadata["protocol"]) == ("mario", policy.task.protocol) and metadata["preprocessing"]
    assert json.loads(metadata["action_names"]) == list(policy.make_env().unwrapped.mdp.actions)
    states = np.arange(policy.spaces.observation.states)
    np.testing.assert_array_equal(session.run(None, {"observations": states})[0], policy.learned.table)


def test_mistakes_write_nothing(cli, monkeypatch):
    policy = qcade.load(qcade.train("mario", steps=100, eval_episodes=0, out="run", quiet=True))
    right = policy.learned.q_batch
    monkeypatch.setattr(type(policy.learned), "q_batch", lambda self, observations: right(observations) + 1)
    with pytest.raises(qcade.RunError, match="differ"):
        export(policy, "a.onnx")
    assert ".onnx" in cli("export", "run", "run/config.toml")[2]
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "[export]" in cli("export", "run", "a.onnx")[2]
    assert [path.name for path in Path().iterdir()] == ["run"]

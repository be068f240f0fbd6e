"""Two experiments get different records, and two repeats of one get the same."""

import dataclasses
import json
import os
import pickle
import subprocess
import sys

import cloudpickle
import gymnasium as gym
import pandas as pd
import pytest

import qcade
import tabular
from qcade.runs import provenance
from qcade.runs.configuration import plan_run
from qcade.runs.fingerprints import fingerprint
from qcade_core.storage.run_folder import RunFolder

SCRIPT = """
import argparse, dataclasses, enum, functools, logging, pathlib, threading
import gymnasium as gym, numpy as np

args = argparse.Namespace(size=4, out="runs/a", seed=0)
config = {"pay": 1.0}
seed, calls, visited, cache = 0, 0, [], {}
PRICES, TAGS = np.arange(2000.0), {"a", "b", "c", "d"}
DATA, LOCK, LOG = pathlib.Path(__file__).parent / "prices.csv", threading.Lock(), logging.getLogger("shop")
RANDOM = np.random.default_rng()

class Mode(enum.Enum):
    EASY, HARD = 1, 2

@dataclasses.dataclass
class Rules:
    bonus: float = 0.5
    tags: list = dataclasses.field(default_factory=list)

@functools.cache
def cost(action):
    return 0.1 * action

class Base(gym.Env):
    LENGTH = 7

    @property
    def over(self):
        return self.count >= self.LENGTH

class Shop(Base):
    '''A shop.'''
    action_space = gym.spaces.Discrete(2)

    def __init__(self, size, seed, token="abc123", mode=Mode.EASY):
        super().__init__()
        global calls
        calls += 1
        visited.append(self)
        cache[size] = calls
        self.size, self.seed, self.token, self.rules = size, seed, token, Rules()
        self.observation_space = gym.spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        self.count = 0  # a comment
        return 0, {}

    def step(self, action):
        self.count += 1
        LOG.debug("%s", (DATA, LOCK, RANDOM, TAGS, action in {"x", "y", "z"}))
        return 0, config["pay"] * PRICES[1000] - cost(action), self.over, False, {}

def scaled(scale):
    return lambda: gym.wrappers.TransformReward(Shop(args.size, seed), lambda reward: scale * reward)

make = scaled(2)
"""


def describe(env, **code):
    return provenance.describe(plan_run(env, {"preset": "tabular"}).task, env, code)


def from_script(text=SCRIPT, file="/one/shop.py"):
    """With no file behind it, as in a notebook."""
    scope = {"__name__": __name__, "__file__": os.path.abspath(file)}  # noqa: PTH100
    exec(compile(text, scope["__file__"], "exec"), scope)
    return scope["make"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("scaled(2)", "scaled(3)"),
        ("scale * reward", "scale + reward"),
        ("size=4", "size=5"),
        ('"pay": 1.0', '"pay": 2.0'),
        ("prices.csv", "other.csv"),
        ("LENGTH = 7", "LENGTH = 8"),
        (">= self.LENGTH", "> self.LENGTH"),
        ("0.1 * action", "0.2 * action"),
        ("bonus: float = 0.5", "bonus: float = 0.6"),
        ("mode=Mode.EASY", "mode=Mode.HARD"),
        ("abc123", "abc124"),
        ("RANDOM = ", "PRICES[1000] = 0; RANDOM = "),
    ],
)
def test_a_change_of_behaviour_is_seen(old, new):
    assert describe(from_script()).entries != describe(from_script(SCRIPT.replace(old, new))).entries


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("seed, calls, visited, cache = 0,", "seed, calls, visited, cache = 1,"),
        ('out="runs/a", seed=0', 'out="runs/b", seed=1'),
        ("# a comment", "# another\n\n"),
        ("A shop.", "The shop."),
    ],
)
def test_a_repeat_is_not_a_change(old, new):
    assert describe(from_script()) == describe(from_script(SCRIPT.replace(old, new), "/two/shop.py"))


def test_state_that_the_code_keeps_is_not_a_change():
    make = from_script()
    assert describe(make) == describe(make)


def test_other_processes_and_folders_agree_and_a_table_needs_no_torch(tmp_path):
    ending = """
import json, sys
from qcade.runs import configuration, provenance
print(json.dumps(provenance.describe(configuration.plan_run(make, {}).task, make, {}).entries))
assert "torch" not in sys.modules
"""
    outputs = []
    for number in "12":
        (script := tmp_path / number / "shop.py").parent.mkdir()
        script.write_text(SCRIPT + ending)
        outputs.append(subprocess.check_output([sys.executable, script], env=os.environ | {"PYTHONHASHSEED": number}))
    facts = json.loads(outputs[0])
    assert outputs[0] == outputs[1] and b"abc123" not in outputs[0]
    assert {"qcade", "torch", "ale-py", "gymnasium", "env.code"} <= facts.keys() and facts["qcade"] == qcade.__version__


def test_lambdas_on_one_line_and_models_differ():
    still, slippery = (lambda: gym.make("FrozenLake-v1", is_slippery=False)), (lambda: gym.make("FrozenLake-v1"))
    assert "env.code" in describe(still).entries and "env.code" not in describe("FrozenLake-v1").entries
    assert fingerprint(still) != fingerprint(slippery)
    mario, again, other = (tabular.load_model(name) for name in ("mario", "mario", list(tabular.BUILT_IN)[-1]))
    tabular.solve(again)
    assert fingerprint(mario.make_env) == fingerprint(again.make_env) != fingerprint(other.make_env)


def test_an_objects_lists_and_tables_count():
    def shop(prices):
        env = gym.Env()
        env.prices = prices
        return fingerprint(env)

    for kind in (list, pd.Series):
        assert shop(kind([1, 2])) == shop(kind([1, 2])) != shop(kind([1, 3]))


def test_a_module_counts_by_its_layers_and_settings_and_not_by_its_weights():
    from torch import nn

    class MyLoss(nn.Module):
        def __init__(self, weight, width):
            super().__init__()
            self.weight, self.head = weight, nn.Linear(4, width)

    first = fingerprint(MyLoss(0.1, 2))
    assert first == fingerprint(MyLoss(0.1, 2).eval()) == fingerprint(pickle.loads(cloudpickle.dumps(MyLoss(0.1, 2))))
    assert len({first, fingerprint(MyLoss(0.2, 2)), fingerprint(MyLoss(0.1, 3))}) == 3


def test_loading_with_another_torso_warns(tmp_path, capsys):
    from torch import nn

    def torso_with(activation):
        return lambda shape: nn.Sequential(nn.Linear(shape[0], 4), activation())

    run = qcade.train("CartPole-v1", torso=torso_with(nn.Tanh), steps=8, eval_episodes=0, out=tmp_path, quiet=True)
    for activation in (nn.Tanh, nn.ReLU):
        qcade.load(run, torso=torso_with(activation))
        assert ("torso is not the code" in capsys.readouterr().err) == (activation is nn.ReLU)


def test_a_resume_records_what_changed(tmp_path):
    folder, said = RunFolder(tmp_path), []
    first = describe("mario")
    upgraded = dataclasses.replace(first, versions=first.versions | {"qcade": "99"})
    moved = dataclasses.replace(upgraded, environment={"env.code": "1"})
    assert provenance.read(folder) == []
    for made_by, step in ((first, 0), (first, 10), (upgraded, 20), (moved, 30)):
        provenance.record(folder, made_by, step, said.append)
    assert [stage.step for stage in provenance.read(folder)] == [0, 20, 30]
    assert len(said) == 2 and ": qcade." in said[0] and ": env.code." in said[1]

    provenance.record(folder, first, 20, said.append)  # from an older checkpoint: what followed it is undone
    assert provenance.read(folder) == [first]
    (tmp_path / "provenance.json").write_text("[{")
    provenance.record(folder, first, 40, said.append)
    assert "altered" in said[-1] and [stage.step for stage in provenance.read(folder)] == [40]

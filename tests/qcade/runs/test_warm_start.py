"""A policy that was learned from a log goes on in an environment, with --init-from."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from logs import chain, chain_log

import qcade

LEVER = "state,action,next_state,probability,reward,done\nz,pull,z,1,4,1\nz,leave,z,1,1,1\n"
TINY = {"mlp_layers": (8,), "hidden": 8, "batch_size": 32, "lr": 0.02, "steps": 3_200, "quiet": True}


class Cue(gym.Env):
    """Pays 1 for naming the cue, ten times."""

    observation_space, action_space = gym.spaces.Box(0, 2, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        reward, self.steps = float(action == self.cue), self.steps + 1
        return self.show(), reward, False, self.steps == 10, {}

    def show(self):
        self.cue = self.np_random.integers(3)
        return np.array([self.cue], np.float32)


@pytest.mark.parametrize(
    ("first", "then", "figures"),
    [
        ({"algo": "cloning"}, "policy-gradient", "probabilities"),
        ({"algo": "offline-q", "folds": 0, "average_steps": 320}, "dqn", "q_values"),
    ],
    ids=["cloning", "offline-q"],
)
def test_a_network_goes_on_as_it_was(first, then, figures, tmp_path):
    cues, actions = np.random.default_rng(0).integers(3, size=(2, 300))
    actions[100:] = cues[100:]
    log = pd.DataFrame({"cue": cues, "action": actions, "reward": 1 * (cues == actions)})
    start = qcade.train(data=log, out=tmp_path / "start", **first, **TINY)
    run = qcade.train(Cue, init_from=start, steps=32, eval_episodes=2, out=tmp_path / "run", quiet=True)
    before, after = qcade.load(start), qcade.load(run)
    assert (run.score, after.config.algo, after.act({"cue": 2})) == (10, then, 2)
    assert getattr(after, figures)([1]) == pytest.approx(getattr(before, figures)([1]), abs=1e-5)
    assert qcade.train(Cue, resume=run, steps=1_100, quiet=True).summary["steps"] >= 1_100


def test_a_table_goes_on_as_it_was(tmp_path):
    start = qcade.train(data=chain_log(tmp_path / "log.npz"), gamma=0.8, out=tmp_path / "start", quiet=True)
    run = qcade.train(chain(), init_from=start, steps=1, lr=1e-9, compiled=False, out=tmp_path / "run", quiet=True)
    assert qcade.load(run).table == pytest.approx(qcade.load(start).table)
    with pytest.raises(qcade.UserError, match="cannot start from another run"):
        qcade.train(data=tmp_path / "log.npz", init_from=start, out=tmp_path / "again")


def test_names_in_another_order_than_the_environments_are_not_mixed_up(cli, tmp_path):
    (tmp_path / "lever.csv").write_text(LEVER)
    qcade.train(data="lever.csv", out="alone", quiet=True)
    for command in (["train", "--init-from", "alone"], ["eval", "alone"]):
        status, _, errors = cli(*command, "--env", "lever.csv")
        assert status == 2 and "again with it as --env" in errors
    qcade.train("lever.csv", data="lever.csv", out="matched", quiet=True)
    assert qcade.train("lever.csv", init_from="matched", steps=1, compiled=False, quiet=True).score == 4

"""Self-play, checked on a game whose values are known, through every way in."""

import functools
import io

import numpy as np
import pytest
from gymnasium import spaces

import qcade
from benchmarks.two_player_games import lost_lines, minimax

pettingzoo = pytest.importorskip("pettingzoo")
TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"
GAMMA, STONES = 0.9, 9
QUICK = {"steps": 6000, "gamma": GAMMA, "num_envs": 8, "update_every": 8, "warmup_steps": 300, "epsilon_steps": 2000}
QUICK |= {"epsilon_end": 0.5, "target_every": 64, "n_step": 3, "eval_every": 2000, "mlp_layers": 32, "quiet": True}


class Stones(pettingzoo.AECEnv):
    """Take 1 or 2 stones, and the last one wins. Whoever leaves exactly 4 moves again."""

    metadata = {"name": "stones"}  # noqa: RUF012

    def __init__(self, players=2, loser_gets=-1, has_secret=False):
        self.possible_agents, self.loser_gets, self.has_secret = list("ABC"[:players]), loser_gets, has_secret

    def observation_space(self, agent):
        return spaces.Discrete(2 * STONES + 2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        random = np.random.default_rng(seed)
        self.agents, self.agent_selection = self.possible_agents, "A"
        self.stones, self.secret = int(random.integers(1, STONES + 1)), self.has_secret * int(random.integers(2))
        self.rewards, self.terminations, self.truncations = (dict.fromkeys(self.agents, 0) for _ in range(3))

    @property
    def infos(self):
        return {agent: {"action_mask": np.int8([1, self.stones > 1])} for agent in self.agents}

    def observe(self, agent):
        return self.stones + (STONES + 1) * self.secret * (agent == "B")

    def step(self, action):
        mover, other = ("A", "B") if self.agent_selection == "A" else ("B", "A")
        self.stones -= action + 1
        if not self.stones:
            self.rewards, self.terminations = {mover: 1, other: self.loser_gets}, dict.fromkeys(self.agents, True)
        self.agent_selection = mover if self.stones == 4 else other


@functools.cache
def exact_q(stones):
    lefts = [left for left in (stones - 1, stones - 2) if left >= 0]
    return [GAMMA * (1 if left == 4 else -1) * max(exact_q(left)) if left else 1 for left in lefts]


def perfect(observation, info):
    return int(np.argmax(exact_q(observation)))


@pytest.fixture(scope="module")
def stones(tmp_path_factory):
    return qcade.train(Stones, out=tmp_path_factory.mktemp("games") / "stones", **QUICK)


@pytest.fixture(scope="module")
def noughts(tmp_path_factory):
    return qcade.train(
        TIC_TAC_TOE, out=tmp_path_factory.mktemp("games") / "run", steps=1200, eval_episodes=4, quiet=True
    )


@pytest.mark.parametrize("returns", ["scalar", "c51"])
def test_the_values_are_the_movers_under_best_play(stones, returns, tmp_path):
    run = stones if returns == "c51" else qcade.train(Stones, returns=returns, out=tmp_path, **QUICK)
    policy = qcade.load(run, "last")
    for count in range(1, STONES + 1):
        np.testing.assert_allclose(policy.q_values(count)[: len(exact_q(count))], exact_q(count), atol=0.12)


def test_the_run_is_judged_against_random_play_and_earlier_selves(stones):
    assert stones.summary["verdict"] == "level" and "against random play" in stones.summary["protocol"]
    assert stones.summary["score"] > 0.4 > abs(stones.summary["random_score"])
    assert '"eval/against_best": 0.0' in (stones.path / "metrics.jsonl").read_text().splitlines()[-1]


def test_seats_alternate_against_every_kind_of_opponent(stones):
    """Between perfect players the first position decides, also where the opponent wins with its opening move."""
    expected = []
    for seed in range(40):
        game = Stones()
        game.reset(seed)
        expected.append(np.sign(max(exact_q(game.stones))) * (-1) ** seed)
    for opponent in (perfect, stones.path, qcade.load(stones)):
        assert qcade.evaluate(stones, 40, env=Stones, opponent=opponent).returns == expected
    assert qcade.evaluate(perfect, 40, env=Stones, opponent=perfect).returns == expected


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    whole = qcade.train(Stones, out=tmp_path / "whole", **QUICK | {"steps": 900, "eval_episodes": 0})
    parts = qcade.train(Stones, out=tmp_path / "parts", **QUICK | {"steps": 500, "eval_episodes": 0})
    parts = qcade.train(Stones, resume=parts, steps=900, quiet=True)
    np.testing.assert_equal(*(qcade.load(run, "last").arrays() for run in (whole, parts)))


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        (Stones, {"env_kwargs": {"players": 3}}, "it has 3 players"),
        (Stones, {"env_kwargs": {"loser_gets": 0}}, "not zero-sum"),
        (Stones, {"env_kwargs": {"has_secret": True}}, "sees something that the other does not"),
        ("pettingzoo.classic.rps_v2:env", {}, "at the same time"),
        ("pettingzoo.classic.rps_v2:parallel_env", {}, "at the same time"),
        (Stones, {"algo": "q-learning"}, "only --algo dqn"),
        (Stones, {"memory": True}, "Drop --memory"),
    ],
)
def test_other_games_and_learners_are_refused_with_the_reason(env, settings, reason, tmp_path):
    with pytest.raises(qcade.UserError, match=reason.replace("--algo ", ".*").replace("--", ".*")):
        qcade.train(env, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_the_command_takes_a_rule_and_refuses_a_wrong_opponent(noughts, stones, cli, tmp_path):
    rules = tmp_path / "noughts_rules.py"
    rules.write_text(
        "def first(seen, info):\n    return seen['action_mask'].argmax()\ndef zero(seen, info):\n    return 0\n"
    )
    flags = "eval", noughts.path, "--episodes", 4, "--opponent"
    status, out, _ = cli(*flags, f"{rules}:first")
    assert status == 0 and "noughts_rules.py:first" in out and "drew" in out
    assert "illegal" in cli(*flags, f"{rules}:zero")[2]
    assert "another game" in cli(*flags, stones.path)[2]
    with pytest.raises(qcade.UserError, match="one player"):
        qcade.evaluate(lambda seen, info: 0, env="CartPole-v1", opponent="random")


def test_you_play_against_it_with_its_values_on_the_board(noughts, cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(["x", "4", *"012356780123"])))
    status, out, _ = cli("play", noughts.path, "--episodes", 1)
    empty = {"observation": np.zeros((3, 3, 2)), "action_mask": np.ones(9)}
    labels = [f"{move}:{value:+z.2f}" for move, value in enumerate(qcade.load(noughts).q_values(empty))]
    rows = [line.split() for line in out.splitlines()]
    assert status == 0 and all(labels[first : first + 3] in rows for first in (0, 3, 6))
    assert "not a legal move" in out and "The agent plays" in out and rows[-4][1] == "X"
    assert "You won" in out


def test_the_benchmarks_opponents_find_what_is_there(noughts):
    assert lost_lines(qcade.load(noughts)) > 0
    board = np.zeros((6, 7, 2), np.int8)
    board[5, 2:4, 1], board[4, 2, 0] = 1, 1  # an open two, which wins in four moves unless it is stopped now
    assert {minimax({"observation": board}, {}) for _ in range(30)} == {1, 4}

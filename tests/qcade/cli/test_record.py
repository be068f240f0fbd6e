import minari

import qcade
from qcade.cli import main


def test_the_recorded_episodes_are_those_that_eval_plays(tmp_path):
    run = qcade.train("FrozenLake-v1", out=tmp_path / "run", steps=20_000, eval_episodes=0, quiet=True)
    assert main(["record", str(run.path), str(tmp_path / "games"), "--episodes", "12", "--epsilon", "0.1"]) == 0
    played = qcade.evaluate(qcade.load(run), 12, epsilon=0.1)
    recorded = [(len(e), e.rewards.sum()) for e in minari.MinariDataset(tmp_path / "games" / "data")]
    assert sorted(recorded) == sorted(zip(played.lengths, played.returns, strict=True))

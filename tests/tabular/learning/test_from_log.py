import numpy as np
import pytest
from logs import chain, chain_log

import qcade
import tabular

LOG = """state,action,reward,next_state,done
worn,run,4,worn,0
worn,run,2,broken,0
broken,repair,-5,worn,0
worn,run,3,worn,0
worn,run,3,worn,0
worn,=sell,1,,1
worn,repair,-1,new,0
"""


def test_it_solves_the_model_that_the_counts_give(tmp_path):
    run = qcade.train(data=chain_log(tmp_path / "log.npz"), gamma=0.8, out=tmp_path / "run", quiet=True)
    policy, exact = qcade.load(run), tabular.solve(chain())
    assert policy.config.algo == "model-based"
    assert policy.table == pytest.approx(exact.q) == tabular.solve(policy.model).q
    again = tabular.solve(tabular.MDP.from_csv(run.path / "estimate.csv", 0.8))
    assert np.sort(again.values) == pytest.approx(np.sort(exact.values))


def test_it_shows_its_estimate_and_never_recommends_an_untried_pair_in_silence(cli, tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    status, output, _ = cli("train", "--algo", "model-based", "--data", "log.csv", "--gamma", 0.5, "--out", "run")
    rows = [" ".join(line.split()) for line in output.splitlines()]
    # V(worn) = 3 + (3 V(worn) + V(broken)) / 8, and V(broken) = V(worn) / 2 − 5
    assert status == 0 and "worn run 4 3 worn 0.75, broken 0.25 *4.22222" in rows
    assert "broken run 0 never tried" in rows and "count as 0: new." in output
    assert "'=sell" in (tmp_path / "run/estimate.csv").read_text()
    policy = qcade.load("run")
    assert policy.act("Broken") == "repair"  # though it is worth less than 0
    assert policy.model.states == ["broken", "new", "worn"]
    with pytest.warns(UserWarning, match="a guess"):
        policy.act("new")
    with pytest.raises(qcade.UserError, match="Did you mean worn"):
        policy.act("wron")

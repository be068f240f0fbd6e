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


def learn(tmp_path, text, **settings):
    (tmp_path / "log.csv").write_text(text)
    return qcade.train(data=tmp_path / "log.csv", quiet=True, **{"out": tmp_path / "run"} | settings)


def test_its_estimate_file_is_solved_though_each_outcome_was_seen_once(tmp_path):
    run = learn(tmp_path, "state,action,reward,next_state,done\na,go,1,b,0\nb,go,1,,1\n")
    assert tabular.solve(tabular.load_model(run.path / "estimate.csv")).start_value == pytest.approx(1.99)


def test_a_users_own_estimate_file_is_kept(tmp_path):
    (tmp_path / "estimate.csv").write_text("my own figures")
    with pytest.raises(qcade.UserError, match=r"estimate\.csv would be overwritten"):
        learn(tmp_path, LOG, out=tmp_path)
    assert (tmp_path / "estimate.csv").read_text() == "my own figures"


def test_a_long_wait_for_an_ending_has_its_full_value_without_a_discount(tmp_path):
    text = "state,action,reward,next_state,done\n" + "a,go,-1,a,0\n" * 9999 + "a,go,-1,,1\n"
    assert learn(tmp_path, text, gamma=1).summary["data"]["estimated_value"] == pytest.approx(-10_000)


def test_an_ending_on_the_last_allowed_step_counts(tmp_path):
    text = "state,action,reward,terminated,truncated\n" + "start,wait,0,0,0\nlast,wait,10,1,1\n" * 20
    assert learn(tmp_path, text, gamma=0.5).summary["data"]["estimated_value"] == pytest.approx(5)


def test_a_newest_first_log_has_its_true_value(tmp_path):
    days = ["2024-03-02,loyal,sell,10,1", "2024-03-01,trial,nurture,-1,0"]
    text = "customer,day,state,action,reward,done\n" + "".join(f"{n},{day}\n" for day in days for n in range(50))
    run = learn(tmp_path, text, columns={"episode": "customer", "time": "day"})
    assert qcade.load(run).q_values("trial").max() == pytest.approx(8.9)

"""`qcade.estimate` gives the known score of a run or a rule, and says where the log cannot tell."""

import numpy as np
import pandas as pd
import pytest

import qcade

LEVER = "state,action,next_state,probability,reward,done\nz,pull,z,1,4,1\nz,leave,z,1,1,1\n"


def assert_trusted(estimate, truth):
    assert estimate.trusted and estimate.score == pytest.approx(truth, abs=0.5)
    assert estimate.low - 0.05 <= truth <= estimate.high + 0.05


def test_a_rule_sees_the_features_as_the_user_has_them(firm, tmp_path):
    log = firm.log()
    log.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    for data in (log, tmp_path / "log.csv"):
        assert_trusted(qcade.estimate(firm.best, data=data, columns=firm.columns), 10)
    assert_trusted(
        qcade.estimate(lambda rows: "none", log, columns=firm.columns), 10 * np.mean(firm.best(log) == "none")
    )


def test_a_rule_may_give_true_and_false_for_1_and_0():
    x, actions = np.random.default_rng(0).integers(2, size=(2, 400))
    log = pd.DataFrame({"x": x, "action": actions, "reward": 3 * (x == actions)})
    assert_trusted(qcade.estimate(lambda rows: rows["x"] > 0, log), 3)
    assert_trusted(qcade.estimate(lambda rows: rows["x"], log.astype({"action": bool})), 3)


def test_the_log_cannot_tell_of_an_action_that_it_never_took(firm):
    estimate = qcade.estimate(lambda rows: "15% off", firm.log(), columns=firm.columns)
    assert not estimate.trusted and "cannot tell" in str(estimate)


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (lambda rows: ["call"], "gave 1 actions"),
        (lambda rows: rows, "Give one for each"),
        (lambda rows: "calll", "Did you mean"),
        (lambda rows: 2, "such as '10% off'"),
        (lambda rows: rows["plan"].map({"pro": "call"}), "Give an action there"),
        (5, "takes a run, a policy or a function"),
    ],
)
def test_a_rules_mistake_is_named(rule, said, firm):
    with pytest.raises(qcade.UserError, match=said):
        qcade.estimate(rule, firm.log(100), columns=firm.columns)


def test_a_run_is_judged_on_a_new_log_by_name(offline_q_run, cloning_run, firm):
    log = firm.log(seed=5).iloc[:, ::-1].assign(weather=1.5)
    assert_trusted(qcade.estimate(offline_q_run, log), 10)
    assert_trusted(qcade.estimate(qcade.load(cloning_run), log, columns=firm.columns), 10)
    assert_trusted(qcade.estimate(offline_q_run, log[log["plan"] == "pro"]), 10)
    assert_trusted(qcade.estimate(offline_q_run, pd.concat([log, log[:50].assign(offer="a gift", revenue=99)])), 10)


def test_a_log_that_the_policy_cannot_read_is_refused_with_its_line(offline_q_run, firm, tmp_path):
    log = firm.log(20, seed=5)
    with pytest.raises(qcade.UserError, match="Name them alike"):
        qcade.estimate(offline_q_run, log.assign(offer=1))
    log.assign(plan=["pro"] * 19 + ["gold"]).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(qcade.UserError, match="line 21: the log had no plan 'gold'"):
        qcade.estimate(offline_q_run, tmp_path / "log.csv")


def test_a_run_is_not_flattered_by_the_log_that_it_learned_from(tmp_path):
    """Actions do nothing, so every policy scores 100. The best of each state's few tries seems to score far more."""
    random = np.random.default_rng(0)
    log = pd.DataFrame({"state": random.integers(40, size=2_000), "action": random.integers(5, size=2_000)})
    log["reward"] = random.normal(100, 30, 2_000)
    run = qcade.train(data=log, out=tmp_path, quiet=True)
    held_out = qcade.estimate(run, log)
    assert held_out.score == run.summary["data"]["estimated_score"] and held_out.low < 100 < held_out.high
    for policy, part in ((run, log[::-1]), (run, log[:1_000]), (qcade.load(run).predict, log[::-1])):
        estimate = qcade.estimate(policy, part)
        assert not estimate.trusted and "very steps that judge it" in str(estimate)


def test_a_policy_from_an_environment_is_judged_on_a_table_of_its_names(tmp_path):
    (tmp_path / "lever.csv").write_text(LEVER)
    run = qcade.train(str(tmp_path / "lever.csv"), steps=200, compiled=False, out=tmp_path / "run", quiet=True)
    log = pd.DataFrame({"state": "z", "action": ["pull", "leave"] * 50, "reward": [4, 1] * 50})
    assert_trusted(qcade.estimate(run, log), 4)
    with pytest.raises(qcade.UserError, match="takes 1 numbers in order"):
        qcade.estimate(run, log.drop(columns="state").assign(x=0.5, y=2.5))


@pytest.mark.parametrize("states", [5, 2_000])
def test_steps_that_are_alike_by_chance_are_not_taken_for_the_runs_own(states, tmp_path):
    columns = np.random.default_rng(0).integers([states, 2, 2], size=(2, 4_000, 3))
    own, fresh = (pd.DataFrame(each, columns=["state", "action", "reward"]) for each in columns)
    run = qcade.train(data=own, out=tmp_path, quiet=True)
    assert "very steps" in str(qcade.estimate(run, own[::-1]))
    assert "very steps" not in str(qcade.estimate(run, fresh[fresh["state"].isin(own["state"])]))

"""`policy.predict` and `policy.act` match columns by name, and agree with each other."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import qcade


@pytest.fixture(params=["offline_q_run", "cloning_run"])
def policy(request):
    return qcade.load(request.getfixturevalue(request.param))


def test_predict_finds_the_best_action_in_any_form_of_table(policy, firm, tmp_path):
    rows = firm.customers(60)
    rows.to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    extras = pd.DataFrame([[[1], "a", "b"]] * 60, columns=["list", "note", "note"])
    forms = {
        "as learned": rows,
        "reordered, among others": pd.concat([extras, rows.iloc[:, ::-1]], axis=1).set_axis(rows.index[::-1]),
        "other headings and types": rows.convert_dtypes().astype({"plan": "category"}).rename(columns=str.upper),
        "with an index": rows.set_index("plan"),
        "with 0 and 1": rows.astype({"member": int}),
        "records": rows.to_dict("records"),
        "named tuples": list(rows.iloc[:, ::-1].itertuples()),
        "columns": rows.to_dict("list"),
        "by position": rows.to_numpy(),
        "Arrow": pa.table(rows),
        "a file": tmp_path / "rows.csv",
    }
    for name, form in forms.items():
        assert policy.predict(form).tolist() == firm.best(rows).tolist(), name
    assert policy.predict(rows[:0]).shape == policy.predict([]).shape == (0,)


def test_act_takes_a_labelled_row_by_name_and_a_sequence_by_position(policy, firm):
    rows = firm.customers(20)
    best, turned = firm.best(rows).tolist(), rows.iloc[:, ::-1].assign(id=7)
    for each in (turned.to_dict("records"), [row for _, row in turned.iterrows()], turned.itertuples(), rows.values):
        assert list(map(policy.act, each)) == best


def test_a_row_of_blanks_keeps_its_place(policy, firm):
    rows = firm.customers(5).astype(object)
    rows.iloc[1] = None
    assert policy.predict(rows).tolist() == list(map(policy.act, rows.to_dict("records")))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows: rows.drop(columns="usage"), "no (column )?'usage'"),
        (lambda rows: rows.assign(plan="proo"), "no plan 'proo'. Did you mean"),
        (lambda rows: rows.assign(usage="heavy"), "usage 'heavy' is not a number"),
    ],
)
def test_a_mistake_in_a_row_is_named(change, said, cloning_run, firm):
    policy, rows = qcade.load(cloning_run), change(firm.customers(3))
    with pytest.raises(qcade.UserError, match=said):
        policy.predict(rows)
    with pytest.raises(qcade.UserError, match=said):
        policy.act(rows.iloc[0])


def test_one_row_is_sent_to_act_and_many_to_predict(cloning_run, firm):
    policy, rows = qcade.load(cloning_run), firm.customers(3)
    for one in (rows.iloc[0], rows.iloc[0].to_dict(), rows.iloc[0].tolist()):
        with pytest.raises(qcade.UserError, match=r"use policy\.act"):
            policy.predict(one)
    with pytest.raises(qcade.UserError, match=r"use policy\.predict"):
        policy.act(rows)


def test_a_table_of_states_decides_by_name_and_says_where_it_guesses(model_based_run):
    policy, states = qcade.load(model_based_run), ["worn", "007", "new"]
    for form in (states, pd.Series(states), pd.DataFrame({"id": 1, "state": states})):
        assert policy.predict(form).tolist() == ["repair", "=sell", "run"]
    assert policy.act({"state": "worn"}) == policy.act("worn") == "repair"
    with pytest.warns(UserWarning, match="guesses"):
        policy.predict(["sold"])
    with pytest.raises(qcade.UserError, match=r"row 1.*no state 'lost'"):
        policy.predict(["new", "lost"])


def test_a_table_of_counts_names_the_cell_that_it_cannot_look_up(tmp_path):
    log = pd.DataFrame({"stock": [1, 1, 2, 2], "plan": list("abab"), "action": [5, 10, 10, 5], "reward": 1})
    policy = qcade.load(qcade.train(data=log, algo="model-based", out=tmp_path, quiet=True))
    assert policy.predict(log).tolist() == [5, 10, 10, 5]
    with pytest.raises(qcade.UserError, match=r"row 1: the stock is 3, .* from 1 to 2"):
        policy.predict(pd.DataFrame({"plan": "a", "stock": [1, 3]}))


class Shelf(gym.Env):
    """Restocking pays most, but the mask forbids it on a full shelf."""

    observation_space = gym.spaces.Dict(stock=gym.spaces.Box(0, 1), action_mask=gym.spaces.MultiBinary(2))
    action_space = gym.spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action), True, False, {}

    def observe(self):
        stock = self.np_random.random(1, np.float32)
        return {"stock": stock, "action_mask": np.array([1, stock[0] < 0.5], np.int8)}


@pytest.mark.parametrize("from_log", [False, True], ids=["played", "from a log"])
def test_a_dicts_keys_name_the_columns_and_its_mask_is_obeyed(from_log, tmp_path):
    rows = pd.DataFrame({"stock": [0.2, 0.7], "action_mask_0": [1, 0], "action_mask_1": [0, 1]})
    tiny = {"steps": 8, "hidden": 4, "eval_episodes": 0, "out": tmp_path, "quiet": True}
    source = {"data": rows.assign(action=[1, 2]), "algo": "cloning"} if from_log else {}
    policy = qcade.load(qcade.train(Shelf, **source, **tiny))
    seen = [{"stock": [0.2], "action_mask": [1, 0]}, {"stock": [0.7], "action_mask": [0, 1]}]
    assert policy.predict(rows).tolist() == policy.predict(seen).tolist() == list(map(policy.act, seen)) == [1, 2]
    if from_log:
        assert list(map(policy.act, rows.to_dict("records"))) == [1, 2]


def test_a_policy_from_an_environment_takes_its_observations(tmp_path):
    tiny = {"eval_episodes": 0, "quiet": True}
    policy = qcade.load(qcade.train("CartPole-v1", steps=8, hidden=4, out=tmp_path / "network", **tiny))
    seen = np.random.default_rng(0).normal(0, 9, (50, 4))
    assert policy.predict(seen).tolist() == policy.predict(seen.tolist()).tolist() == list(map(policy.act, seen))
    with pytest.raises(qcade.UserError, match="no names for its inputs"):
        policy.predict(pd.DataFrame(seen, columns=list("abcd")))
    taxi = qcade.load(qcade.train("Taxi-v4", algo="dqn", steps=20, out=tmp_path / "taxi", **tiny))
    known = np.flatnonzero(taxi.action_masks.any(1))
    assert taxi.predict(pd.DataFrame({"state": known})).tolist() == list(map(taxi.act, known))
    with pytest.raises(qcade.UserError, match="legal actions are not known"):
        taxi.predict(np.arange(500))


def test_pandas_is_imported_only_to_read_a_table(model_based_run):
    script = (
        "import sys, qcade.cli.predict, qcade.cli.train, qcade.cli.report, qcade.cli.export, qcade.runs.training\n"
        f"qcade.estimate, qcade.load({str(model_based_run.path)!r}).act({{'state': 'new'}})\n"
        "print('pandas' in sys.modules, 'pyarrow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "False"]

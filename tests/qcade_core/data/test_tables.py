"""Logs that are tables: the steps that are read from them, and what is refused."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from qcade_core.config import DataSettings
from qcade_core.data.reading import read_log
from qcade_core.errors import UserError

CLEAN = "x,y,action,reward,done\n1.5,10,a,1250.5,0\n2.5,20,b,2,1\n3.5,30,a,3,0\n4.5,40,a,4,0\n"
END, UNKNOWN = "end", "unknown"
CLEAN_STEPS = [([1.5, 10], "a", 1250.5, [2.5, 20]), ([2.5, 20], "b", 2, END)]
CLEAN_STEPS += [([3.5, 30], "a", 3, [4.5, 40]), ([4.5, 40], "a", 4, UNKNOWN)]

FIRM = """plan,use,vip,customer_id,month,offer,revenue,churned
pro,0.5,True,10,2025-03-01,none,60,False
pro,,True,10,2025-02-01,10% off,54,False
4G,0.25,False,9,2025-02-01,none,0,True
pro,0.75,False,10,2025-01-01,none,60,False
4G,0.125,False,9,2025-01-01,10% off,13.5,False
"""
ROLES = {"episode": "customer_id", "time": "month", "action": "offer", "reward": "revenue", "done": "churned"}
FIRM_STEPS = [
    (["4G", 0.125, "False"], "10% off", 13.5, ["4G", 0.25, "False"]),
    (["4G", 0.25, "False"], "none", 0, END),
    (["pro", 0.75, "False"], "none", 60, ["pro", None, "True"]),
    (["pro", None, "True"], "10% off", 54, ["pro", 0.5, "True"]),
    (["pro", 0.5, "True"], "none", 60, UNKNOWN),
]


@pytest.fixture
def read(tmp_path):
    def read(source, needs_rewards=True, **settings):
        if isinstance(source, str):
            (tmp_path / "log.csv").write_bytes(source.encode())
            source = tmp_path / "log.csv"
        return read_log(source, DataSettings(**settings), needs_rewards)

    return read


def steps(rows):
    """Each step's observation, action, reward and outcome, in the log's own names."""

    def seen(row):
        if rows.observations.ndim == 1:
            return rows.state_names[rows.observations[row]] if rows.state_names else rows.observations[row]
        cells = zip(rows.columns, rows.observations[row].tolist(), strict=True)
        return [c.categories[int(cell)] if c.categories else None if np.isnan(cell) else cell for c, cell in cells]

    def outcome(row):
        return END if rows.terminated[row] else UNKNOWN if rows.is_final[row] else seen(row + 1)

    acting = np.flatnonzero(rows.has_action)
    return [(seen(row), rows.action_names[rows.actions[row]], rows.rewards[row], outcome(row)) for row in acting]


def lines(text):
    return text.replace(" ", "\n")


def firm():
    return pd.read_csv(io.StringIO(FIRM))


def cures(error):
    """The roles that a refusal says to name."""
    return dict(re.findall(r"(\w+)=([\w']+)", str(error.value)))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffMy log\r\n\r\nX;Y;Action;Reward;Done\r\n1,5;10;a;1.250,5;FALSE\r\n2,5;20;b;2;TRUE\r\n"
        ";;;;\r\n3,5;30;a;3;no\r\n4,5;40;a;4;\r\n",
        ",x,y,action,reward,done,note\n0,1.5,10,a,1250.5,0,hm\n1,2.5,20,b,2,1,\n0,3.5,30,a,3,0,\n1,4.5,40,a,4,0,\n",
        "episode,x,y,action,reward,done\nA,1.5,10,a,1250.5,0\nB,3.5,30,a,3,0\nA,2.5,20,b,2,1\nB,4.5,40,a,4,0\n",
        "time,x,y,action,reward,done\n0,1.5,10,a,1250.5,0\n1,2.5,20,b,2,1\n0,3.5,30,a,3,0\n1,4.5,40,a,4,0\n",
        "time,x,y,action,reward,done\n4,4.5,40,a,4,0\n3,3.5,30,a,3,0\n2,2.5,20,b,2,1\n1,1.5,10,a,1250.5,0\n",
        "x,y,action,cost,done\n1.5,10,a,-1250.5,0\n2.5,20,b,(2),1\n3.5,30,a,-$3,0\n4.5,40,a,−4,0\n",
        CLEAN.replace("action,reward,done", "a,r,is_terminal"),
    ],
)
def test_a_log_reads_the_same_however_it_was_typed(read, text):
    assert steps(read(text)) == CLEAN_STEPS


@pytest.mark.parametrize("marks", ["0.0 1.0", "0.00 1.00", "no Yes", "N Y", "f t", "NA TRUE", " x"])
def test_other_spellings_of_0_and_1(read, marks):
    no, yes = marks.split(" ")
    assert steps(read(CLEAN.replace(",0\n", f",{no}\n").replace(",1\n", f",{yes}\n"))) == CLEAN_STEPS


SAVERS = {
    "log.csv": lambda frame, path: frame.to_csv(path),
    "log.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "log.tsv": lambda frame, path: frame.to_csv(path, sep="\t", decimal=",", index=False, na_rep="NA"),
    "log.parquet": lambda frame, path: frame.assign(month=frame.month.dt.date).to_parquet(path),
    "log.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "log.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("name", SAVERS)
def test_a_firms_table_in_each_format(read, name, tmp_path):
    SAVERS[name](firm().astype({"month": "datetime64[s]"}), tmp_path / name)
    assert steps(read(tmp_path / name, columns=ROLES)) == FIRM_STEPS


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("str"),
        lambda frame: frame.astype("category"),
        lambda frame: frame.set_index(["customer_id", "month"]),
        lambda frame: frame.assign(month=pd.to_datetime(frame.month).dt.to_period("M")),
        lambda frame: frame.assign(month=pd.to_datetime(frame.month).dt.tz_localize("Asia/Tokyo")),
        lambda frame: frame.to_dict("records"),
    ],
)
def test_a_firms_table_as_a_dataframe(read, change):
    assert steps(read(change(firm()), columns=ROLES)) == FIRM_STEPS


def test_long_ids_and_many_times_are_ordered_too(read):
    count = 2**16
    late_first = np.arange(count)[::-1]
    log = {"episode": 2**31 - 1 - late_first % 2, "time": late_first, "x": late_first, "action": 0, "reward": 0}
    rows = read(log | {"done": 0})
    assert rows.observations[:, 0].tolist() == [*range(1, count, 2), *range(0, count, 2)]


def test_a_rule_is_given_the_inputs_as_pandas_would_read_them(read):
    expected = firm().iloc[[4, 2, 2, 3, 1, 0], :3].reset_index(drop=True)
    pd.testing.assert_frame_equal(read(FIRM, columns=ROLES).inputs(), expected)


def test_a_column_of_lists_is_a_feature_for_each_place(read):
    log = {"state": [[1, 2], [3, 4]], "action": [0, 1], "reward": [5, 6], "next_state": [[3, 4], None], "done": [0, 1]}
    assert steps(read(log)) == [([1, 2], 0, 5, [3, 4]), ([3, 4], 1, 6, END)]


@pytest.mark.parametrize(
    "log",
    [
        "state,action,reward,done a,go,1,0 b,go,2,1 c,go,3,0 d,go,4,0",
        "state,action,reward,done,truncated a,go,1,0,0 b,go,2,1,0 c,go,3,0,0 d,go,4,1,1",
        "state,action,reward,terminated,truncated a,go,1,0,0 b,go,2,1,1 c,go,3,0,0 d,go,4,0,1",
        "episode,state,action,reward,truncated 1,a,go,1,0 1,b,go,2,0 2,c,go,3,0 2,d,go,4,1",
        "episode,state,action,reward,done 1,a,go,1,0 1,b,go,2,0 1,z,,,1 2,c,go,3,0 2,d,go,4,0",
        "episode,state,action,reward,done 1,a,go,1,0 1,b,go,2,0 1,z,,0,1 2,c,go,3,0 2,d,go,4,0",
        "episode,state,action,reward,next_state,done 1,a,go,1,b,0 1,b,go,2,,1 2,c,go,3,d,0 2,d,go,4,,0",
        "s,a,r,s',done a,go,1,b,0 b,go,2,NA,1 c,go,3,d,0 d,go,4,NA,0",
        "episode,step,state,action,reward,done 1,0,a,go,1,0 1,1,b,go,2,1 2,0,c,go,3,0 2,1,d,go,4,0",
        "s,a,r,done a,go,1,0 b,go,2,1 c,go,3,0 d,go,4,0",
    ],
)
def test_ways_to_tell_an_ending_from_a_time_limit(read, log):
    expected = [("a", "go", 1, "b"), ("b", "go", 2, END), ("c", "go", 3, "d"), ("d", "go", 4, UNKNOWN)]
    assert steps(read(lines(log))) == expected


@pytest.mark.parametrize(
    "log",
    [
        "episode,state,action,reward,done 1,a,go,1,1 1,z,,,1 2,c,go,3,0 2,d,,,0",
        "state,action,reward,terminated,truncated a,go,1,1,0 z,,,, c,go,3,0,1 d,,,,",
        "state,action,reward,done,truncated a,go,1,0,0 z,,0,1,0 c,go,3,0,0 d,,0,0,1",
    ],
)
def test_a_row_without_an_action_closes_an_episode(read, log):
    assert steps(read(lines(log))) == [("a", "go", 1, END), ("c", "go", 3, "d")]


def test_a_result_on_the_closing_row_is_the_last_steps_reward(read):
    log = "episode,state,action,reward 1,a,go,0 1,won,,1 2,a,wait,0 2,lost,,-1"
    assert steps(read(lines(log))) == [("a", "go", 1, END), ("a", "wait", -1, END)]


@pytest.mark.parametrize(
    ("log", "outcomes"),
    [
        ("1,0,0,1 1,1,0,1 2,0,0,1 2,1,0,1 3,0,0,1", [1, UNKNOWN, 1, UNKNOWN, END]),
        ("1,0,0,0 1,1,0,1 2,0,0,0 2,1,0,-1", [1, END, 1, END]),
    ],
)
def test_without_done_the_longest_episodes_met_a_limit_unless_only_last_steps_pay(read, log, outcomes):
    rows = read(lines(f"episode,state,action,reward {log}"))
    assert [step[3] for step in steps(rows)] == outcomes and "no done column" in rows.remarks[0]


def test_without_any_episodes_each_row_is_a_decision(read):
    rows = read(FIRM, columns={"action": "offer", "reward": "revenue"}, features=["plan"])
    assert [step[3] for step in steps(rows)] == [END] * 5 and "episode=customer_id" in rows.remarks[0]


def test_next_columns_are_the_next_observation_and_nothing_bootstraps_across_a_jump(read):
    rows = read("x,target,action,reward,next_x,next_target,done\n1,5,0,1,2,5,0\n7,5,1,1,8,5,0\n")
    assert steps(rows) == [([1, 5], 0, 1, [2, 5]), ([7, 5], 1, 1, [8, 5])] and rows.has_gaps


def test_next_columns_that_were_made_by_shifting(read):
    frame = firm().sort_values("month")
    shifted = frame.groupby("customer_id")[["plan", "use", "vip"]].shift(-1).add_prefix("next_")
    assert steps(read(frame.join(shifted), columns=ROLES)) == FIRM_STEPS


@pytest.mark.parametrize(
    ("now", "later"),
    [("s", "sp"), ("s", "s_next"), ("obs", "new_obs"), ("state", "new_state"), ("from", "to"), ("x_before", "x_after")],
)
def test_a_next_state_under_another_name_is_asked_about(read, now, later):
    log = lines(f"{now},action,reward,{later},done 1,0,10,2,1 0,0,0,1,0")
    with pytest.raises(UserError, match="looks like the next value") as refusal:
        read(log)
    assert steps(read(log, columns=cures(refusal))) == [(1, 0, 10, END), (0, 0, 0, 1)]


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("names", ["1,1 1,10", "0,1 1,0", "a A", "02134 2134", "1.1 1.10", "NA EU", "None 10"])
def test_names_stay_as_typed(read, names, separator):
    rows = "".join(f'"{name}"|"{name}"|1|1\n' for name in names.split())
    found = steps(read(f"state|action|reward|done\n{rows}".replace("|", separator)))
    assert [step[:2] for step in found] == [(name, name) for name in names.split()]


def test_names_that_look_alike_are_pointed_out(read):
    rows = read("plan,action,reward\nPro,go on,1\npro,go\xa0on,1\n")
    assert rows.action_names == ("go on",) and "'Pro' and 'pro' count as different names." in rows.remarks


def test_numbers_and_truths_keep_their_type(read):
    assert read("state;action;reward\n3;0,5;1,5\n10;2;1\n").action_names == (0.5, 2)
    rows = read("state,action,reward\n10,TRUE,1\n3.0,false,1\n")
    assert repr((rows.state_names, rows.action_names)) == "((3, 10), (False, True))"


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["3G", "4G", "5G"], ("3G", "4G", "5G")),
        (["TRUE", "false", ""], ("", "False", "True")),
        (["02134", "10001"], ("02134", "10001")),
        (["1", "2"] * 1000 + ["3+", "3+", "1"], ("1", "2", "3+")),
        ([""] * 2001 + ["gold"], ("", "gold")),
        (["1", "NA", "2.5", "", "?"], ()),
    ],
)
def test_words_are_categories_however_rare(read, cells, categories):
    (column,) = read("kind,action,reward\n" + "".join(f"{cell},go,1\n" for cell in cells)).columns
    assert (column.categories, column.has_blanks) == (categories, not categories)


def many_decisions(**columns):
    return pd.DataFrame({"x": np.arange(200) % 7, "action": "go", "reward": 1} | columns)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("userId", np.arange(200)),
        ("seen", 1_700_000_000 + np.arange(200)),
        ("Unnamed: 0", np.arange(200) % 100),
        ("index", np.arange(200)),
        ("joined", "03.2025"),
        ("email", [f"{n}@example.org" for n in range(200)]),
    ],
)
def test_ids_times_and_row_numbers_are_not_inputs(read, name, cells):
    rows = read(many_decisions(**{name: cells}))
    assert rows.headings == ["x"] and name in rows.remarks[0]


@pytest.mark.parametrize(
    ("name", "cells"), [("row", np.arange(200) % 5), ("level1", np.arange(200) % 5), ("index", 0.5), ("final", 7)]
)
def test_a_feature_is_not_lost_for_its_name(read, name, cells):
    assert read(many_decisions(**{name: cells})).headings == ["x", name]


@pytest.mark.parametrize(("name", "cells"), [("account", 7 * np.arange(200)), ("index", np.arange(200) % 100)])
def test_numbers_that_may_be_ids_are_asked_about(read, name, cells):
    frame = many_decisions(**{name: cells})
    with pytest.raises(UserError, match=f"{name}.*--features"):
        read(frame)
    assert read(frame, features=[name]).headings == [name]


def test_a_customers_name_is_no_input_and_a_page_that_changes_is(read):
    frame = many_decisions(episode=np.arange(200) // 5, done=0, page=[f"page {n % 30}" for n in range(200)])
    assert read(frame.assign(name="Ann " + frame.episode.astype("str"))).headings == ["x", "page"]


def test_cloning_needs_no_rewards(read):
    log = lines("episode,x,action 1,0.5,a 1,1.5,b")
    assert [step[:2] for step in steps(read(log, needs_rewards=False))] == [([0.5], "a"), ([1.5], "b")]
    with pytest.raises(UserError, match="--columns reward=NAME"):
        read(log)


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("action reward done episode", "goes on after its ending on line 4.*time=NAME"),
        ("action reward done", "customer_id changes here.*episode=customer_id"),
        ("action reward done time", "month is the same as on line 5.*episode=NAME"),
        ("action reward episode", "month goes back.*time=month"),
        ("action reward", "same customer_id.*episode=customer_id time=month"),
        ("done episode time", "no column called action or reward. Its columns are: plan, use, vip"),
    ],
)
def test_a_newest_first_export_is_not_read_as_it_lies(read, named, message):
    with pytest.raises(UserError, match=message):
        read(FIRM, columns={role: ROLES[role] for role in named.split()})


@pytest.mark.parametrize(
    ("log", "message", "ends"),
    [
        ("x,action,reward,terminals 1,a,1,0 2,a,1,1", "like the done column", [[2], END]),
        ("x,action,reward,done,timeout 1,a,1,0,1 2,a,1,1,0", "like the truncated column", [UNKNOWN, END]),
        ("x,action,reward,done,traj 1,a,1,0,1 2,a,1,1,2", "like the episode column", [UNKNOWN, END]),
        ("episode,step,action,reward,done,x 1,2,a,1,0,2 1,1,a,1,0,1", "step goes back", [[2], UNKNOWN]),
        ("state,action,reward,x a,a,1,1", "x beside state", [END]),
        (
            "episode,x,action,reward,left" + "".join(f" {n},1,a,1,no {n},2,a,1,yes" for n in range(10)),
            "left is true only where an episode stops",
            [[2], END] * 10,
        ),
    ],
)
def test_a_column_that_may_have_a_role_is_asked_about_and_the_cure_works(read, log, message, ends):
    with pytest.raises(UserError, match=message) as refusal:
        read(lines(log))
    assert [step[3] for step in steps(read(lines(log), columns=cures(refusal)))] == ends


def test_an_id_may_come_back_only_if_the_user_says_so(read):
    log = lines("episode,state,action,reward,done 1,a,go,1,1 1,b,go,2,0 1,c,go,3,1")
    with pytest.raises(UserError, match=r"line 3.*--reused-ids"):
        read(log)
    assert [step[3] for step in steps(read(log, reused_ids=True))] == [END, "c", END]


def test_an_input_may_be_called_an_id(read):
    log = lines("item_id,action,reward,done 7,go,1,0 8,go,2,0 7,go,3,1")
    assert [step[3] for step in steps(read(log, features=["item_id"]))] == [[8], [7], END]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("30", "30 kg"), "line 4, action 'a': the y '30 kg' is not a number"),
        (CLEAN.replace("3.5", "inf"), "line 4, action 'a': the x 'inf' is not a number"),
        (CLEAN.replace("3.5", "1e300"), "line 4, action 'a': the x 1e.300 is too large"),
        (CLEAN.replace(",3,", ",,"), "line 4, action 'a': the reward is missing"),
        (CLEAN.replace("2,1\n", "2,maybe\n"), "line 3, action 'b': done is 'maybe'"),
        (CLEAN.replace(",b,", ",,"), "line 3: the action is empty"),
        (CLEAN.replace("30,a,3", "30,,0"), "line 4: the action is empty"),
        (lines("x,action,reward 1,a,1 2,,0 3,a,1"), "line 3: the action is empty"),
        (lines("x,action,reward 1,0,1 2,NA,1 3,1,1"), "line 3, action 'NA': the action is empty"),
        (lines("state,action,reward,next_state,done a,go,1,,0 b,go,1,,1"), "line 2.*the next state is empty"),
        (lines("x,y,action,reward,next_x 1,2,go,1,3"), "no next_y"),
        (lines("episode,time,x,action,reward 1,1,5,go,1 1,1,6,go,1"), "line 3.*same as on line 2"),
        (
            lines(",age,banner,clicked 0,31,top,0"),
            "no column called action or reward. Its columns are: Unnamed: 0, age",
        ),
        ("x,action,reward\n", "no rows"),
        ("x,action,reward", "no rows"),
    ],
)
def test_a_malformed_log_is_refused_with_its_line(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)

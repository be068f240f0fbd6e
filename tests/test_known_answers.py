"""Learning from logs whose best policy and true score are known. benchmarks/known_answers.py runs many more."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import qcade
from benchmarks import random_models as models


def learn(folder, steps=100_000, **settings):
    """With the default settings, in a share of the default length."""
    pace = {"steps": steps, "lr_steps": steps}
    run = qcade.train(**{"algo": "offline-q"} | pace | settings, out=folder / "run", quiet=True)
    return qcade.load(run), run.summary["data"]


@pytest.mark.parametrize(("seed", "form"), list(enumerate(["frame", "csv", "recording", "arrays", "vectors"])))
def test_a_generated_model_is_solved_from_its_log_and_the_interval_holds_the_truth(seed, form, tmp_path):
    problem = models.draw(seed, small=True)
    given = models.FORMS[form](problem, models.random_play(problem, seed, 300), tmp_path)
    policy, found = learn(tmp_path, 50_000, **given.settings)
    actions = models.chosen_actions(problem, policy, given)
    assert models.share_of_gain(problem, actions) > 0.98
    truth = models.true_score(problem, actions, found["horizon"])
    assert found["estimated_score_low"] <= truth <= found["estimated_score_high"]


def test_intervals_hold_the_true_score_of_a_rule_nine_times_in_ten(tmp_path):
    held = []
    for seed in range(20):
        problem = models.draw(seed, small=True)
        given = models.as_csv(problem, models.random_play(problem, seed, 100), tmp_path)
        actions = problem.legal.argmax(1)
        rule = {each["state"]: given.actions[action] for each, action in zip(given.observations, actions, strict=True)}
        estimate = qcade.estimate(lambda rows, rule=rule: rows["state"].map(rule), **given.settings)
        held.append(estimate.low <= models.true_score(problem, actions, estimate.horizon) <= estimate.high)
    assert np.mean(held) >= 0.9


def test_a_prize_behind_choices_that_the_log_mostly_got_wrong_is_found(tmp_path):
    """Stopping at once pays 1. Going on pays 10 after three steps, and a later stop costs 10."""
    random, rows = np.random.default_rng(0), []
    for _ in range(2_000):
        for stage in range(3):
            stops = random.random() < 0.5
            reward = (-10 if stage else 1) if stops else 10 * (stage == 2)
            rows.append((stage, random.random(), "stop" if stops else "go", reward, stops or stage == 2))
            if stops:
                break
    policy, found = learn(tmp_path, data=pd.DataFrame(rows, columns=["stage", "noise", "action", "reward", "done"]))
    assert policy.act([0, 0.5]) == "go" and found["verdict"] == "better"
    assert found["estimated_score"] == pytest.approx(10, rel=0.02)


def test_the_one_action_in_twenty_that_climbs_is_found_on_every_rung(tmp_path):
    random, climbs, rows = np.random.default_rng(0), [3, 11, 0, 17, 8], []
    for _ in range(200):
        rung = 0
        while rung < 5:
            action = random.integers(20)
            rows.append((rung, action, (rung := rung + (action == climbs[rung])) == 5))
    rungs, actions, arrived = np.array(rows).T
    np.savez(
        tmp_path / "log.npz", observations=rungs[:, None] * 1.0, actions=actions, rewards=arrived, terminals=arrived
    )
    policy, _ = learn(tmp_path, data=tmp_path / "log.npz")
    assert [policy.act([float(rung)]) for rung in range(5)] == climbs


def test_single_decisions_are_made_as_well_as_by_least_squares_for_each_action(tmp_path):
    """A customer buys at 100 less the discount, with a chance that the discount raises for the price-conscious."""
    random, discounts = np.random.default_rng(0), np.array([0, 10, 25])
    rows = pd.DataFrame({"loyalty": random.random(6_000), "thrift": random.random(6_000), "age": random.random(6_000)})
    odds = 2 * rows[["loyalty"]].to_numpy() - 2.5 + 0.12 * rows[["thrift"]].to_numpy() ** 2 * discounts
    chances, actions, everyone = 1 / (1 + np.exp(-odds)), random.integers(3, size=len(rows)), np.arange(len(rows))
    rewards = (100 - discounts[actions]) * (random.random(len(rows)) < chances[everyone, actions])
    policy, _ = learn(tmp_path, data=rows.assign(action=actions, reward=rewards))
    inputs, worth = rows.assign(one=1).to_numpy(), chances * (100 - discounts)
    lines = np.stack([inputs @ np.linalg.lstsq(inputs[actions == a], rewards[actions == a])[0] for a in range(3)], 1)
    assert worth[everyone, policy.predict(rows)].mean() > 0.99 * worth[everyone, lines.argmax(1)].mean()


def test_one_huge_reward_leaves_the_other_choices_right(tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.integers(2, size=(2_000, 2)), columns=["kind", "action"]).assign(x=random.random(2_000))
    log["reward"] = 10 * (log["kind"] == log["action"])
    log.loc[log["reward"].idxmax(), "reward"] = 1_000_000
    policy, _ = learn(tmp_path, 25_000, data=log)
    assert np.mean(policy.predict(log) == log["kind"]) > 0.95


def test_rewards_keep_their_sizes_in_a_log_of_grey_frames(tmp_path):
    random = np.random.default_rng(0)
    actions, frames = random.integers(2, size=400), random.integers(255, size=(400, 16, 16), dtype=np.uint8)
    np.savez(tmp_path / "log.npz", observations=frames, actions=actions, rewards=1 + 9 * actions, terminals=actions**0)
    policy, _ = learn(tmp_path, 6_400, data=tmp_path / "log.npz", frame_stack=2, cql_alpha=0, lr=3e-3)
    assert policy.q_values(frames[[0, 0]]) == pytest.approx([1, 10], abs=1.5)


@pytest.mark.parametrize("pay", [1, -1])
def test_episodes_of_one_length_are_scored_in_full(pay):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"x": random.random(2_000), "action": random.integers(2, size=2_000), "reward": pay})
    estimate = qcade.estimate(lambda rows: rows["x"].round(), log.assign(done=log.index % 10 == 9))
    assert estimate.trusted and estimate.score == pytest.approx(10 * pay, rel=0.01)


def test_shuffled_steps_teach_the_same_policy_and_give_no_verdict(tmp_path):
    """Cashing in pays 1. Investing costs 2, and pays 10 three steps later."""
    random, rows = np.random.default_rng(0), []
    for level in random.random(1_000):
        investing = [
            (stage, level, "invest", (-2, 0, 0, 10)[stage], stage + 1, level, stage == 3) for stage in range(4)
        ]
        rows += investing if random.random() < 0.3 else [(0, level, "cash", 1, 0, level, True)]
    log = pd.DataFrame(rows, columns=["stage", "level", "action", "reward", "next_stage", "next_level", "done"])
    policy, found = learn(tmp_path, 50_000, data=log.sample(frac=1, random_state=0))
    assert policy.act([0, 0.5]) == "invest" and found["verdict"] == "cannot tell"


def test_noise_that_a_policy_was_fitted_to_is_not_taken_for_a_gain(tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame(random.normal(size=(2_000, 20))).add_prefix("x")
    log = log.assign(action=random.integers(3, size=2_000), reward=random.normal(100, 30, 2_000))
    _, found = learn(tmp_path, 50_000, data=log, weight_prior=0)  # so that it overfits
    assert found["estimated_score_low"] < 100 < found["estimated_score_high"] < 106
    assert found["verdict"] == "no difference shown"


def test_a_score_that_the_fit_cannot_follow_is_not_trusted():
    """Random play drops a pole within 30 steps, and says too little of a rule that holds it up for hundreds."""
    env, random, rows = gym.make("CartPole-v1"), np.random.default_rng(0), []
    observation, _ = env.reset(seed=0)
    for action in random.integers(2, size=10_000).tolist():
        following, reward, done, _, _ = env.step(action)
        rows.append((*observation, action, reward, done))
        observation = env.reset()[0] if done else following
    log = pd.DataFrame(rows, columns=["x", "speed", "angle", "turning", "action", "reward", "done"])
    for weight in (1, 3, 10):
        estimate = qcade.estimate(lambda rows, weight=weight: 1 * (weight * rows["angle"] + rows["turning"] > 0), log)
        assert estimate.low <= estimate.horizon <= estimate.high


def course_of_treatment(rule, patients=3_000):
    """Six visits. A dose shrinks the size, which counts only at the last, and each visit costs its toxicity."""
    random, visits = np.random.default_rng(0), []
    rows = pd.DataFrame({"size": random.uniform(3, 8, patients), "toxicity": random.random(patients)})
    for visit in range(6):
        dose = random.integers(3, size=patients) if rule is None else rule(rows)
        size = (rows["size"] + 0.5 - 0.6 * dose + random.normal(0, 0.3, patients)).clip(0)
        reward = (visit == 5) * (50 - 6 * size) - 2 * rows["toxicity"] ** 2
        visits.append(rows.assign(episode=rows.index, time=visit, action=dose, reward=reward))
        rows = pd.DataFrame(
            {"size": size, "toxicity": rows["toxicity"] / 2 + dose**1.5 / 2 + random.random(patients) / 3}
        )
    return pd.concat(visits)


def test_a_result_at_the_last_step_is_counted_there_though_no_input_shows_the_step(tmp_path, capsys):
    def rule(rows):
        return 1 * (rows["size"] < 4)

    log, truth = course_of_treatment(None), course_of_treatment(rule, 100_000)["reward"].mean() * 6
    estimate = qcade.estimate(rule, log)
    assert estimate.low < truth < estimate.high < truth + 2
    qcade.train(data=log, steps=256, out=tmp_path)
    assert "step's number, which the policy cannot see" in capsys.readouterr().out


@pytest.mark.parametrize("inputs", [["city", "weekday"], ["state"]])
def test_a_choice_that_was_never_tried_in_some_state_does_not_count_as_free(inputs):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"city": random.integers(40, size=6_000).astype(str), "weekday": random.integers(7, size=6_000)})
    log = log.assign(city="c" + log["city"], state=log["city"] + "/" + log["weekday"].astype(str) + "d")[inputs]
    log["action"] = random.choice(["a", "b"], len(log), p=[0.85, 0.15])
    log["cost"] = 1_000 + 2 * (log["action"] == "b") + random.normal(0, 5, len(log))
    assert qcade.estimate(lambda rows: "b", log).score == pytest.approx(-1_002, abs=0.6)

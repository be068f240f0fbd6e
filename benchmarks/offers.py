"""Monthly retention offers: a log as a firm would export it, and the simulator that knows each policy's true worth.

    python benchmarks/offers.py        # learns from three logs, each with one timed command

The log has its owner's headings, dates, a text feature and blanks, and its newest rows come first.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from commands import command
from results_file import keep

import qcade

OFFERS, DISCOUNTS = np.array(["none", "10% off", "25% off"]), np.array([0, 0.10, 0.25])
PLANS, FEES = np.array(["basic", "plus", "pro"]), np.array([15, 30, 60.0])
SENSITIVITIES = np.array([1, 14, 6])  # to a discount, by plan
COLUMNS = {"episode": "customer_id", "time": "month", "action": "offer", "reward": "revenue", "done": "churned"}


def simulate(policy, customers, seed):
    """Twelve months. `policy` takes a frame of plan, engagement, tickets and habit, and gives each row's offer."""
    random, months = np.random.default_rng(seed), []
    ids, plan = 100_000 + random.permutation(customers), random.integers(3, size=customers)
    engagement, habit, stayed = random.random(customers), np.zeros(customers), np.ones(customers, bool)
    for month in range(1, 13):
        tickets = random.poisson(1, customers)
        seen = pd.DataFrame(
            {"plan": PLANS[plan], "engagement": engagement.round(3), "tickets": tickets, "habit": habit.round(3)}
        )
        offer = np.asarray(policy(seen))
        discount = DISCOUNTS[(offer[:, None] == OFFERS).argmax(1)]
        odds = (
            -1 - 2.5 * engagement + 0.25 * tickets + 0.8 * habit - SENSITIVITIES[plan] * (1.2 - engagement) * discount
        )
        churned = random.random(customers) < 1 / (1 + np.exp(-odds))
        revenue = np.where(churned, 0, FEES[plan] * (1 - discount))
        months.append(
            seen.assign(customer_id=ids, month=f"2025-{month:02}-01", offer=offer, revenue=revenue, churned=churned)[
                stayed
            ]
        )
        stayed &= ~churned
        engagement = np.clip(engagement + random.normal(0, 0.08, customers), 0, 1)
        habit = 0.7 * habit + 0.3 * (discount > 0)
    return pd.concat(months, ignore_index=True)


def worth(policy, customers=20_000):
    """A customer's true mean revenue over the year."""
    return simulate(policy, customers, seed=1)["revenue"].sum() / customers


def past_practice(seen):
    random = np.random.default_rng(int(seen["tickets"].sum()))
    usual = np.where(seen["tickets"] >= 2, 2, np.where(seen["engagement"] < 0.3, 1, 0))
    return OFFERS[np.where(random.random(len(seen)) < 0.3, random.integers(3, size=len(seen)), usual)]


def hand_rule(seen):
    """Written with knowledge of the simulator."""
    return OFFERS[2 * (seen["engagement"] < seen["plan"].map({"basic": 0, "plus": 0.85, "pro": 0.5})).to_numpy()]


def log(customers=4000, seed=0):
    rows = simulate(past_practice, customers, seed)
    rows.loc[np.random.default_rng(seed).random(len(rows)) < 0.03, "engagement"] = np.nan
    return rows.sort_values("month", ascending=False, kind="stable")


def measure(seed, folder):
    log(seed=seed).to_csv(folder / "offers.csv", index=False)
    columns = [f"{role}={name}" for role, name in COLUMNS.items()]
    seconds = command("train", "--data", folder / "offers.csv", "--columns", *columns, "--out", folder / "run").wall
    found = json.loads((folder / "run/summary.json").read_text())["data"]
    score, past, best = map(worth, (qcade.load(folder / "run").predict, past_practice, hand_rule))
    row = {"seed": seed, "seconds": seconds, "score": score, "share_of_gain": (score - past) / (best - past)}
    return row | {key: value for key, value in found.items() if key.startswith(("estimated_score", "verdict"))}


if __name__ == "__main__":
    for seed in range(3):
        with tempfile.TemporaryDirectory() as folder:
            keep("offers", measure(seed, Path(folder)))

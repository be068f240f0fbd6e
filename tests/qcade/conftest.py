"""A firm's table whose best decisions are known, and runs that have learned from it."""

import numpy as np
import pandas as pd
import pytest

import qcade

COLUMNS = {"action": "offer", "reward": "revenue"}
NETWORK = {"mlp_layers": (32,), "hidden": 32, "batch_size": 64, "lr": 0.01, "device": "cpu", "quiet": True}


class Firm:
    """The right offer pays 10, and a wrong one 0."""

    columns = COLUMNS

    @staticmethod
    def customers(count, seed=1):
        random = np.random.default_rng(seed)
        return pd.DataFrame(
            {
                "plan": random.choice(["basic", "pro"], count),
                "zip": random.choice(["02134", "10001"], count),
                "member": random.random(count) < 0.5,
                "usage": random.choice([0.25, 0.5, 7.5, 8.25, np.nan], count),
            }
        )

    @staticmethod
    def best(rows):
        is_called = rows["usage"].isna() | ((rows["zip"] == "02134") & rows["member"])
        return np.select([is_called, (rows["plan"] == "pro") & (rows["usage"] > 4)], ["call", "10% off"], "none")

    def log(self, count=900, seed=0):
        rows = self.customers(count, seed)
        offers = np.random.default_rng(seed + 100).choice(["call", "10% off", "none"], count)
        return rows.assign(offer=offers, revenue=10 * (offers == self.best(rows)))


@pytest.fixture(scope="session")
def firm():
    return Firm()


@pytest.fixture(scope="session")
def offline_q_run(firm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline-q")
    firm.log().to_csv(folder / "log.csv", index=False)
    settings = NETWORK | {"algo": "offline-q", "cql_alpha": 0, "folds": 2, "steps": 16_000, "average_steps": 1_000}
    return qcade.train(data=folder / "log.csv", columns=COLUMNS, out=folder / "run", **settings)


@pytest.fixture(scope="session")
def cloning_run(firm, tmp_path_factory):
    shown = firm.customers(600).assign(action=firm.best)
    return qcade.train(data=shown, algo="cloning", steps=9_600, out=tmp_path_factory.mktemp("cloning"), **NETWORK)


@pytest.fixture(scope="session")
def model_based_run(tmp_path_factory):
    """Run a new machine, and repair a worn one. Nobody ever acted on one that was sold."""
    steps = [("new", "run", 5, "worn", 0), ("new", "repair", 0, "new", 1), ("worn", "repair", 3, "sold", 1)]
    steps += [("worn", "run", 1, "worn", 1), ("007", "=sell", 1, "sold", 1)]
    log = pd.DataFrame(steps, columns=["state", "action", "reward", "next_state", "done"])
    return qcade.train(data=log, gamma=1, out=tmp_path_factory.mktemp("model-based"), quiet=True)

"""Learners with default settings on generated models, judged against `tabular.solve`.

    python benchmarks/known_answers.py logs idle      # about ten minutes each
    python benchmarks/known_answers.py cloning online
    python benchmarks/known_answers.py table          # with --published, of the rows in benchmarks/results/

Your rows are kept in runs/benchmarks/, and those that are already there are skipped.
"""

import argparse
import functools
import tempfile

import numpy as np
import pandas as pd
import random_models as models
from results_file import PUBLISHED, YOURS, keep, kept

import qcade
import tabular

TARGET = 0.98
IDLE_TRIES = 100
ONLINE = (("q-learning", "auto"), ("model-based", "auto"), ("dqn", "off"), ("dqn", "on"), ("policy-gradient", "off"))


def form_of(seed):
    """Each shape meets each form twice in 50 seeds."""
    return list(models.FORMS)[seed // len(models.SHAPES) % len(models.FORMS)]


def from_log(problem, given, algo, seed, folder):
    run = qcade.train(**given.settings, algo=algo, seed=seed, out=f"{folder}/{algo}", quiet=True)
    return models.chosen_actions(problem, qcade.load(run), given), run.summary["data"]


def estimate_beside_truth(problem, actions, found):
    truth, logged = (models.true_score(problem, each, found["horizon"]) for each in (actions, None))
    estimate = {key: found[f"estimated_score{suffix}"] for key, suffix in (("low", "_low"), ("high", "_high"))}
    return estimate | {"truth": truth, "truth_of_log": logged, "verdict": found["verdict"]}


def logs(seed, folder):
    """Random play. `best_supported` is the share that the counts' own model gets, which sampling error limits."""
    problem, form = models.draw(seed), form_of(seed)
    log = models.random_play(problem, seed)
    given = models.FORMS[form](problem, log, folder)
    actions, found = from_log(problem, given, "offline-q", seed, folder)
    row = {"form": form, "share": models.share_of_gain(problem, actions)}
    row |= estimate_beside_truth(problem, actions, found)
    if form in ("vectors", "frame"):  # which the model-based learner cannot take
        given = models.as_arrays(problem, log, folder)
    counted = from_log(problem, given, "model-based", seed, folder)[0]
    return row | {"best_supported": models.share_of_gain(problem, counted)}


def idle(seed, folder):
    """Actions do nothing, and the table has columns of noise to overfit."""
    problem = models.draw(seed, idle=True)
    given = models.as_noisy_frame(problem, models.random_play(problem, seed, IDLE_TRIES), folder)
    return estimate_beside_truth(problem, *from_log(problem, given, "offline-q", seed, folder))


def cloning(seed, folder):
    """Of a demonstrator who takes the best action in half of the steps, and otherwise any."""
    problem, form = models.draw(seed), "frame" if seed % 2 else "vectors"
    log = models.random_play(problem, seed, favoured=tabular.solve(problem.mdp).q.argmax(1))
    actions = from_log(problem, models.FORMS[form](problem, log, folder), "cloning", seed, folder)[0]
    return {"form": form, "share": models.share_of_gain(problem, actions)}


def online(seed, folder):
    problem, (algo, processes) = models.draw(seed), ONLINE[seed // len(models.SHAPES) % len(ONLINE)]
    env = functools.partial(problem.mdp.make_env, problem.limit)
    settings = {"algo": algo, "gamma": models.GAMMA} | ({} if processes == "auto" else {"env_processes": processes})
    policy = qcade.load(qcade.train(env, **settings, seed=seed, out=f"{folder}/run", quiet=True))
    actions = [policy.act(state, legal) for state, legal in enumerate(problem.legal)]
    return {"form": algo + " in processes" * (processes == "on"), "share": models.share_of_gain(problem, actions)}


ROWS = {
    "logs": (logs, range(500, 550)),
    "idle": (idle, range(600, 650)),
    "cloning": (cloning, range(300, 310)),
    "online": (online, range(400, 425)),
}


def table(rows):
    for name, part in pd.DataFrame(rows).groupby("row"):
        print(f"{name}: {len(part)} models")
        part = part.dropna(axis=1, how="all")
        for form, shares in part.groupby("form")["share"] if "share" in part else ():
            print(f"  {form:<20}{(shares >= TARGET).sum()} of {len(shares)} reach 98%; the least is {shares.min():.1%}")
        if "best_supported" in part:
            shares = part.best_supported
            print(f"  {'model-based':<20}{(shares >= TARGET).sum()} of {len(shares)}; the least is {shares.min():.1%}")
        if "verdict" in part:
            gain = np.where(np.isclose(part.truth, part.truth_of_log), 0, np.sign(part.truth - part.truth_of_log))
            claimed = part.verdict.map({"better": 1, "worse": -1}).fillna(0)
            wrong, held = (claimed != 0) & (claimed != gain), part.truth.between(part.low, part.high)
            print(f"  The interval holds the truth in {held.sum()}. Wrong verdicts: {wrong.sum()}.")
            print(f"  {part.verdict.value_counts().to_dict()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="+", choices=[*ROWS, "table"])
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of the row's own")
    parser.add_argument("--published", action="store_true")
    args = parser.parse_args()
    for name in (name for name in args.rows if name in ROWS):
        measure, seeds = ROWS[name]
        for seed in args.seeds or seeds:
            row = {"row": name, "seed": seed, "shape": models.draw(seed).shape}
            if not any(row.items() <= earlier.items() for earlier in kept("known_answers")):
                with tempfile.TemporaryDirectory() as folder:
                    keep("known_answers", row | measure(seed, folder))
    if rows := kept("known_answers", PUBLISHED if args.published else YOURS):
        table(rows)

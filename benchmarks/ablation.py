"""What each part of the default recipe is worth: the score at equal steps, with that part taken out.

python benchmarks/ablation.py Breakout Qbert [--steps 120000] [--parts nothing pooling]
"""

import argparse
import itertools
import tempfile

from results_file import keep

import qcade

WITHOUT = {
    "nothing": {},
    "pooling": {"torso": "small"},
    "colour": {"colour": False},
    "trail": {"trail": False},
    "inhibition": {"inhibition": 0},
    "reward-sizes": {"clip_rewards": True},
    "soap": {"optimizer": "adam"},
    "munchausen": {"munchausen": False},
    "rising-munchausen": {"munchausen_steps": 0},
    "huber": {"kappa": 0},
    "rising-gamma": {"early_gamma": 0},
    "weight-decay": {"weight_decay": 0},
    "centring": {"centre_inputs": False},
    "n-step": {"n_step": 1},
    "falling-n": {"early_n_step": 0},
    "quantiles": {"returns": "scalar"},
    "priorities": {"prioritized": False},
    "layer-norm": {"layer_norm": False},
    "dueling": {"dueling": False},
    "averaging": {"average_steps": 0},
    "optimism": {"optimism": 0},
    "held-exploration": {"exploration_run": 1},
    "life-endings": {"life_ends_return": False},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", metavar="game")
    parser.add_argument("--steps", type=int, default=120_000)
    parser.add_argument("--parts", nargs="+", choices=WITHOUT, default=WITHOUT)
    parser.add_argument("--games", type=int, default=10, help="to score each run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cores", type=int, default=0, help="default: all")
    args = parser.parse_args()
    for part, game in itertools.product(args.parts, args.names):
        settings = {"steps": args.steps, "seed": args.seed}
        with tempfile.TemporaryDirectory() as out:
            qcade.train(game, **settings, **WITHOUT[part], cores=args.cores, out=out, quiet=True, eval_episodes=0)
            score = qcade.evaluate(qcade.load(out), args.games).mean
        keep("ablation", {"game": game, **settings, "without": part, "score": round(score, 1)})

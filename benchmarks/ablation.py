"""What each part of the default recipe is worth: the score at equal steps, with that part taken out.

python benchmarks/ablation.py Pong [--steps 80000] [--parts all centring]
"""

import argparse
import tempfile

from results_file import keep

import qcade

WITHOUT = {
    "all": {},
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
    parser.add_argument("game")
    parser.add_argument("--steps", type=int, default=80_000)
    parser.add_argument("--parts", nargs="+", choices=WITHOUT, default=WITHOUT)
    parser.add_argument("--games", type=int, default=10, help="to score each run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cores", type=int, default=0, help="default: all")
    args = parser.parse_args()
    for part in args.parts:
        with tempfile.TemporaryDirectory() as out:
            evaluation = {"eval_episodes": args.games, "periodic_episodes": 1, "eval_every": args.steps}
            run = qcade.train(
                args.game,
                steps=args.steps,
                seed=args.seed,
                cores=args.cores,
                out=out,
                quiet=True,
                **evaluation,
                **WITHOUT[part],
            )
        keep(
            "ablation",
            {"game": args.game, "steps": args.steps, "seed": args.seed, "without": part, "score": run.score},
        )

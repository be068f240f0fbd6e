"""Times tabular.solve beside QuantEcon's methods on large sparse models, at equal accuracy.

    python benchmarks/planning.py [--states 100000] [--scale 10] [--chains]

Each time is the least of several solves after a warm-up, so no compiling is counted on either side.
"""

import argparse
import functools
import itertools
import math
import multiprocessing
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

sys.path.insert(0, str(Path(__file__).parents[1]))
import tabular

ACTIONS, GAMMA, TOL = 4, 0.99, 1e-6
PATIENCE = 20  # seconds
Arrays = tuple[sparse.csr_array, np.ndarray]


def random_model(states: int, successors: int = 5) -> Arrays:
    random, pairs = np.random.default_rng(0), states * ACTIONS
    chances = random.dirichlet(np.ones(successors), pairs).ravel()
    return _matrix(chances, random.integers(states, size=(pairs, successors))), random.random((states, ACTIONS))


def slippery_grid(side: int) -> Arrays:
    """Moves go ahead with 0.8 and to each side with 0.1. Each costs 1, until the far corner absorbs."""
    row, column = np.divmod(np.arange(side * side), side)
    steps = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    landing = np.stack([(row + r).clip(0, side - 1) * side + (column + c).clip(0, side - 1) for r, c in steps], 1)
    landing[-1] = side * side - 1
    successors = landing[:, [[a, (a + 1) % 4, (a - 1) % 4] for a in range(ACTIONS)]].reshape(-1, 3)
    rewards = np.full((side * side, ACTIONS), -1.0)
    rewards[-1] = 0
    return _matrix(np.tile([0.8, 0.1, 0.1], len(successors)), successors), rewards


def slippery_chain(states: int) -> Arrays:
    """Left or right with 0.9, else the other way. Each move costs 1, until the right end absorbs."""
    left, right = np.arange(-1, states - 1).clip(0), np.arange(1, states + 1).clip(max=states - 1)
    successors = np.column_stack([left, right, right, left])
    successors[-1] = states - 1
    rewards = np.full((states, 2), -1.0)
    rewards[-1] = 0
    return _matrix(np.tile([0.9, 0.1], 2 * states), successors.reshape(-1, 2), actions=2), rewards


def _matrix(chances: np.ndarray, successors: np.ndarray, actions: int = ACTIONS) -> sparse.csr_array:
    pairs, each = successors.shape
    where = np.arange(pairs, dtype=np.int32).repeat(each), successors.ravel().astype(np.int32)
    return sparse.csr_array((chances, where), (pairs, pairs // actions))


def race(contenders: dict[str, Callable[[], Any]], rounds: int) -> dict[str, tuple[float, Any]]:
    """Each one's least seconds, and its result. They take turns, so a busy spell slows all alike."""
    best: dict[str, tuple[float, Any]] = {}
    for _, (name, work) in itertools.product(range(rounds), contenders.items()):
        began = time.perf_counter()
        result = work()
        best[name] = min(time.perf_counter() - began, best.get(name, (math.inf,))[0]), result
    return best


def peer_model(P: sparse.csr_array, R: np.ndarray) -> DiscreteDP:
    state, action = np.divmod(np.arange(R.size), ACTIONS)
    return DiscreteDP(R.ravel(), sparse.csr_matrix(P), GAMMA, state, action)


def peer_solve(peer: DiscreteDP, method: str, **options: int) -> np.ndarray:
    """QuantEcon promises values within epsilon / 2."""
    return peer.solve(method, epsilon=2 * TOL, max_iter=10**6, **options).v


def peer_policy_iteration(peer: DiscreteDP) -> str:
    """In a process of its own, as its linear solves cannot be interrupted."""
    process = multiprocessing.get_context("fork").Process(target=peer_solve, args=(peer, "pi"))
    began = time.perf_counter()
    process.start()
    process.join(PATIENCE)
    unfinished = process.is_alive()
    process.kill()
    return f"stopped after {PATIENCE} s" if unfinished else f"{time.perf_counter() - began:.3f} s"


def compare(P: sparse.csr_array, R: np.ndarray, slow_methods: bool) -> None:
    built = race({"qcade": lambda: tabular.MDP(P, R, GAMMA), "QuantEcon": lambda: peer_model(P, R)}, 3)
    print("  building the model:", ", ".join(f"{name} {seconds:.3f} s" for name, (seconds, _) in built.items()))
    mdp, peer = built["qcade"][1], built["QuantEcon"][1]
    truth = peer.solve("mpi", epsilon=1e-10, max_iter=10**6).v
    contenders = {"qcade": lambda: tabular.solve(mdp, tol=TOL).values}
    for k in (5, 10, 20, 50):
        contenders[f"QuantEcon mpi, k = {k}"] = functools.partial(peer_solve, peer, "mpi", k=k)
    results = race(contenders, 7)
    if slow_methods:
        results |= race({"QuantEcon vi": lambda: peer_solve(peer, "vi")}, 1)
    for name, (seconds, values) in results.items():
        error, ratio = abs(values - truth).max(), seconds / results["qcade"][0]
        print(f"  {name:22} {seconds:7.3f} s  error {error:.1e}  {ratio:6.2f}× qcade's time")
    if slow_methods:
        print(f"  {'QuantEcon pi':24} {peer_policy_iteration(peer)}")


def show_growth(P: sparse.csr_array, R: np.ndarray) -> None:
    """The time to solve, beside QuantEcon's default, and the peak of memory to build and solve."""
    tracemalloc.start()
    solution = tabular.solve(mdp := tabular.MDP(P, R, GAMMA), tol=TOL)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    peer = peer_model(P, R)
    times = race({"qcade": lambda: tabular.solve(mdp, tol=TOL), "peer": lambda: peer_solve(peer, "mpi")}, 2)
    print(
        f"  {len(R):>9,} states: qcade {times['qcade'][0]:.3f} s, {solution.iterations} iterations, "
        f"peak {megabytes:,.0f} MB; QuantEcon mpi {times['peer'][0]:.3f} s"
    )


def show_chains() -> None:
    """A model that mixes slowly, at γ = 0.9999. The first length only loads the compiled code."""
    for states in (15_000, 25_000, 250_000, 1_000_000):
        mdp, times = tabular.MDP(*slippery_chain(states), 0.9999), []
        for method in ("auto", "pi"):
            solve = functools.partial(tabular.solve, mdp, method=method, progress=None)
            seconds, solution = race({method: solve}, 1)[method]
            times.append(f"{method} {seconds:.2f} s, error at most {solution.error_bound:.1e}")
        print(f"  {states:>9,} states:", "; ".join(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=100_000, help="the grid has nine tenths as many")
    parser.add_argument("--scale", type=int, default=10, help="also solve models this much larger; 0: don't")
    parser.add_argument("--quick", action="store_true", help="leave out QuantEcon's vi and pi")
    parser.add_argument("--chains", action="store_true", help="time slowly mixing chains, and nothing else")
    args = parser.parse_args()
    if args.chains:
        return show_chains()
    models: dict[str, Callable[[int], Arrays]] = {
        "random": random_model,
        "slippery grid": lambda states: slippery_grid(round(math.sqrt(0.9 * states))),
    }
    for method in ("mpi", "vi"):
        peer_solve(peer_model(*random_model(100)), method)
    for name, make in models.items():
        print(name)
        compare(*make(args.states), slow_methods=not args.quick)
        for states in (args.states, args.states * args.scale) if args.scale else ():
            show_growth(*make(states))


if __name__ == "__main__":
    main()

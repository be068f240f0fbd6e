"""Tells whether a name refers to a model. Imports nothing slow, because every command calls it."""

from pathlib import Path

BUILT_IN = {
    "mario": "a 3×3 grid with a prize, a pit and one slippery move (γ = 0.9)",
    "machine": "wash, paint and eject an object, at a price (γ = 0.99)",
    "three-state": "three states and two actions, small enough for paper (γ = 0.9)",
    "bandit": "one pull of one of five arms; --env-kwargs arms=10 or arms=[0.2,0.8]",
    "gambler": "stake capital on a coin, to reach 100; --env-kwargs heads=0.4 goal=100 (γ = 1)",
    "car-rental": "move cars overnight between two rental sites (γ = 0.9)",
}
MODEL_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")  # a workbook is refused, with the way to save it as CSV


def is_model_file(name: str | Path) -> bool:
    """Returns whether a name ends as a model file's does. The file need not exist, as a stored run's may be gone."""
    return str(name).lower().endswith(MODEL_SUFFIXES)


def is_model(name: str | Path) -> bool:
    """Returns whether a name is that of a built-in model, in any letter case, or of a model file."""
    return str(name).lower() in BUILT_IN or is_model_file(name)

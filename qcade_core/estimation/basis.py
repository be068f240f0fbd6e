"""Builds the features of a state on which fitted Q evaluation regresses a policy's values."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

MOST_FEATURES = 448
STEPS_FOR_A_FEATURE = 8
FEW_VALUES = 32  # a column with at most this many values gets a feature for each value
MOST_INPUTS = 96
MOST_CELLS = 128
RANDOM_FEATURES = 96
KNOTS = (0.15, 0.5, 0.8, 0.95)  # quantiles at which a fitted line may bend


def one_hot(*keys: np.ndarray) -> sparse.csr_array:
    """Returns sparse one-hot features [R, F], with one feature for each combination of the `keys` that occurs."""
    cells = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        _, codes = np.unique(key, return_inverse=True)
        _, cells = np.unique(cells * (codes.max() + 1) + codes, return_inverse=True)
    return sparse.csr_array((np.ones(len(cells)), cells, np.arange(len(cells) + 1)))


class SmoothBasis:
    """Builds linear, piecewise linear and random ReLU features, for logs whose observations seldom repeat.

    None of these features depends on the rewards, so none can fit the noise in them.
    """

    def __init__(self, observations: np.ndarray, is_category: np.ndarray) -> None:
        """Prepares the features of `observations` [R, D], in which NaN is a missing value.

        `is_category` [D] marks the columns that hold category codes, whose order has no meaning.
        """
        random = np.random.default_rng(0)
        lines, indicators, bends, discrete, measures = [], [], [], [], []
        for column, is_code in zip(observations.T, is_category, strict=True):
            is_blank, kinds = np.isnan(column), np.unique(column)
            if len(kinds) > 1 and not is_code:
                lines.append(_standardised(column))
            if 2 < len(kinds) <= FEW_VALUES or is_code:
                indicators.append(_commonest(one_hot(column), MOST_CELLS))
            elif is_blank.any():
                indicators.append(is_blank[:, None])
            if len(kinds) <= FEW_VALUES or is_code:
                discrete.append(column)
            else:
                measures.append(lines[-1][:, None])
                bends.append(np.maximum(measures[-1] - np.quantile(lines[-1], KNOTS), 0))
        inputs = np.column_stack([np.zeros((len(observations), 0)), *lines, *indicators]).astype(np.float32)
        if inputs.shape[1] > MOST_INPUTS:
            projection = random.standard_normal((inputs.shape[1], MOST_INPUTS), np.float32)
            inputs = inputs @ projection / inputs.shape[1] ** 0.5
        cells = [_commonest(one_hot(*discrete), MOST_CELLS)] if len(discrete) > 1 else []
        directions = random.standard_normal((inputs.shape[1], RANDOM_FEATURES), np.float32)
        ridges = _standardised(inputs @ directions) + random.uniform(-1, 1, RANDOM_FEATURES).astype(np.float32)
        self._inputs = inputs
        # A number may matter more in one category, or at one step, than in another.
        pairs = [(each, other) for other in [*measures, *bends] for each in indicators]
        fits = np.cumsum([each.shape[1] * other.shape[1] for each, other in pairs]) <= MOST_CELLS
        self._slopes = [_products(*pair) for pair in itertools.compress(pairs, fits)]
        self._curves = [*bends, np.maximum(ridges, 0) / math.sqrt(RANDOM_FEATURES)]
        self._cells = [each for each in cells if each.any(1).mean() > 0.5]  # only if they cover most rows

    def features(self, actions: np.ndarray, values: np.ndarray | None, steps: int, coarse: bool = False) -> np.ndarray:
        """Returns the features [R, F] for a policy that takes `actions` [R]. F grows with the number of `steps`.

        `values` [R] are the policy's own state values, if it has any, and become one feature. With `coarse`, there are
        at most a third as many features, and no random ones.
        """
        by_action = _commonest(one_hot(actions), MOST_CELLS)
        blocks = [np.ones((len(actions), 1)), by_action]
        if values is not None:
            blocks.append(_standardised(values)[:, None])
        room = min(MOST_FEATURES, steps // STEPS_FOR_A_FEATURE) // (3 if coarse else 1)
        room -= sum(block.shape[1] for block in blocks)
        for block in self._in_order_of_need(by_action, coarse):
            if room <= 0:
                break
            blocks.append(block[:, :room])
            room -= block.shape[1]
        return np.hstack(blocks, dtype=float)

    def _in_order_of_need(self, by_action: np.ndarray, coarse: bool) -> Iterator[np.ndarray]:
        yield self._inputs
        yield from self._cells
        common = by_action[:, 1 : 1 + MOST_INPUTS // max(self._inputs.shape[1], 1)].T
        yield from (self._inputs * chosen[:, None] for chosen in common)
        yield from self._slopes
        yield from self._curves[:-1] if coarse else self._curves
        yield from (curve * chosen[:, None] for curve in self._curves[:-1] for chosen in common)


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left[:, :, None] * right[:, None]).reshape(len(left), -1)


def _standardised(values: np.ndarray) -> np.ndarray:
    """Scales each column to mean 0 and variance 1, and clips it to ±5 to limit outliers. NaN becomes 0."""
    deviations = np.nan_to_num(values - np.nanmean(values, 0, dtype=float))
    return (deviations / np.maximum(deviations.std(0), 1e-30)).clip(-5, 5).astype(np.float32)


def _commonest(features: sparse.csr_array, count: int) -> np.ndarray:
    return features[:, np.argsort(-features.sum(0), kind="stable")[:count]].astype(bool).toarray()

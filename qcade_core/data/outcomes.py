"""Settles what follows the last step of an episode that was cut off.

A log seldom shows the state after such a step. To leave the step out would overstate endings: every last step that
ended would count, and none that went on.
"""

import dataclasses

import numpy as np

from qcade_core.data.dataset import Dataset

FEWEST_LAST_STEPS = 10  # to tell a time limit from chance
MOST_DONORS = 2_000  # for each action
QUERIES_AT_A_TIME = 2_000


def with_outcomes(data: Dataset) -> Dataset:
    """The log, with an outcome for each step that was cut off, where one can be had.

    If the observation shows that time is up, the step is an ending. Otherwise it leads where a like step led.
    """
    if data.spaces.images:
        return data
    ends = np.zeros(len(data.actions), bool)
    if shows_the_clock(data):
        ends[_last_steps(data)] = True
    unfinished = np.flatnonzero(data.has_action & data.is_final)
    donors = np.where(ends[unfinished], unfinished - 1, _like_steps(data, unfinished))
    is_settled = ends[unfinished] | (donors >= 0)
    if not (ends.any() or is_settled.any()):
        return data
    places, sources = unfinished[is_settled] + 1, donors[is_settled] + 1
    is_final = data.is_final.copy()
    is_final[places - 1] = False
    masks = data.action_masks
    return dataclasses.replace(
        data,
        frames=np.insert(data.frames, places, data.frames[sources], axis=0),
        actions=np.insert(data.actions, places, data.actions[sources]),
        rewards=np.insert(data.rewards, places, 0),
        has_action=np.insert(data.has_action, places, False),
        terminated=np.insert(data.terminated | ends, places, False),
        is_final=np.insert(is_final, places, True),
        action_masks=None if masks is None else np.insert(masks, places, masks[sources], axis=0),
        copied_from=np.insert(data.origins, places, data.origins[sources]),
    )


def with_fixed_length_as_limit(data: Dataset) -> Dataset:
    """Where all the longest episodes end at one step, and nothing in the observation foretells it, cuts them off.

    Such an ending is no risk that every step runs, which is how a model without a clock would take it.
    """
    last = _last_steps(data)
    is_fixed = len(last) >= FEWEST_LAST_STEPS and data.terminated[last].all() and data.times[last[0]] > 0
    if not is_fixed or data.spaces.images or shows_the_clock(data):
        return data
    terminated, is_final, kept = data.terminated.copy(), data.is_final.copy(), np.ones(len(data.actions), bool)
    terminated[last], is_final[last], kept[last + 1] = False, True, False
    return dataclasses.replace(data, terminated=terminated, is_final=is_final).select(kept)


def shows_the_clock(data: Dataset) -> bool:
    """Whether the longest episodes' last observations are unlike all earlier ones, as when they count the steps."""
    last = _last_steps(data)
    if len(last) < FEWEST_LAST_STEPS or data.times[last[0]] == 0 or data.has_gaps:
        return False
    earlier = np.flatnonzero(data.has_action & (data.times < data.times[last[0]]))
    keys, frames = data.keys[last], data.frames.reshape(len(data.actions), -1)
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_new = (counts[which] >= FEWEST_LAST_STEPS) & ~np.isin(keys, data.keys[earlier])
    for column in frames.T:
        is_new |= (column[last] < np.fmin.reduce(column[earlier])) | (column[last] > np.fmax.reduce(column[earlier]))
    return bool(is_new.mean() > 0.9)


def _last_steps(data: Dataset) -> np.ndarray:
    """The last row with an action, of each of the longest episodes."""
    return np.flatnonzero(data.has_action & (data.times == data.lengths.max() - 1))


def _like_steps(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """For each row, a step that went on, with the same action and the same or the nearest observation; else -1."""
    donors, random = np.full(len(rows), -1), np.random.default_rng(0)
    going_on = np.flatnonzero(data.is_transition & ~data.terminated)
    if not len(rows) or not len(going_on):
        return donors
    pairs = data.keys + data.actions.astype(np.uint64)
    by_pair = going_on[np.argsort(pairs[going_on], kind="stable")]
    first, stop = (np.searchsorted(pairs[by_pair], pairs[rows], side) for side in ("left", "right"))
    donors[stop > first] = by_pair[random.integers(first[stop > first], stop[stop > first])]
    if data.spaces.kind == "discrete":
        return donors
    typical = np.nan_to_num(data.typical_observations())
    mean, spread = typical.mean(0), np.maximum(typical.std(0), 1e-12)

    def points(some: np.ndarray) -> np.ndarray:
        return np.nan_to_num((data.observations(some) - mean) / spread).reshape(len(some), -1).clip(-10, 10)

    for action in np.unique(data.actions[rows[donors < 0]]):
        wanting = np.flatnonzero((donors < 0) & (data.actions[rows] == action))
        pool = random.permutation(going_on[data.actions[going_on] == action])[:MOST_DONORS]
        for some in np.array_split(wanting, 1 + len(wanting) // QUERIES_AT_A_TIME) if len(pool) else ():
            offered = points(pool)
            donors[some] = pool[(np.square(offered).sum(1) / 2 - points(rows[some]) @ offered.T).argmin(1)]
    return donors

"""Fills in the next state of the last step of each truncated episode in a log.

A log seldom shows that state. Dropping the step would make endings look too likely, because last steps that ended would
be counted and last steps that went on would not.
"""

import dataclasses

import numpy as np

from qcade_core.data.dataset import Dataset

FEWEST_LAST_STEPS = 10  # to tell a time limit from chance
MOST_DONORS = 2_000  # for each action
QUERIES_AT_A_TIME = 2_000


def with_outcomes(data: Dataset) -> Dataset:
    """Returns the log with an outcome for the last step of each truncated episode, where one can be found.

    If the observation shows that time is up, the step becomes an ending. Otherwise it borrows the next state of a
    similar step.
    """
    if data.spaces.observation.images:
        return data
    ends = np.zeros(len(data.actions), bool)
    if observes_time(data):
        ends[_last_steps(data)] = True
    unfinished = np.flatnonzero(data.has_action & data.is_final)
    donors = np.where(ends[unfinished], unfinished - 1, _similar_steps(data, unfinished))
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
    """Returns the log with its longest episodes marked as truncated, if they all end at the same step.

    Such endings are really a time limit. A model that cannot see the time would take them for a risk at every step. The
    log is returned unchanged if its observations do show the time.
    """
    last = _last_steps(data)
    is_fixed = len(last) >= FEWEST_LAST_STEPS and data.terminated[last].all() and data.times[last[0]] > 0
    if not is_fixed or data.spaces.observation.images or observes_time(data):
        return data
    terminated, is_final, kept = data.terminated.copy(), data.is_final.copy(), np.ones(len(data.actions), bool)
    terminated[last], is_final[last], kept[last + 1] = False, True, False
    return dataclasses.replace(data, terminated=terminated, is_final=is_final).select(kept)


def observes_time(data: Dataset) -> bool:
    """Returns whether the observations seem to show the time, as they do if they include a step count.

    The test is that the last observations of the longest episodes are unlike all earlier observations.
    """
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
    """Returns the row of the last action in each of the log's longest episodes."""
    return np.flatnonzero(data.has_action & (data.times == data.lengths.max() - 1))


def _similar_steps(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """Returns, for each of `rows`, the row of a similar step whose episode went on, or -1 if there is none.

    A similar step has the same action, and the same or the nearest observation.
    """
    donors, random = np.full(len(rows), -1), np.random.default_rng(0)
    going_on = np.flatnonzero(data.is_transition & ~data.terminated)
    if not len(rows) or not len(going_on):
        return donors
    pairs = data.keys + data.actions.astype(np.uint64)
    by_pair = going_on[np.argsort(pairs[going_on], kind="stable")]
    first, stop = (np.searchsorted(pairs[by_pair], pairs[rows], side) for side in ("left", "right"))
    donors[stop > first] = by_pair[random.integers(first[stop > first], stop[stop > first])]
    if data.spaces.observation.kind == "discrete":
        return donors
    typical = np.nan_to_num(data.typical_observations())
    mean, spread = typical.mean(0), np.maximum(typical.std(0), 1e-12)

    def points(some: np.ndarray) -> np.ndarray:
        return np.nan_to_num((data.observations(some) - mean) / spread).reshape(len(some), -1).clip(-10, 10)

    for action in np.unique(data.actions[rows[donors < 0]]):
        wanting = np.flatnonzero((donors < 0) & (data.actions[rows] == action))
        pool = random.permutation(going_on[data.actions[going_on] == action])[:MOST_DONORS]
        for some in np.array_split(wanting, 1 + len(wanting) // QUERIES_AT_A_TIME) if len(pool) else ():
            candidates = points(pool)
            donors[some] = pool[(np.square(candidates).sum(1) / 2 - points(rows[some]) @ candidates.T).argmin(1)]
    return donors

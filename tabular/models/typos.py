"""Finds a state's name that looks like a typo for another, since a typo would silently change the model."""

import collections
import re
from collections.abc import Collection

from qcade_core.tables.names import loose_key


def find_typo(suspects: Collection[str], known: Collection[str]) -> tuple[str, str] | None:
    """Returns the first suspect that is one edit away from exactly one known name, together with that name.

    A name that is close to several, as room-c is to room-a and room-b, is no typo. Nor is one with another number.
    """
    by_key = collections.defaultdict(list)
    for suspect in suspects:
        for key in _keys(suspect):
            by_key[key].append(suspect)
    numbers = {digits for digits, _ in by_key}
    close = collections.defaultdict(set)
    for name in known:
        if _numbers(name) in numbers:
            for suspect in (found for key in _keys(name) for found in by_key.get(key, ())):
                if _is_one_edit(loose_key(suspect), loose_key(name)):
                    close[suspect].add(name)
    for suspect in suspects:
        alike = [name for name in close[suspect] if loose_key(name) == loose_key(suspect)]
        if alike or len(close[suspect]) == 1:
            return suspect, min(alike or close[suspect])
    return None


def _numbers(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[-+]?\d+", loose_key(name)))


def _keys(name: str) -> set[tuple[tuple[str, ...], str]]:
    """Returns the name, and the name without each letter in turn. Two names that are one edit apart share a key."""
    text, digits = loose_key(name)[:100], _numbers(name)
    return {(digits, text[:cut] + text[cut + 1 :]) for cut in range(len(text) + 1)}


def _is_one_edit(one: str, other: str) -> bool:
    """Returns whether two names that share a key differ by one letter or one swap. Very short names never do."""
    if len(one) != len(other):
        return max(len(one), len(other)) >= 3
    differences = sum(a != b for a, b in zip(one, other, strict=True))
    swapped = differences == 2 and sorted(one) == sorted(other)
    return differences == 0 or (swapped and len(one) >= 3) or (differences == 1 and len(one) >= 4)

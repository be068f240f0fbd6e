"""Finds names that look like slips of the pen for others."""

import collections
import re
import unicodedata
from collections.abc import Collection


def plain(name: str) -> str:
    """The name without the differences that a spreadsheet makes or hides: case, spaces and a final .0"""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".0")


def find_slip(suspects: Collection[str], trusted: Collection[str]) -> tuple[str, str] | None:
    """The first suspect that is one trusted name mistyped, and that name.

    A name that is close to several, as room-c is to room-a and room-b, is one of a family. So is one that
    differs in a number.
    """
    by_key = collections.defaultdict(list)
    for suspect in suspects:
        for key in _keys(suspect):
            by_key[key].append(suspect)
    numbers = {digits for digits, _ in by_key}
    close = collections.defaultdict(set)
    for name in trusted if suspects else ():
        if _numbers(name) in numbers:
            for suspect in (found for key in _keys(name) for found in by_key.get(key, ())):
                if suspect != name and _one_slip_apart(plain(suspect), plain(name)):
                    close[suspect].add(name)
    for suspect in suspects:
        alike = [name for name in close[suspect] if plain(name) == plain(suspect)]
        if alike or len(close[suspect]) == 1:
            return suspect, min(alike or close[suspect])
    return None


def _numbers(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[-+]?\d+", plain(name)))


def _keys(name: str) -> set[tuple[tuple[str, ...], str]]:
    """Names one edit apart share one of these: the name, and the name less any one letter."""
    text, digits = plain(name)[:100], _numbers(name)
    return {(digits, text[:cut] + text[cut + 1 :]) for cut in range(len(text) + 1)}


def _one_slip_apart(one: str, other: str) -> bool:
    """For names that share a key. Among short names, most near neighbours are meant."""
    if len(one) != len(other):
        return max(len(one), len(other)) >= 3
    differences = sum(a != b for a, b in zip(one, other, strict=True))
    swapped = differences == 2 and sorted(one) == sorted(other)
    return differences == 0 or (swapped and len(one) >= 3) or (differences == 1 and len(one) >= 4)

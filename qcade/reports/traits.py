"""Lists a run's traits: the settings, arguments, versions and code that tell one experiment from another.

Runs are compared on the true values, but a report shows only the redacted text of each.
"""

import collections
import json
from collections.abc import Collection
from typing import Any, NamedTuple

from qcade.reports.records import Record
from qcade_core.redaction import HIDDEN

MOST_IN_LABEL = 4


class Trait(NamedTuple):
    """One trait's true value, and the text that a report shows for it."""

    value: str  # as JSON, which may hold a secret
    text: str  # safe to share


Traits = dict[str, Trait]


def traits_of(record: Record, left_out: Collection[str] = ()) -> Traits:
    """Returns the run's traits by name, without those in `left_out`."""
    shown = record.shareable_settings
    # A path counts by what it held, and the user's environment by its code, however either was spelled.
    settings = record.settings | record.inputs
    skipped = {"env_kwargs", "env"} if "env.code" in record.made_by else {"env_kwargs"}
    traits = {name: _trait(value, shown.get(name)) for name, value in settings.items() if name not in skipped}
    for name, value in record.arguments().items():
        taken = name in settings or name in record.made_by
        traits[f"env_kwargs.{name}" if taken else name] = _trait(value, shown["env_kwargs"][name])
    for name, value in record.made_by.items():
        if _is_fingerprint(name) or name.partition(".")[2] not in settings["env_kwargs"]:  # Shop.size repeats size
            traits[name] = _trait(value, HIDDEN if _is_fingerprint(name) else value)
    if record.stopped:
        traits["stopped"] = _trait("early", "early")
    return {name: trait for name, trait in traits.items() if name not in left_out}


def identity(traits: Traits) -> frozenset[tuple[str, str]]:
    """Returns a key that is equal for runs whose traits all have the same true values."""
    return frozenset((name, trait.value) for name, trait in traits.items())


def shareable_texts(family: list[Traits]) -> list[dict[str, str]]:
    """Returns each group's traits as text. Hidden values and fingerprints that differ get different numbers."""
    values: dict[tuple[str, str], list[str]] = {}
    for traits in family:
        for name, trait in traits.items():
            if trait.value not in (known := values.setdefault((name, trait.text), [])):
                known.append(trait.value)

    def text(name: str, trait: Trait) -> str:
        known = values[name, trait.text]
        number = known.index(trait.value) + 1
        if _is_fingerprint(name):
            return f"v{number}"
        if len(known) == 1:
            return trait.text
        return trait.text.replace(HIDDEN, f"<hidden {number}>") if HIDDEN in trait.text else f"{trait.text} ({number})"

    return [{name: text(name, trait) for name, trait in traits.items()} for traits in family]


def differing(family: list[dict[str, str]]) -> list[str]:
    """Returns the names of the traits that differ, comparing only groups whose algorithm has that trait."""
    names = dict.fromkeys(name for texts in family for name in texts)

    def differs(name: str) -> bool:
        algos = {texts.get("algo") for texts in family if name in texts}
        return len({texts.get(name) for texts in family if texts.get("algo") in algos}) > 1

    return list(filter(differs, names))


def labels(peers: list[dict[str, str]], stem: str) -> list[str]:
    """Returns a label for each group that has the name `stem`: that name, and the traits that set the group apart.

    Where many traits differ, as after trying one setting at a time, a label leaves out the values that most share.
    """
    names = sorted(differing(peers), key=lambda name: name != "qcade")  # a new version may explain all the rest
    usual = set()
    if len(names) > MOST_IN_LABEL:
        counts = collections.Counter((name, texts.get(name)) for texts in peers for name in names)
        usual = {pair for pair, count in counts.items() if count > len(peers) / 2}
    result: list[str] = []
    for texts in peers:
        words = [f"{name}={texts.get(name, '-')}" for name in names if (name, texts.get(name)) not in usual]
        if len(words) > MOST_IN_LABEL:
            words[MOST_IN_LABEL:] = [f"and {len(words) - MOST_IN_LABEL} more"]
        result.append(" ".join([stem, *words]))
    return _numbered_where_ambiguous(result, peers)


def _numbered_where_ambiguous(labels: list[str], peers: list[dict[str, str]]) -> list[str]:
    """Adds a number to each label that is the same as a different group's."""
    kinds: dict[str, list[dict[str, str]]] = collections.defaultdict(list)
    for label, texts in zip(labels, peers, strict=True):
        if texts not in kinds[label]:
            kinds[label].append(texts)
    return [
        f"{label} ({kinds[label].index(texts) + 1})" if len(kinds[label]) > 1 else label
        for label, texts in zip(labels, peers, strict=True)
    ]


def _trait(value: Any, shown: Any) -> Trait:
    text = shown if isinstance(shown, str) else json.dumps(shown, sort_keys=True, ensure_ascii=False)
    return Trait(json.dumps(value, sort_keys=True), "-" if shown is None else text)


def _is_fingerprint(name: str) -> bool:
    """Returns whether the trait is a hash of code. A hash is never shown, as it could reveal a short password."""
    return name.endswith(".code")

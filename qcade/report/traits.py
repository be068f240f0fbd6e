"""The traits that tell experiments apart: settings, the environment's arguments, versions and code.

Runs are compared on the true values. Whatever is shown of them goes through this file, which redacts it.
"""

import collections
import json
from collections.abc import Collection
from typing import Any, NamedTuple

from qcade.report.records import Record
from qcade_core.redaction import HIDDEN, redact_settings

MOST_IN_LABEL = 4


class Trait(NamedTuple):
    value: str  # as JSON; it may hold a secret
    text: str  # safe to share


Traits = dict[str, Trait]


def traits_of(record: Record, left_out: Collection[str] = ()) -> Traits:
    shown, arguments = shareable_settings(record), record.settings["env_kwargs"]
    # A path counts by what it held, and the user's environment by its code, however either was spelled.
    settings = record.settings | record.inputs
    skipped = {"env_kwargs", "env"} if "env.code" in record.facts else {"env_kwargs"}
    traits = {name: _trait(value, shown.get(name)) for name, value in settings.items() if name not in skipped}
    for name, value in record.arguments().items():
        taken = name in settings or name in record.facts
        traits[f"env_kwargs.{name}" if taken else name] = _trait(value, shown["env_kwargs"][name])
    for name, value in record.facts.items():
        if _is_fingerprint(name) or name.partition(".")[2] not in arguments:  # Shop.size would repeat size
            traits[name] = _trait(value, HIDDEN if _is_fingerprint(name) else value)
    if record.stopped:
        traits["stopped"] = _trait("early", "early")
    return {name: trait for name, trait in traits.items() if name not in left_out}


def identity(traits: Traits) -> frozenset[tuple[str, str]]:
    return frozenset((name, trait.value) for name, trait in traits.items())


def shareable_settings(record: Record) -> dict[str, Any]:
    return redact_settings({name: value for name, value in record.settings.items() if value is not None})


def shareable_texts(family: list[Traits]) -> list[dict[str, str]]:
    """Each one's traits as text. Hidden values and fingerprints that differ are told apart by a number."""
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
    """The traits that differ, among the groups whose learner has them."""
    names = dict.fromkeys(name for texts in family for name in texts)

    def differs(name: str) -> bool:
        algos = {texts.get("algo") for texts in family if name in texts}
        return len({texts.get(name) for texts in family if texts.get("algo") in algos}) > 1

    return list(filter(differs, names))


def labels(peers: list[dict[str, str]], stem: str) -> list[str]:
    """For groups of one name: that name, and what tells each from the others."""
    names = differing(peers)
    plain = [n for n in names if len({texts[n] for texts in peers if n in texts}) > 1 and not _is_fingerprint(n)]
    chosen = plain if len(plain) <= MOST_IN_LABEL else []

    def kinds(names: list[str]) -> int:
        return len({tuple(map(texts.get, names)) for texts in peers})

    # A new qcade may bring a new preset, so it explains more than any one of that preset's settings.
    for name in sorted(names, key=lambda name: (name != "qcade", _is_fingerprint(name))):
        if kinds([*chosen, name]) > kinds(chosen):
            chosen = [*chosen, name]
    # Where many traits differ, as after trying one setting at a time, a label leaves out what most groups share.
    usual = _shared_by_most(peers) if len(plain) > MOST_IN_LABEL else {}

    def label(texts: dict[str, str]) -> str:
        own = [name for name in names if texts.get(name, "-") != usual.get(name, "-")]
        words = [stem, *(f"{name}={texts.get(name, '-')}" for name in chosen if name in own)]
        more = sum(name in own or name not in usual for name in plain if name not in chosen)
        return " ".join(words) + (f" and {more} more" if more else "")

    return list(map(label, peers))


def _shared_by_most(peers: list[dict[str, str]]) -> dict[str, str]:
    counts = collections.Counter(item for texts in peers for item in texts.items())
    return {name: text for (name, text), count in counts.items() if count > len(peers) / 2}


def _trait(value: Any, shown: Any) -> Trait:
    text = shown if isinstance(shown, str) else json.dumps(shown, sort_keys=True, ensure_ascii=False)
    return Trait(json.dumps(value, sort_keys=True), "-" if shown is None else text)


def _is_fingerprint(name: str) -> bool:
    """One is never shown: it may be the digest of a short secret."""
    return name.endswith(".code")

"""Which runs may be pooled: repeats within an environment, and one method across Atari games."""

import collections
import dataclasses
import functools
import json
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from qcade.report import published
from qcade.report.records import Record
from qcade.report.statistics import iqm, iqm_interval
from qcade.runs.configuration import config_from_dict
from qcade.runs.presets import read_preset
from qcade_core.errors import UserError

T = TypeVar("T")
UNKNOWN_PROTOCOL = "protocol not recorded yet"


@dataclasses.dataclass
class Group:
    """Runs that share an environment, a protocol and every setting but the seed."""

    protocol: str
    records: list[Record]
    label: str = ""

    def __post_init__(self) -> None:
        first = self.records[0]
        self.env, self.atari, self.settings = first.env, first.atari, first.settings
        self.scores = [record.score for record in self.records if record.score is not None]
        self.mean = float(np.mean(self.scores)) if self.scores else None
        self.iqm = float(iqm(self.scores)) if self.scores else None
        self.interval = iqm_interval(self.scores)
        self.cut_short = any(record.cut_short for record in self.records)

    @property
    def normalised_scores(self) -> list[float]:
        """Of whole games only: random Pong, cut off at 0 : 4, would pass for half the human's score."""
        if not self.atari or self.cut_short:
            return []
        scores = (published.human_normalised(self.env, score) for score in self.scores)
        return [score for score in scores if score is not None]

    @property
    def human_normalised(self) -> float | None:
        return float(np.mean(scores)) if (scores := self.normalised_scores) else None

    @property
    def published(self) -> list[published.PublishedScore]:
        if self.settings["env_kwargs"] or "env" in self.settings:  # not the environment that others played
            return []
        return published.published_scores(self.env, self.settings.get("sticky_actions", 0))

    def typical(self, field: str) -> float | None:
        """The mean steps or seconds of the finished runs."""
        values = [getattr(record, field) for record in self.records if record.finished]
        return float(np.mean(values)) if values and None not in values else None

    @property
    def notes(self) -> list[str]:
        states = collections.Counter(record.state for record in self.records if record.score is None)
        seeds = [record.seed for record in self.records if record.score is not None]
        return [
            *(f"{count} {state}" for state, count in states.items()),
            *["a seed repeats, so the runs are not independent"] * (len(set(seeds)) < len(seeds)),
            *["games were cut short, so not comparable with others' scores"] * self.cut_short,
        ]


@dataclasses.dataclass
class Aggregate:
    """One method under one protocol, over several games, on the human-normalised scale."""

    groups: list[Group]

    def __post_init__(self) -> None:
        self.label, self.protocol = self.groups[0].label, self.groups[0].protocol
        strata = [group.normalised_scores for group in self.groups]
        means = {group.env: float(np.mean(scores)) for group, scores in zip(self.groups, strata, strict=True)}
        self.games, self.runs = list(means), sum(map(len, strata))
        self.mean, self.median = float(np.mean([*means.values()])), float(np.median([*means.values()]))
        self.iqm, self.interval = float(iqm(*strata)), iqm_interval(*strata)
        self.atari5 = published.atari5_estimate(means)
        self.notes = ["games with more runs weigh more in the IQM"] * (len({*map(len, strata)}) > 1)


def partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts = collections.defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def group_records(records: list[Record]) -> list[Group]:
    groups = []
    for alike in partition(records, lambda record: (record.env, _text(record.settings))):
        # A run that has yet to record its protocol has that of the others with its settings.
        usual = next((record.protocol for record in alike if record.protocol), UNKNOWN_PROTOCOL)
        for protocol in sorted({record.protocol or usual for record in alike}):
            groups.append(Group(protocol, [r for r in alike if (r.protocol or usual) == protocol]))
    for family in partition(groups, lambda group: group.atari or group.env):
        _label(family)
    return sorted(groups, key=lambda group: (not group.atari, group.env, group.protocol, group.label))


def aggregate_games(groups: list[Group]) -> list[Aggregate]:
    games = [group for group in groups if group.normalised_scores]
    methods = partition(games, lambda group: (group.protocol, _text(group.settings)))
    return [Aggregate(method) for method in methods if len(method) > 1]


def differing_settings(groups: list[Group]) -> list[str]:
    """Among the groups whose learner has the setting."""

    def differs(name: str) -> bool:
        algos = {group.settings["algo"] for group in groups if name in group.settings}
        return len({_text(g.settings.get(name)) for g in groups if g.settings["algo"] in algos}) > 1

    return list(filter(differs, dict.fromkeys(name for group in groups for name in group.settings)))


def setting_text(value: Any) -> str:
    return "-" if value is None else value if isinstance(value, str) else _text(value)


def _label(family: list[Group]) -> None:
    """Its preset, and those of its departures from the preset that tell it apart from the others."""
    differing = [name for name in differing_settings(family) if name != "preset"]
    for brief in (True, False):  # the long form is for a preset that changed between the runs
        for group in family:
            preset, settings = group.settings["preset"], group.settings
            usual = _preset_settings(preset, settings["algo"]) if brief else {}
            names = [n for n in differing if settings.get(n) != usual.get(n) and n in settings]
            words = [preset or settings["algo"], *(f"{n}={setting_text(settings[n])}" for n in names)]
            group.label = " ".join(words)
        if len({group.label for group in family}) == len({_text(group.settings) for group in family}):
            return


@functools.cache
def _preset_settings(preset: str, algo: str) -> dict[str, Any]:
    try:
        return config_from_dict({"algo": algo} | read_preset(preset)).to_dict()
    except UserError:
        return {}


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)

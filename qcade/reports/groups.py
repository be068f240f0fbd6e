"""Groups the runs that repeat one experiment, and the groups that apply one method to several Atari games."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from qcade.reports import published, traits
from qcade.reports.records import UNRECORDED, Record
from qcade.reports.statistics import iqm, iqm_interval, probability_of_improvement, rank_test
from qcade.runs.provenance import PACKAGES
from qcade.runs.reference_scores import REFERENCES
from qcade.runs.run import Curve
from qcade_core.errors import UserError, did_you_mean
from qcade_core.redaction import HIDDEN

T = TypeVar("T")
UNKNOWN_PROTOCOL = "protocol not recorded yet"


@dataclasses.dataclass
class Group:
    """Runs that repeat one experiment: they share the environment, the protocol, the settings and the code."""

    protocol: str
    records: list[Record]
    identity: Hashable
    texts: dict[str, str] = dataclasses.field(default_factory=dict)  # each trait's value, as text that is safe to share
    label: str = ""

    def __post_init__(self) -> None:
        first = self.records[0]
        self.env, self.atari, self.settings = first.env, first.atari, first.shareable_settings
        self.scores = [record.score for record in self.records if record.score is not None]
        self.mean = float(np.mean(self.scores)) if self.scores else None
        self.iqm = float(iqm(self.scores)) if self.scores else None
        self.interval = iqm_interval(self.scores)
        self.cut_short = any(record.cut_short for record in self.records)

    @property
    def normalised_scores(self) -> list[float]:
        """The scores on the scale from random play, 0, to the human, 1. Empty if games were cut short.

        Random Pong, cut off at 0 : 4, would otherwise pass for half the human's score.
        """
        if not self.atari or self.cut_short:
            return []
        scores = (published.human_normalised(self.env, score) for score in self.scores)
        return [score for score in scores if score is not None]

    @property
    def human_normalised(self) -> float | None:
        return float(np.mean(scores)) if (scores := self.normalised_scores) else None

    @property
    def published(self) -> list[published.PublishedScore]:
        """The scores that others have published for this environment."""
        if not all(record.standard_env for record in self.records):
            return []
        return published.published_scores(self.env, self.settings.get("sticky_actions", 0))

    def typical(self, field: str) -> float | None:
        """Returns the mean of `steps` or `seconds` over the finished runs."""
        values = [getattr(record, field) for record in self.records if record.finished]
        return float(np.mean(values)) if values and None not in values else None

    @property
    def charted_records(self) -> list[Record]:
        """The finished runs, or all runs if none has finished. An unfinished run would end the others' mean early."""
        return [record for record in self.records if record.finished] or self.records

    def curves(self, tag: str) -> list[Curve]:
        """Returns the curve of each charted run that logged this tag."""
        return [record.curves[tag] for record in self.charted_records if tag in record.curves]

    def curves_by_time(self, tag: str, unit: float) -> list[Curve]:
        """Returns the same curves as `curves`, with wall-clock time in units of `unit` seconds in place of steps."""
        runs = [record.curves for record in self.charted_records if record.curves.keys() >= {tag, "seconds"}]
        return [Curve(np.interp(run[tag].steps, *run["seconds"]) / unit, run[tag].values) for run in runs]

    @property
    def verdicts(self) -> str:
        """The runs' verdict, or how many runs had each if they differ."""
        counts = collections.Counter(record.verdict for record in self.records if record.verdict)
        return ", ".join(
            f"{count} {verdict}" if len(counts) > 1 else verdict for verdict, count in counts.most_common()
        )

    @property
    def notes(self) -> list[str]:
        """Counts of the runs that have no score, followed by the `cautions`."""
        states = collections.Counter(record.state for record in self.records if record.score is None)
        return [f"{count} {state}" for state, count in states.items()] + self.cautions

    @property
    def cautions(self) -> list[str]:
        """What a reader should know before comparing this group's figures with another's."""
        seeds = [record.seed for record in self.records if record.finished]
        notes = []
        if len(set(seeds)) < len(seeds):
            notes.append("a seed repeats, so the runs are not independent")
        if self.cut_short:
            notes.append("games were cut short, so not comparable with others' scores")
        if steps := self.settings["eval_episode_steps"]:
            notes.append(f"scored for each episode's first {steps:,} steps")
        values = [{name: trait.value for name, trait in traits.traits_of(record).items()} for record in self.records]
        if mixed := traits.differing(values):
            notes.append(f"pooled over {', '.join(mixed)}")
        if stops := [record.steps or 0 for record in self.records if record.stopped]:
            notes.append(f"{len(stops)} stopped by a callback, the first at step {min(stops):,.0f}")
        own_code = "env" in self.settings or "custom" in self.settings.values()
        if own_code and len(self.records) > 1 and any(record.made_by == UNRECORDED for record in self.records):
            notes.append("your code is taken to be the same, though not every run recorded it")
        return notes


@dataclasses.dataclass
class Aggregate:
    """One method's human-normalised scores over several Atari games that share a protocol."""

    groups: list[Group]

    def __post_init__(self) -> None:
        self.label, self.protocol = self.groups[0].label, self.groups[0].protocol
        strata = [group.normalised_scores for group in self.groups]
        means = {group.env: float(np.mean(scores)) for group, scores in zip(self.groups, strata, strict=True)}
        self.games, self.runs = list(means), sum(map(len, strata))
        self.mean, self.median = float(np.mean([*means.values()])), float(np.median([*means.values()]))
        self.iqm, self.interval = float(iqm(*strata)), iqm_interval(*strata)
        self.atari5 = published.atari5_estimate(means)
        self.notes = ["games with more runs weigh more in the IQM"] if len({*map(len, strata)}) > 1 else []


class Comparison(NamedTuple):
    """How often one group or method outscores another. `better` and `worse` are their indices in a list."""

    better: int
    worse: int
    probability: float | None  # that a run of the first outscores a run of the second; None if either has one run
    p_value: float | None


def partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Splits the items into lists that share a key, in order of first appearance."""
    parts = collections.defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def group_records(records: list[Record], pool_over: Collection[str] = ()) -> list[Group]:
    """Groups and labels the runs. `pool_over` names the traits in which a group's runs may differ."""
    left_out = _trait_names(records, pool_over)
    traits_by_path = {record.path: traits.traits_of(record, left_out) for record in records}
    groups, ordered = [], sorted(records, key=lambda record: record.path)
    for alike in partition(ordered, lambda record: (record.env, traits.identity(traits_by_path[record.path]))):
        identity = traits.identity(traits_by_path[alike[0].path])
        # A run that has yet to record its protocol has that of the others with its traits.
        protocols = {record.path: record.protocol(left_out) for record in alike}
        usual = next(filter(None, protocols.values()), UNKNOWN_PROTOCOL)
        for protocol in sorted({text or usual for text in protocols.values()}):
            groups.append(Group(protocol, [r for r in alike if (protocols[r.path] or usual) == protocol], identity))
    for family in partition(groups, lambda group: group.atari or group.env):
        texts = traits.shareable_texts([traits_by_path[group.records[0].path] for group in family])
        for group, own_texts in zip(family, texts, strict=True):
            group.texts = own_texts
            for name in group.settings["env_kwargs"]:  # two maps stay two environments, though their names are hidden
                text = own_texts.get(f"env_kwargs.{name}") or own_texts.get(name)
                group.protocol = group.protocol.replace(f"{name}={HIDDEN}", f"{name}={text}")
        for peers in partition(family, _name):
            for group, label in zip(peers, traits.labels([g.texts for g in peers], _name(peers[0])), strict=True):
                group.label = label
    return sorted(
        groups, key=lambda group: (not group.atari, group.env, group.protocol, group.records[0].position, group.label)
    )


def aggregate_games(groups: list[Group]) -> list[Aggregate]:
    """Returns an aggregate for each method that has scores on at least two Atari games."""
    return [Aggregate(method) for method in by_method(groups) if len(method) > 1]


def by_method(groups: Iterable[Group]) -> list[list[Group]]:
    """Splits the groups that have normalised Atari scores into lists that differ only by their game."""
    games = [group for group in groups if group.normalised_scores]
    return partition(games, lambda group: (group.protocol, group.identity))


def by_environment(groups: list[Group]) -> list[list[Group]]:
    """Splits the groups into lists whose scores can be compared: those with one environment and protocol."""
    return partition(groups, lambda group: (group.env, group.protocol))


def reference_scores(groups: list[Group]) -> dict[str, float]:
    """Returns the mean scores of random play and of the user's rule, over the runs that have them."""
    references = [record.references for group in groups for record in group.records]
    scores = {key: [each[key] for each in references if key in each] for key in REFERENCES}
    return {key: float(np.mean(values)) for key, values in scores.items() if values}


def by_protocol(aggregates: list[Aggregate]) -> list[list[Aggregate]]:
    return partition(aggregates, lambda aggregate: aggregate.protocol)


def compare(rivals: Sequence[Group | Aggregate]) -> list[Comparison]:
    """Compares every pair that has scores on an environment in common."""
    members = [rival.groups if isinstance(rival, Aggregate) else [rival] for rival in rivals]
    scores = [{group.env: group.scores for group in groups if group.scores} for groups in members]
    comparisons = []
    for one, other in itertools.combinations(range(len(rivals)), 2):
        if pairs := [(scores[one][env], scores[other][env]) for env in scores[one] if env in scores[other]]:
            probability = float(np.mean([probability_of_improvement(*pair) for pair in pairs]))
            better, worse = (one, other) if probability >= 0.5 else (other, one)
            p_value = rank_test(*pairs[0]) if len(pairs) == 1 else None
            fewest_runs = min(sum(map(len, side)) for side in zip(*pairs, strict=True))
            # One run says nothing of how far seeds differ.
            share = max(probability, 1 - probability) if fewest_runs > 1 else None
            comparisons.append(Comparison(better, worse, share, p_value))
    return comparisons


def _name(group: Group) -> str:
    """Returns the start of a group's label: the user's label, or else the preset, or else the algorithm."""
    return group.texts.get("label") or group.texts.get("preset") or group.settings["algo"]


def _trait_names(records: list[Record], typed: Collection[str]) -> set[str]:
    """Returns the traits that the user named with --pool-over. Raises UserError for an unknown one."""
    known = {name for record in records for name in traits.traits_of(record)} | {"versions", "seed", *PACKAGES}
    names = {name if name in known else name.replace("-", "_") for name in typed}
    for name in names - known:
        hint = did_you_mean(name, known) or " Name one as the groups' labels do."
        raise UserError(f"--pool-over {name}: these runs have no such setting.{hint}")
    return names | {*PACKAGES} if "versions" in names else names

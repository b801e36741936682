"""All detectors' scores at one moment: how they are taken from a ledger, added up and written.

Snapshots of separate streams add up exactly, and their JSON lets monitors that run apart do so.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from types import MappingProxyType
from typing import Any

import msgspec
import numpy as np

from kmstream import formatting
from kmstream.caching import cached_property
from kmstream.compiled import Floats, Ints
from kmstream.detectors.identity import same_detector
from kmstream.detectors.setups import Ladder, Setup, ladders
from kmstream.monitor import table
from kmstream.monitor.moving import Exposure
from kmstream.monitor.rows import Name
from kmstream.monitor.scores import Count, Duration, PlainScores, Rung, Scores, Tracer
from kmstream.monitor.sensors import Blindness, Sensors, Silence, total_silence
from kmstream.runs import history
from kmstream.runs.clock import TICKS_PER_MICROSECOND
from kmstream.runs.ledger import Ledger
from kmstream.runs.outcomes import CLEAN, EARLY, NO_RUNS, STANDING, Outcomes, tabulate
from kmstream.runs.queries import kind_names, onsets
from kmstream.runs.settings import Settings
from kmstream.runs.tally import Tally
from kmstream.runs.trace import Trace
from kmstream.survival.chance import Detections, Evidence
from kmstream.survival.together import Togetherness, reach

FORMAT = 2  # of the JSON

_COUNTS = ("samples", "missing", "dropped", "streams", "ended")
_AMOUNTS = ("pending", "watched", "waiting_labels", "unended_incidents", "unended")

ByGroup = Mapping[str | None, Mapping[str, Scores]]  # The key None has the streams in no group.
Failures = Sequence[tuple[int, str | None]]  # how often each detector raised, and its last error


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(Mapping[str, Scores]):
    """Maps each detector's name to its `Scores`. The counts here are lifetime ones."""

    settings: Settings
    recent: bool
    setups: Mapping[str, Setup]  # what each name stands for
    _parts: ByGroup
    samples: int  # including the missing ones, but not the dropped ones
    missing: int
    dropped: int  # samples that were older than their stream's last
    streams: int  # those that are open
    ended: int
    pending: float  # what was watched, but `label_delay` holds back
    watched: float  # over all streams, faults included
    _shared: ByGroup | None  # None if all the detectors watched the same
    _tracer: Tracer[Trace] | None = None
    waiting_labels: int = 0  # labels that lie ahead of their streams' samples
    unended_incidents: int = 0  # open streams that are in an incident with no end
    unended: float = 0.0  # what was watched in such incidents, where no alarm is false
    # This has each sensor that is or was silent, by its name, with the worst first.
    silent: Mapping[str, Silence] = field(default_factory=dict)
    # These are the starts of the faults in history, by group, if the streams share a clock.
    onsets: Mapping[str | None, Floats] = field(default_factory=dict)
    _exposure: Tracer[Exposure] | None = None
    _evidence: Mapping[str, Evidence] = field(default_factory=dict)  # stands in for that history

    @property
    def unit(self) -> str:
        return self.settings.unit

    @property
    def silent_sensors(self) -> int:
        """How many sensors are silent now, over all the streams."""
        return sum(silence.streams for silence in self.silent.values())

    @property
    def groups(self) -> Mapping[str, Mapping[str, Scores]]:
        return MappingProxyType(
            {group: MappingProxyType(detectors) for group, detectors in self._groups.items()}
        )

    @cached_property
    def ladders(self) -> list[Ladder]:
        """The sets of detectors that differ in one number. Each detector is on one of them."""
        return ladders(self.setups)

    @cached_property
    def shared(self) -> "Snapshot":
        """The scores on only what all the detectors watched: since the last one was added."""
        if not self._shared:
            return self
        return replace(self, _parts=self._shared, _shared=None, _tracer=None)

    @property
    def step(self) -> float:
        """The mean time from one sample to the next; 0 on the time clock with no samples."""
        if not self.settings.timed:
            return 1
        present = self.samples - self.missing
        return self.watched / present if present else 0

    @property
    def caveats(self) -> list[str]:
        """A phrase for each thing that makes the scores less than the whole truth."""
        phrases = table.caveats(self, self.unit)
        if self.settings.running and self.samples and not self.watched:
            phrases.append(f"nothing watched, as {self.settings.running} has yet to hold")
        if now := [name for name, silence in self.silent.items() if silence.streams]:
            phrases.append(f"silent now: {formatting.listed(now)}")
        if earlier := [name for name, silence in self.silent.items() if not silence.streams]:
            phrases.append(f"silent at times: {formatting.listed(earlier)}")
        return phrases

    def traced(
        self, read: Callable[[str], Trace], expose: Callable[[str], Exposure] | None = None
    ) -> "Snapshot":
        """A copy whose scores can reach their history, which `read` gives by detector.

        `expose` is a quicker way to the part of that history that the test of chance needs.
        """
        exposure = Tracer(expose or (lambda name: Exposure.of(read(name))))
        return replace(self, _tracer=None if self.recent else Tracer(read), _exposure=exposure)

    def with_twitching(self) -> "Snapshot":
        """A copy with `Scores.with_twitching` for each detector. It must have no groups."""
        return replace(self, _parts={None: {name: self[name].with_twitching() for name in self}})

    def rows(self) -> list[dict[str, Any]]:
        """One row a detector, and then one for each group and detector, for a data frame."""
        return [
            {"detector": name} | ({"group": group} if self._groups else {}) | scores.row()
            for group, detectors in [(None, self), *self._groups.items()]
            for name, scores in detectors.items()
        ]

    def dumps(self) -> bytes:
        """The counts as versioned JSON."""
        plain = _PlainSnapshot(
            kmstream_snapshot=FORMAT,
            settings=asdict(self.settings),
            recent=self.recent,
            detectors=dict(self.setups),
            groups=_to_plain(self._parts),
            counts={name: getattr(self, name) for name in _COUNTS},
            shared=_to_plain(self._shared) if self._shared else None,
            silent=dict(self.silent),
            onsets=[(group, starts.tolist()) for group, starts in self.onsets.items()],
            evidence={name: scores.evidence for name, scores in self.items() if scores.evidence},
            **{name: getattr(self, name) for name in _AMOUNTS},
        )
        return msgspec.json.encode(plain)

    @staticmethod
    def loads(data: bytes | str) -> "Snapshot":
        try:
            return _decoded(data)
        except (ValueError, TypeError, msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"not a readable kmstream snapshot: {error}") from None

    def require_alike(self, other: "Snapshot") -> None:
        """Raises ValueError if the two cannot be added."""
        faults = self.settings.differences(other.settings)
        if other.recent != self.recent:
            faults.append("one is recent and one is not")
        faults += [f"only one has {name!r}" for name in sorted(self.keys() ^ other.keys())]
        for name, setup in self.setups.items():
            other_setup = other.setups.get(name)
            if other_setup and not same_detector(setup.fingerprint, other_setup.fingerprint):
                faults.append(f"{name!r} is {setup.fingerprint} and {other_setup.fingerprint}")
        if faults:
            raise ValueError(f"these snapshots do not add: {'; '.join(faults)}")

    @staticmethod
    def total(parts: Sequence["Snapshot"]) -> "Snapshot":
        """The sum of many snapshots, in one pass."""
        # A snapshot of format 1 says less about its detectors, so the sum follows a later one.
        fullest = max(parts, key=lambda part: any(setup.family for setup in part.setups.values()))
        for part in parts:
            fullest.require_alike(part)
        shared = None
        if any(part._shared for part in parts):
            shared = _total([part.shared._parts for part in parts])
        sums: dict[str, Any] = {
            name: sum(getattr(part, name) for part in parts) for name in _COUNTS + _AMOUNTS
        }
        whole = _total([part._parts for part in parts])
        silent = total_silence([part.silent for part in parts])
        sums["onsets"] = {
            group: np.concatenate([part.onsets.get(group, []) for part in parts])
            for group in whole
            if any(group in part.onsets for part in parts)
        }
        total = replace(
            fullest,
            _parts=whole,
            _shared=shared,
            _tracer=None,
            _exposure=None,
            silent=silent,
            **sums,
        )
        return replace(total, _evidence=_total_evidence(total, parts))

    def __add__(self, other: "Snapshot") -> "Snapshot":
        return Snapshot.total([self, other]) if isinstance(other, Snapshot) else NotImplemented

    def __radd__(self, other: int) -> "Snapshot":
        return self if other == 0 else NotImplemented  # The built-in `sum` starts from 0.

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Snapshot)
            and not self.settings.differences(other.settings)
            and all(getattr(self, name) == getattr(other, name) for name in ("recent", *_COUNTS))
            and self._parts == other._parts
        )

    def __getitem__(self, name: str) -> Scores:
        if name not in self._totals:
            total = Scores.total([detectors[name] for detectors in self._parts.values()])
            self._totals[name] = self._completed(name, total, None)
        return self._totals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts[None])

    def __len__(self) -> int:
        return len(self._parts[None])

    def __repr__(self) -> str:
        text = formatting.text_table(table.by_detector(self, self.unit))
        return "\n".join([text, *map(formatting.printable, self.caveats)])

    def _repr_html_(self) -> str:
        streams = formatting.count(self.streams + self.ended, "stream")
        facts = [
            f"{formatting.count(self.samples, 'sample')} on {streams}" if self.samples else streams
        ]
        facts += self.caveats
        if self.recent:
            facts.append("the scores are those of the recent window")
        if self.unit == "samples":
            facts.append("durations in samples")
        notes = ["; ".join(facts), *table.mark_notes(table.MAIN, self.values(), self.unit)]
        return table.notebook_html(table.by_detector(self, self.unit), notes)

    @cached_property
    def _totals(self) -> dict[str, Scores]:
        """Each detector's scores over all groups, which are added up when they are first read."""
        return {}

    @cached_property
    def _groups(self) -> dict[str, dict[str, Scores]]:
        return {
            group: {
                name: self._completed(name, scores, group)
                for name, scores in self._parts[group].items()
            }
            for group in sorted(group for group in self._parts if group is not None)
        }

    @cached_property
    def _rungs(self) -> dict[str, Rung]:
        return {
            name: Rung(number, place, len(self.ladders), ladder.is_ordered)
            for number, ladder in enumerate(self.ladders)
            for place, name in enumerate(ladder.rungs)
        }

    @property
    def _apart(self) -> float | None:
        """On the sample clock only the members of a `Pooled` have onsets, and they share rows."""
        if self.settings.timed:
            return reach(self.step)
        return 0 if self.onsets else None

    @cached_property
    def _togetherness(self) -> dict[str | None, Togetherness]:
        """By group. The key None is for all the streams here."""
        onsets = {**self.onsets, None: np.concatenate([[], *self.onsets.values()])}
        apart, watched = self._apart or 0, self.watched / max(self.streams + self.ended, 1)
        return {group: Togetherness.of(onsets[group], apart, watched) for group in onsets}

    def _completed(self, name: str, scores: Scores, group: str | None) -> Scores:
        """Tells the scores of one group, or of all streams, what only the snapshot knows."""
        tracer = self._tracer if group is None else None
        return replace(
            scores,
            rung=self._rungs[name],
            warmup=self.setups[name].warmup,
            lead=self.settings.lead,
            settle=self.settings.settle,
            step=self.step,
            tracer=tracer and Tracer(tracer.read, name),
            apart=self._apart,
            _whole=None if group is None else self[name],
            _exposure=self._exposure and Tracer(self._exposure.read, name),
            _evidence=self._evidence.get(name, ()),
            _is_part=self.recent or group is not None,
            _togetherness=self._togetherness.get(group, Togetherness()),
        )


def _total(parts: Sequence[ByGroup]) -> ByGroup:
    totals, names = {}, parts[0][None]
    for group in dict.fromkeys(group for part in parts for group in part):
        shares = [part[group] for part in parts if group in part]
        totals[group] = {name: Scores.total([share[name] for share in shares]) for name in names}
    return totals


def _total_evidence(total: Snapshot, parts: Sequence[Snapshot]) -> dict[str, Evidence]:
    """A piece whose faults lie in several parts has had its whole weight in each."""
    sums = {}
    for name in total:
        changed = [part[name] for part in parts if len(part[name].delays)]
        if changed and all(scores.evidence for scores in changed):
            weight = min(total[name].pieces / sum(scores.pieces for scores in changed), 1)
            ways = zip(*(scores.evidence for scores in changed), strict=True)
            sums[name] = tuple(Detections.total(way, weight) for way in ways)
    return sums


def take(
    ledger: Ledger,
    setups: Mapping[str, Setup],
    failures: Failures,
    recent: bool,
    sensors: Sensors,
    open_rows: Mapping[Name, int],
) -> Snapshot:
    """Copies a ledger's counts. `setups` names the detectors, in order."""
    if recent and not ledger.window:
        raise ValueError("recent estimates need a monitor with window=")
    ledger.catch_up()
    log, (tally, shared) = ledger.log, ledger.tallies(recent)
    # The LB baseline is kept only over all time, and for all that each detector watched.
    no_baseline = np.zeros_like(ledger.unchanged)
    unchanged = no_baseline if recent else ledger.unchanged

    pending_alarms, pending = np.zeros(unchanged.shape[:2], np.int64), 0.0
    if ledger.settings.label_delay:
        history.count_pending_alarms(log.history, log.started(), pending_alarms)
        pending = (log.streams["watched"] - log.streams["counted"]).clip(0).sum(dtype=float).item()

    labelled = np.flatnonzero(log.labels.lengths)
    waiting_labels, unended_incidents, unended = history.count_unsettled(log.history, labelled)
    waiting_labels += sum(map(len, ledger.announced.values())) + ledger.shared_incidents.waiting
    unended += ledger.unended
    if ledger.settings.changes == "shift":  # A shift needs no end.
        unended_incidents, unended = 0, 0.0

    blindness = sensors.blindness()

    def by_group(runs: Tally, baseline: Ints) -> ByGroup:
        return _by_group(ledger, runs, setups, failures, blindness, pending_alarms, baseline)

    return Snapshot(
        ledger.settings,
        recent,
        setups,
        by_group(tally, unchanged),
        samples=ledger.samples,
        missing=ledger.missing,
        dropped=ledger.dropped,
        streams=history.count_open(log.streams),
        ended=ledger.ended,
        pending=_length(ledger, pending),
        watched=_length(ledger, ledger.watched),
        _shared=by_group(shared, no_baseline) if shared else None,
        waiting_labels=waiting_labels,
        unended_incidents=unended_incidents,
        unended=_length(ledger, unended),
        silent=sensors.silent(ledger, open_rows),
        onsets=onsets(ledger, labelled, recent) if ledger.rules.timed else {},
    )


def _by_group(
    ledger: Ledger,
    tally: Tally,
    names: Iterable[str],
    failures: Failures,
    blindness: Sequence[Blindness],
    pending_alarms: Ints,
    unchanged: Ints,
) -> ByGroup:
    tables: dict[tuple[int, int], dict[int, Outcomes]] = {}
    for (detector, group, kind), runs in tabulate(*tally.read(), ledger.rules.timed).items():
        tables.setdefault((detector, group), {})[kind] = runs
    kinds = kind_names(ledger)

    def scores(detector: int, group: int) -> Scores:
        by_kind = tables.get((detector, group), {})
        clean, standing, early = (by_kind.pop(kind, NO_RUNS) for kind in (CLEAN, STANDING, EARLY))
        # What is not known by group is carried by the streams in no group.
        failure_count, error = (0, None) if group else failures[detector]
        sensors, blind, watched = Blindness() if group else blindness[detector]
        return Scores(
            ledger.settings.unit,
            clean,
            {kinds[kind]: delays for kind, delays in by_kind.items()},
            tuple(unchanged[group, detector].tolist()),
            pending_alarms=int(pending_alarms[group, detector]),
            failures=failure_count,
            error=error,
            _standing=standing,
            early=int(early.counts.sum()),
            too_late=0 if group else ledger.too_late.item(detector),
            sensors=sensors,
            _blind=(blind, watched),
        )

    return {
        group: {name: scores(detector, number) for detector, name in enumerate(names)}
        for number, group in enumerate([None, *ledger.groups])
    }


def _length(ledger: Ledger, ticks: float) -> float:
    return round(ticks / TICKS_PER_MICROSECOND) / 1e6 if ledger.rules.timed else float(ticks)


# The rest is the snapshot's JSON. Fields with defaults came after format 1.
_PlainGroups = list[tuple[str | None, dict[str, PlainScores]]]


class _Version(msgspec.Struct):
    kmstream_snapshot: int


class _PlainSnapshot(_Version):
    settings: dict[str, Any]
    recent: bool
    detectors: dict[str, Setup | str]  # Format 1 has only the fingerprint.
    groups: _PlainGroups
    counts: dict[str, Count]
    pending: Duration
    watched: Duration = 0.0
    shared: _PlainGroups | None = None
    waiting_labels: Count = 0
    unended_incidents: Count = 0
    unended: Duration = 0.0
    silent: dict[str, Silence] = {}
    onsets: list[tuple[str | None, list[float]]] = []
    evidence: dict[str, Evidence] = {}


def _to_plain(parts: ByGroup) -> _PlainGroups:
    return [
        (group, {name: scores.to_plain() for name, scores in detectors.items()})
        for group, detectors in parts.items()
    ]


def _decoded(data: bytes | str) -> Snapshot:
    version = msgspec.json.decode(data, type=_Version).kmstream_snapshot
    if not 1 <= version <= FORMAT:
        raise ValueError(f"it has format {version}, and this release reads up to {FORMAT}")
    plain = msgspec.json.decode(data, type=_PlainSnapshot)
    settings = Settings(**plain.settings)
    setups = {
        name: Setup(setup) if isinstance(setup, str) else setup
        for name, setup in plain.detectors.items()
    }

    def by_group(groups: _PlainGroups, has_entries: bool) -> ByGroup:
        if None not in dict(groups) or any(part.keys() != setups.keys() for _, part in groups):
            raise ValueError("its groups do not all have the same detectors")
        return {
            group: {
                name: Scores.from_plain(scores, settings.unit, has_entries)
                for name, scores in part.items()
            }
            for group, part in groups
        }

    return Snapshot(
        settings,
        plain.recent,
        setups,
        by_group(plain.groups, has_entries=plain.recent),
        **plain.counts,
        _shared=by_group(plain.shared, has_entries=True) if plain.shared else None,
        _tracer=None,
        _exposure=None,
        silent=plain.silent,
        _evidence=plain.evidence,
        onsets={group: np.array(starts) for group, starts in plain.onsets},
        **{name: getattr(plain, name) for name in _AMOUNTS},
    )

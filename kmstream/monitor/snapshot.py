"""All detectors' scores at one moment. Snapshots of separate streams add up exactly."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from kmstream import formatting
from kmstream.compiled import Ints
from kmstream.detectors.identity import same_detector
from kmstream.detectors.setups import Ladder, Setup, ladders
from kmstream.monitor import table, wire
from kmstream.monitor.ladders import Rung, rungs
from kmstream.monitor.scores import Scores
from kmstream.monitor.tracer import Tracer
from kmstream.runs import history
from kmstream.runs.clock import TICKS_PER_MICROSECOND
from kmstream.runs.ledger import Ledger
from kmstream.runs.outcomes import CLEAN, EARLY, NO_RUNS, STANDING, Outcomes, tabulate
from kmstream.runs.queries import kind_names
from kmstream.runs.settings import Settings
from kmstream.runs.tally import Tally
from kmstream.runs.trace import Trace

COUNTS = ("samples", "missing", "dropped", "streams", "ended")
UNSETTLED = ("waiting_labels", "unended_incidents", "unended")

Parts = Mapping[str | None, Mapping[str, Scores]]  # by group; None has the streams in none


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(Mapping[str, Scores]):
    """Maps each detector's name to its `Scores`. The counts here are lifetime ones."""

    settings: Settings
    recent: bool
    setups: Mapping[str, Setup]  # what each name stands for
    _parts: Parts
    samples: int  # with the missing ones, without the dropped
    missing: int
    dropped: int  # older than their stream's last
    streams: int  # open
    ended: int
    pending: float  # watched, but held back by `label_delay`
    watched: float  # over all streams, faults included
    _shared: Parts | None  # None if all the detectors watched the same
    _tracer: Tracer | None = None
    waiting_labels: int = 0  # ahead of their streams' samples
    unended_incidents: int = 0  # open streams in an incident with no end
    unended: float = 0.0  # watched in such incidents, where no alarm is false

    @property
    def unit(self) -> str:
        return self.settings.unit

    @property
    def groups(self) -> Mapping[str, Mapping[str, Scores]]:
        return MappingProxyType({name: MappingProxyType(it) for name, it in self._groups.items()})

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
        present = self.samples - self.missing
        return 1 if not self.settings.timed else self.watched / present if present else 0

    def traced(self, read: Callable[[str], Trace]) -> "Snapshot":
        """With scores that can reach their history, which `read` gives by detector."""
        return self if self.recent else replace(self, _tracer=Tracer(read))

    def rows(self) -> list[dict[str, Any]]:
        """One row a detector, and then one for each group and detector, for a data frame."""
        return [
            {"detector": name} | ({"group": group} if self.groups else {}) | scores.row()
            for group, detectors in [(None, self), *self.groups.items()]
            for name, scores in detectors.items()
        ]

    def dumps(self) -> bytes:
        """The counts as versioned JSON."""
        plain = wire.PlainSnapshot(
            wire.FORMAT,
            asdict(self.settings),
            self.recent,
            dict(self.setups),
            _to_plain(self._parts),
            {name: getattr(self, name) for name in COUNTS},
            self.pending,
            self.watched,
            _to_plain(self._shared) if self._shared else None,
            **{name: getattr(self, name) for name in UNSETTLED},
        )
        return wire.encode(plain)

    @staticmethod
    def loads(data: bytes | str) -> "Snapshot":
        try:
            it = wire.decode(data)
            settings = Settings(**it.settings)
            unit = settings.unit
            return Snapshot(
                settings,
                it.recent,
                {k: Setup(v) if isinstance(v, str) else v for k, v in it.detectors.items()},
                _from_plain(it.groups, it.detectors, unit, it.recent),
                **it.counts,
                pending=it.pending,
                watched=it.watched,
                _shared=_from_plain(it.shared, it.detectors, unit, True) if it.shared else None,
                _tracer=None,
                **{name: getattr(it, name) for name in UNSETTLED},
            )
        except (ValueError, TypeError) as error:
            raise ValueError(f"not a readable kmstream snapshot: {error}") from None

    def require_alike(self, other: "Snapshot") -> None:
        """Raises ValueError if the two cannot be added."""
        faults = self.settings.differences(other.settings)
        faults += ["one is recent and one is not"] * (other.recent != self.recent)
        faults += [f"only one has {name!r}" for name in sorted(self.keys() ^ other.keys())]
        faults += [
            f"{name!r} is {ours.fingerprint} and {theirs.fingerprint}"
            for name, ours in self.setups.items()
            if (theirs := other.setups.get(name))
            and not same_detector(ours.fingerprint, theirs.fingerprint)
        ]
        if faults:
            raise ValueError(f"these snapshots do not add: {'; '.join(faults)}")

    @staticmethod
    def total(parts: Sequence["Snapshot"]) -> "Snapshot":
        """The sum of many snapshots, in one pass."""
        # A snapshot from 0.1.0 says less about its detectors, so it is not the one to hold all to.
        fullest = max(parts, key=lambda part: any(it.family for it in part.setups.values()))
        for part in parts:
            fullest.require_alike(part)
        names, shared = (*COUNTS, *UNSETTLED, "pending", "watched"), None
        if any(part._shared for part in parts):
            shared = _total([part.shared._parts for part in parts])
        sums: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in names}
        whole = _total([part._parts for part in parts])
        return replace(fullest, _parts=whole, _shared=shared, _tracer=None, **sums)

    def __add__(self, other: "Snapshot") -> "Snapshot":
        return Snapshot.total([self, other]) if isinstance(other, Snapshot) else NotImplemented

    def __radd__(self, other: int) -> "Snapshot":
        return self if other == 0 else NotImplemented  # so that sum() works

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Snapshot)
            and not self.settings.differences(other.settings)
            and all(getattr(self, name) == getattr(other, name) for name in ("recent", *COUNTS))
            and self._parts == other._parts
        )

    def __getitem__(self, name: str) -> Scores:
        if name not in self._pooled:
            pooled = Scores.total([part[name] for part in self._parts.values()])
            self._pooled[name] = self._placed(name, pooled, self._tracer)
        return self._pooled[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts[None])

    def __len__(self) -> int:
        return len(self._parts[None])

    def __repr__(self) -> str:
        text = formatting.text_table(table.by_detector(self, self.unit))
        return "\n".join([text, *table.caveats(self, self.unit)])

    def _repr_html_(self) -> str:
        return formatting.html_table(table.by_detector(self, self.unit))

    @cached_property
    def _pooled(self) -> dict[str, Scores]:
        return {}

    @cached_property
    def _groups(self) -> dict[str, dict[str, Scores]]:
        return {
            group: {name: self._placed(name, it) for name, it in self._parts[group].items()}
            for group in sorted(group for group in self._parts if group is not None)
        }

    @cached_property
    def _rungs(self) -> dict[str, Rung]:
        return rungs(self.ladders)

    def _placed(self, name: str, scores: Scores, tracer: Tracer | None = None) -> Scores:
        return replace(
            scores,
            rung=self._rungs[name],
            warmup=self.setups[name].warmup,
            lead=self.settings.lead,
            settle=self.settings.settle,
            step=self.step,
            tracer=tracer and Tracer(tracer.read, name),
        )


def _total(parts: Sequence[Parts]) -> Parts:
    groups = {}
    for group in dict.fromkeys(group for part in parts for group in part):
        shares = [part[group] for part in parts if group in part]
        groups[group] = {name: Scores.total([it[name] for it in shares]) for name in parts[0][None]}
    return groups


def _to_plain(parts: Parts) -> wire.PlainGroups:
    return [
        (group, {name: scores.to_plain() for name, scores in detectors.items()})
        for group, detectors in parts.items()
    ]


def _from_plain(
    groups: wire.PlainGroups, names: Mapping[str, object], unit: str, has_entries: bool
) -> Parts:
    if None not in dict(groups) or any(it.keys() != names.keys() for _, it in groups):
        raise ValueError("its groups do not all have the same detectors")
    return {
        group: {name: Scores.from_plain(it, unit, has_entries) for name, it in detectors.items()}
        for group, detectors in groups
    }


Failures = Sequence[tuple[int, str | None]]  # by detector: how often it raised, and its last error


def take(ledger: Ledger, setups: Mapping[str, Setup], failures: Failures, recent: bool) -> Snapshot:
    """`setups` names the detectors, in order."""
    if recent and not ledger.window:
        raise ValueError("recent estimates need a monitor with window=")
    ledger.catch_up()
    log, tally, shared = ledger.log, ledger.tally, ledger.shared
    if recent and ledger.window:
        if ledger.joined_step < ledger.window.live_steps(ledger.cutoff).start:
            shared = None  # all the detectors have watched the whole window
        tally = ledger.window.total(ledger.cutoff)
    waiting, pending = np.zeros(ledger.unchanged.shape[:2], np.int64), 0.0
    if ledger.settings.label_delay:
        history.count_pending_alarms(log.history, log.started(), waiting)
        pending = (log.streams["watched"] - log.streams["counted"]).clip(0).sum(dtype=float).item()
    labelled = np.flatnonzero(log.labels.lengths)
    labels, incidents, unended = history.count_unsettled(log.history, labelled)
    faults = ledger.settings.changes == "fault"  # a shift needs no end

    def parts(runs: Tally, is_lifetime: bool) -> Parts:
        return _parts(ledger, runs, setups, failures, waiting, ledger.unchanged * is_lifetime)

    return Snapshot(
        ledger.settings,
        recent,
        setups,
        parts(tally, not recent),
        samples=ledger.samples,
        missing=ledger.missing,
        dropped=ledger.dropped,
        streams=history.count_open(log.streams),
        ended=ledger.ended,
        pending=_length(ledger, pending),
        watched=_length(ledger, ledger.watched),
        _shared=parts(shared, False) if shared else None,
        waiting_labels=labels + sum(map(len, ledger.announced.values())),
        unended_incidents=incidents * faults,
        unended=_length(ledger, unended + ledger.unended) * faults,
    )


def _parts(
    ledger: Ledger,
    tally: Tally,
    names: Iterable[str],
    failures: Failures,
    waiting: Ints,
    unchanged: Ints,
) -> Parts:
    tables: dict[tuple[int, int], dict[int, Outcomes]] = {}
    for (detector, group, kind), runs in tabulate(*tally.read(), ledger.rules.timed).items():
        tables.setdefault((detector, group), {})[kind] = runs
    kinds = kind_names(ledger)

    def scores(detector: int, group: int) -> Scores:
        runs = tables.get((detector, group), {})
        clean, standing, early = (runs.pop(kind, NO_RUNS) for kind in (CLEAN, STANDING, EARLY))
        return Scores(
            ledger.settings.unit,
            clean,
            {kinds[kind]: table for kind, table in runs.items()},
            tuple(unchanged[group, detector].tolist()),
            int(waiting[group, detector]),
            *((0, None) if group else failures[detector]),
            _standing=standing,
            early=int(early.counts.sum()),
            too_late=0 if group else ledger.too_late.item(detector),
        )

    return {
        group: {name: scores(detector, number) for detector, name in enumerate(names)}
        for number, group in enumerate([None, *ledger.groups])
    }


def _length(ledger: Ledger, ticks: float) -> float:
    return round(ticks / TICKS_PER_MICROSECOND) / 1e6 if ledger.rules.timed else float(ticks)

"""One detector's history as tables: what became of each alarm, each change and all normal time.

A `stream` is a number, since two streams may have had the same name. Positions (`at`, `cleared`,
`recovery`) are sample indices or epoch seconds. Ages and durations are samples or seconds watched,
without the missing samples and the outages. What is not known is NaN.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kmstream.compiled import Bools, Floats, Ints
from kmstream.runs import outcomes, queries
from kmstream.runs.clock import NEVER, epoch_seconds
from kmstream.runs.history import KEY, age_after, age_of, alarmed, code_of, is_change, position_of
from kmstream.runs.incidents import LoggedIncident
from kmstream.runs.joint import NO_RUN, RAISED
from kmstream.runs.ledger import Ledger
from kmstream.runs.outcomes import ALARMED, CLEAN, CUT, EARLY, STANDING, kind_of, outcome_of
from kmstream.runs.shared import deciding_rows
from kmstream.runs.stretches import stretches_of
from kmstream.signals import RAISE

IGNORED, FALSE, DETECTING = range(3)  # an alarm's effect on the scores


class Watched(NamedTuple):
    """The ages between which each stream's runs are counted, and still in its history."""

    stream: Ints
    start: Floats
    stop: Floats
    joined: Floats  # the age from which every detector has watched
    first: Floats  # the positions of the first and the last sample
    last: Floats


class TracedAlarms(NamedTuple):
    stream: Ints
    at: Floats
    age: Floats  # after the alarmed sample, like the `stop` of the clean run that it ends
    effect: Ints
    stands: Bools  # false for a pulse
    cleared: Floats  # `at` for a pulse, and NaN while the alarm stands
    stood: Floats  # for how long the alarm has stood so far, in faults too


class TracedChanges(NamedTuple):
    """The changes whose delay the detector watched.

    A shared incident is here once, on the stream that raised first, or else on another member.
    """

    stream: Ints
    at: Floats
    age: Floats
    kind: list[str | None]
    recovery: Floats
    delay: Floats
    outcome: Ints  # ALARMED; OPEN; or CUT or ENDED for a miss (see `outcomes`)
    early: Bools

    @property
    def missed(self) -> Bools:
        return self.outcome >= CUT


class TracedMembers(NamedTuple):
    """The streams of each change, in order of change. One that is not shared has just one."""

    change: Ints  # an index into the changes
    stream: Ints
    age: Floats  # at which the fault begins on that stream


class TracedRuns(NamedTuple):
    stream: Ints
    start: Floats
    stop: Floats
    duration: Floats  # rounded as the scores' durations are
    outcome: Ints  # ALARMED, OPEN, or CUT by a change's lead
    since: Floats  # the positions of `start` and `stop`
    until: Floats


class Noise(NamedTuple):
    stream: str | int
    false_alarms: int
    watched: float  # clean samples or seconds


class Miss(NamedTuple):
    stream: str | int
    at: float
    kind: str | None


class Trace(NamedTuple):
    """Each table is in order of stream, and then of time."""

    unit: str
    names: Mapping[int, str | int]  # each stream's name, by its number
    watched: Watched
    alarms: TracedAlarms
    changes: TracedChanges
    clean: TracedRuns
    standing: TracedRuns  # normal time under an alarm
    members: TracedMembers

    def noisiest(self, top: int = 10) -> list[Noise]:
        """The streams with the most false alarms. Of two that tie, the less watched is noisier."""
        alarms = np.bincount(self.clean.stream, self.clean.outcome == ALARMED)
        watched = np.bincount(self.clean.stream, self.clean.duration)
        streams = np.lexsort([watched, -alarms])[: min(top, np.count_nonzero(alarms))]
        return [
            Noise(self.names[stream], int(alarms[stream]), float(watched[stream]))
            for stream in streams.tolist()
        ]

    def misses(self, last: int | None = None) -> list[Miss]:
        """The changes that were missed, earliest first: all of them, or only the `last` few."""
        changes = self.changes
        missed = np.flatnonzero(changes.missed)
        missed = missed[changes.at[missed].argsort(kind="stable")]
        if last:
            missed = missed[-last:]
        places = changes.at[missed].astype(float if self.unit == "seconds" else int).tolist()
        names = [self.names[stream] for stream in changes.stream[missed].tolist()]
        return list(map(Miss, names, places, [changes.kind[change] for change in missed]))


class _PlacedRuns(NamedTuple):
    """Runs as the rules write them, with the ages at which they start and stop."""

    rows: Ints
    keys: Ints
    starts: Ints
    stops: Ints
    labels: Ints  # the number of the change that began each run's episode

    def where(self, chosen: Bools) -> "_PlacedRuns":
        return _PlacedRuns(*(column[chosen] for column in self))


Table = TypeVar("Table", TracedChanges, TracedMembers, _PlacedRuns)


def trace(
    ledger: Ledger, detector: int, rows: Ints, names: Mapping[int, str | int], pending: bool = False
) -> Trace:
    """`rows` must be in rising order. With `pending`, what `label_delay` holds back is included."""
    ledger.catch_up(rows)
    streams = ledger.log.streams[rows]
    stops = streams["watched"] + streams["ended"] if pending else streams["counted"]
    floors = ledger.log.remembered_from(rows, detector)
    runs = _runs(ledger, stretches_of(rows, floors, stops, detector))
    kinds = kind_of(runs.keys)
    changes = _changes(
        ledger, runs.where((kinds != CLEAN) & (kinds != STANDING) & (kinds != EARLY))
    )
    members = TracedMembers(np.arange(len(changes.stream)), changes.stream, changes.age)
    events = runs.where(outcome_of(runs.keys) == ALARMED)
    if shared := list(_shared(ledger, detector, rows, floors, pending)):
        changes, members, events = _with_shared(ledger, changes, members, events, shared)
    bounds = floors, np.minimum(stops, streams["watched"]), streams["joined"]
    start, stop, joined = (queries.lengths(ledger, ages) for ages in bounds)
    first, last = _positions(ledger, streams["first"]), _positions(ledger, streams["next"] - 1)
    return Trace(
        ledger.settings.unit,
        names,
        Watched(rows, start, stop, joined, first, last),
        _alarms(ledger, detector, rows, floors, stops, events),
        changes,
        _normal_time(ledger, runs.where(kinds == CLEAN)),
        _normal_time(ledger, runs.where(kinds == STANDING)),
        members,
    )


def _runs(ledger: Ledger, stretches: Ints) -> _PlacedRuns:
    """The runs that end in the stretches, or are open at their ends."""
    parts = [np.zeros((5, 0), np.int64)]
    for part, out, bounds in ledger.runs_in(stretches, ledger.rules, with_places=True):
        rows = np.repeat(part[:, 0], np.diff(bounds[:, 1], prepend=0))
        parts.append(np.vstack([rows, out.keys, out.places.T])[:, out.keys >= 0])
    return _PlacedRuns(*np.concatenate(parts, axis=1))


def _alarms(
    ledger: Ledger, detector: int, rows: Ints, floors: Ints, stops: Ints, events: _PlacedRuns
) -> TracedAlarms:
    log = ledger.log
    places, signals = log.owned_signals(rows, detector)
    owners, ages = rows[places], age_of(signals)
    # An alarm that stands does so until the stream's next signal, or until now if there is none.
    is_last = np.diff(owners, append=-1) != 0
    until = np.where(is_last, log.streams["watched"][owners], np.roll(age_after(signals), -1))

    chosen = (alarmed(signals) == 1) & (floors[places] <= ages) & (ages < stops[places])
    owners, ages, is_last, until = (column[chosen] for column in (owners, ages, is_last, until))
    stands = code_of(signals[chosen]) == RAISE
    until = np.where(stands, until, ages + 1)
    cleared = _positions(ledger, log.positions(owners, until - 1))
    cleared[stands & is_last] = np.nan
    events = events.where(events.stops > floors[rows.searchsorted(events.rows)])
    return TracedAlarms(
        stream=owners,
        at=_positions(ledger, log.positions(owners, ages)),
        age=queries.lengths(ledger, ages + 1),
        effect=_effects(owners, ages, events),
        stands=stands,
        cleared=cleared,
        stood=queries.lengths(ledger, until - ages - 1),
    )


def _effects(rows: Ints, ages: Ints, events: _PlacedRuns) -> Ints:
    """Matches alarms with the runs that they ended, each of which stops just after its alarm."""
    # An age would not fit in one number with its row, but its rank does.
    ranks = np.unique(np.append(ages, events.stops - 1), return_inverse=True)[1]
    places = np.append(rows, events.rows) * (len(ranks) + 1) + ranks
    ending = places[: len(ages)].searchsorted(places[len(ages) :])
    effects = np.full(len(ages), IGNORED)
    effects[ending] = np.where(kind_of(events.keys) == CLEAN, FALSE, DETECTING)
    return effects


def _changes(ledger: Ledger, delays: _PlacedRuns) -> TracedChanges:
    rows = np.unique(delays.rows)
    lengths, labels = ledger.log.labels.packed(rows)
    streams = rows.searchsorted(delays.rows)
    changes = (np.cumsum(lengths) - lengths)[streams] + delays.labels  # indices into `labels`
    following = np.append(labels[:, KEY], 0)[changes + 1]
    recovers = (delays.labels + 1 < lengths[streams]) & (is_change(following) == 0)
    names = queries.kind_names(ledger)
    return TracedChanges(
        stream=delays.rows,
        at=_positions(ledger, position_of(labels[changes, KEY])),
        age=queries.lengths(ledger, delays.starts),
        kind=[names[kind] for kind in kind_of(delays.keys).tolist()],
        recovery=np.where(recovers, _positions(ledger, position_of(following)), np.nan),
        delay=outcomes.durations(delays.keys, ledger.rules.timed),
        outcome=outcome_of(delays.keys),
        early=(delays.stops <= delays.starts) & (outcome_of(delays.keys) == ALARMED),
    )


class _SharedRun(NamedTuple):
    logged: LoggedIncident
    key: int
    row: int  # the member on which it is shown
    raised: int  # the position of that member's raise that detected it, or NEVER
    early: bool
    rows: Ints  # its members among the streams traced
    ages: Ints  # of its start on each of those


def _shared(
    ledger: Ledger, detector: int, rows: Ints, floors: Ints, pending: bool
) -> Iterator[_SharedRun]:
    """Yields the shared incidents that the detector remembers on any of the streams."""
    shared, log = ledger.shared_incidents, ledger.log
    if shared:
        ledger.catch_up()
        shared.refresh()
    for incident in shared.distinct():
        logged = incident.logged
        places = np.flatnonzero(incident.has(rows) & shared.has_reached(logged, rows))
        ages = log.ages(rows[places], np.full(len(places), logged.start))
        members, ages = rows[places][ages >= floors[places]], ages[ages >= floors[places]]
        if not len(members):
            continue
        delay = shared.delay_of(incident, pending)
        key, row = delay.runs.item(detector), deciding_rows(delay.summary).item(detector)
        if key != NO_RUN:
            raised = delay.summary.item(detector, RAISED) if outcome_of(key) == ALARMED else NEVER
            is_early = raised < logged.start
            if row not in members:
                row, raised = members.item(0), NEVER
            yield _SharedRun(logged, key, row, raised, is_early, members, ages)


def _end_of(ledger: Ledger, run: _SharedRun) -> int:
    """An incident with no end of its own lasts until the member that is shown recovers."""
    keys = ledger.log.labels[run.row][:, KEY]
    recoveries = position_of(keys[is_change(keys) == 0])
    ending = recoveries[recoveries > run.logged.start].min(initial=NEVER)
    return run.logged.end if run.logged.end < NEVER else int(ending)


def _with_shared(
    ledger: Ledger,
    changes: TracedChanges,
    members: TracedMembers,
    events: _PlacedRuns,
    shared: list[_SharedRun],
) -> tuple[TracedChanges, TracedMembers, _PlacedRuns]:
    starts, _, kinds = np.array([run.logged for run in shared]).T
    ends = np.array([_end_of(ledger, run) for run in shared])
    keys, rows, raised = np.array([(run.key, run.row, run.raised) for run in shared]).T.copy()
    names = queries.kind_names(ledger)
    more = TracedChanges(
        stream=rows,
        at=_positions(ledger, starts),
        age=queries.lengths(ledger, ledger.log.ages(rows, starts.copy())),
        kind=[names[kind] for kind in kinds],
        recovery=np.where(ends < NEVER, _positions(ledger, ends), np.nan),
        delay=outcomes.durations(keys, ledger.rules.timed),
        outcome=outcome_of(keys),
        early=np.array([run.early for run in shared]),
    )
    numbers = len(changes.stream) + np.arange(len(shared))
    more_members = TracedMembers(
        numbers.repeat([len(run.rows) for run in shared]),
        np.concatenate([run.rows for run in shared]),
        queries.lengths(ledger, np.concatenate([run.ages for run in shared])),
    )
    stops = ledger.log.ages(rows, raised) + 1
    detections = _PlacedRuns(rows, keys, stops, stops, numbers).where(raised < NEVER)

    order = np.lexsort([np.append(changes.at, more.at), np.append(changes.stream, rows)])
    owners = order.argsort()[np.append(members.change, more_members.change)]
    members = _joined(members, more_members, owners.argsort(kind="stable"))
    return (
        _joined(changes, more, order),
        members._replace(change=np.sort(owners)),
        _joined(events, detections, slice(None)),
    )


def _joined(first: Table, second: Table, order: Ints | slice) -> Table:
    """Gives the lines of both tables, in this order."""

    def column(one: Any, other: Any) -> Any:
        if isinstance(one, list):
            return list(np.array(one + other, np.object_)[order])
        return np.append(one, other)[order]

    return type(first)(*map(column, first, second))


def _normal_time(ledger: Ledger, runs: _PlacedRuns) -> TracedRuns:
    ends = queries.lengths(ledger, runs.starts), queries.lengths(ledger, runs.stops)
    durations = outcomes.durations(runs.keys, ledger.rules.timed)
    since = ledger.log.positions(runs.rows, runs.starts)
    until = ledger.log.positions(runs.rows, runs.stops - 1) + 1
    places = _positions(ledger, np.minimum(since, until)), _positions(ledger, until)
    return TracedRuns(runs.rows, *ends, durations, outcome_of(runs.keys), *places)


def _positions(ledger: Ledger, ticks: Ints) -> Floats:
    return epoch_seconds(ticks) if ledger.rules.timed else ticks.astype(np.float64)

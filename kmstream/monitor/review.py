"""Reads the streams' histories, for people who look into single streams and judge their alarms."""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Bools, Floats, Ints
from kmstream.formatting import nearest_names
from kmstream.monitor.rows import Name
from kmstream.monitor.shared import Names
from kmstream.monitor.streams import Streams, Which
from kmstream.runs import queries
from kmstream.runs.clock import NEVER, Place
from kmstream.runs.incidents import LoggedIncident
from kmstream.runs.queries import Label
from kmstream.runs.shared import Scope, SharedIncident
from kmstream.runs.trace import Trace, trace

_SIGNALS = 40_000  # in one cohort, where each detector on each stream counts as one more
_SEARCHES = 10  # for the nearest names, since each search reads every name


class Timeline(NamedTuple):
    alarms: dict[str, NDArray[Any]]  # by detector: sample indices, or epoch seconds
    labels: list[Label]


class Incident(NamedTuple):
    """`start` is the first changed sample, and `end` the first normal one again."""

    stream: Name | Names  # the names and patterns of a shared incident, as a tuple
    start: Place
    end: Place | None = None
    kind: str | None = None
    id: str | None = None  # another stream may have the same


class Cohort(NamedTuple):
    """Some streams, with one entry each, and what every detector did on them up to now."""

    rows: Ints  # their numbers in the traces, rising
    names: list[Name]
    groups: list[str | None]
    earlier: Bools  # on the sample clock: a later stream has its name
    ended: Bools
    first: Floats  # the positions of the first and the last sample
    last: Floats
    counted: Floats  # `label_delay` keeps what came after this age out of the scores
    reviewed: dict[int, Floats]  # by row: the starts and the stops of its verdicts
    traces: dict[str, Trace]


def timeline(streams: Streams, stream: Name) -> Timeline:
    with streams.lock:
        row, ledger = streams.latest_row(stream), streams.flush()
        detectors = enumerate(streams.detector_names)
        alarms = {name: queries.alarms(ledger, row, number) for number, name in detectors}
        return Timeline(alarms, queries.labels(ledger, row))


def trace_of(streams: Streams, detector: str, stream: Name | None) -> Trace:
    with streams.lock:
        ledger, number = streams.release(), streams.detector_number(detector)
        if stream is None:
            return trace(ledger, number, ledger.log.started(), streams.rows.names())
        row = streams.latest_row(stream)
        return trace(ledger, number, np.array([row]), {row: stream})


def labelled_trace(streams: Streams, detector: str, most: int) -> Trace:
    with streams.lock:
        ledger, number = streams.release(), streams.detector_number(detector)
        rows = queries.by_last_change(ledger, ledger.log.started())[-most:]
        members = [incident.rows for incident, _ in ledger.shared_incidents.on(rows)]
        rows = np.unique(np.concatenate([rows, *members]))
        return trace(ledger, number, rows, streams.rows.names())


def labels(streams: Streams, stream: Name, which: Which) -> list[Label]:
    with streams.lock:
        ledger, rows = streams.flush(), streams.rows_named(stream, which)
        return [label for row in reversed(rows) for label in queries.labels(ledger, row)]


def incidents(
    streams: Streams, stream: Name | None, last: int | None, which: Which
) -> list[Incident]:
    tail = slice(-last if last else None, None)
    with streams.lock:
        ledger = streams.flush()
        if stream is not None:
            names = dict.fromkeys(streams.rows_named(stream, which), stream)
        elif streams.settings.timed:
            names = streams.rows.names()
        else:
            names = streams.rows.latest_names()
        # The last few incidents are all on the few streams that changed last, unless some share.
        shared, rows = ledger.shared_incidents, np.fromiter(names, np.int64)
        rows = queries.by_last_change(ledger, rows)[slice(None) if shared else tail]
        found: list[tuple[LoggedIncident, int, str, Name | Names]] = [
            (logged, row, id_, names[row])
            for row in rows.tolist()
            if (own := ledger.incidents_of(row)).loose or own.marked
            for id_, logged in own.by_id(streams.written).items()
        ]
        found += [
            (incident.logged, -1, id_, incident.scope.given)
            for id_, incident in shared.by_id.items()
            if stream is None or _is_in(streams, incident, stream, list(names))
        ]
        found.sort(key=lambda entry: (entry[0].end == NEVER, *entry[:3]))
        kinds, shown = queries.kind_names(ledger), []
        for logged, _, id_, named in found[tail]:
            start = streams.shown(logged.start)
            end = None if logged.end == NEVER else streams.shown(logged.end)
            shown.append(Incident(named, start, end, kinds[logged.kind], id_))
        return shown


def _is_in(streams: Streams, incident: SharedIncident, name: Name, rows: list[int]) -> bool:
    """A name that has had no sample is in each incident that it answers to."""
    if not streams.ledger.log.streams["watched"][rows].any():
        return name in incident.scope
    ledger, members = streams.ledger, np.array(rows)[incident.has(np.array(rows))]
    if ledger.rules.timed and incident.logged.start <= ledger.now:
        # A stream that fell silent before the incident stays a member, in case it comes back.
        is_live = ledger.log.streams["next"][members] > ledger.now - ledger.max_gap
        members = members[is_live | ledger.shared_incidents.has_reached(incident.logged, members)]
    return len(members) > 0


def unknown_streams(streams: Streams, among: Iterable[Name] | None) -> dict[Name, list[Name]]:
    with streams.lock:
        started, rows = streams.flush().log.streams["next"], streams.rows
        candidates = rows.open if among is None else dict.fromkeys(among)
        unknown = [
            name
            for name in candidates
            if (row := rows.current(name)) is not None
            if not started[row] and not rows.has_ended(name)
        ]
        if among is None:
            unknown += _unmatched(streams)
        if not unknown:
            return {}
        known = list(compress(rows.open, started[np.fromiter(rows.open.values(), np.int64)]))
    nearest = {name: nearest_names(name, known) for name in unknown[:_SEARCHES]}
    return {name: nearest.get(name, []) for name in unknown}


def _unmatched(streams: Streams) -> list[Name]:
    """Gives the names and patterns in shared incidents that no stream has answered to."""
    rows, shared = streams.rows, streams.ledger.shared_incidents
    parts = dict.fromkeys(part for one in shared.by_id.values() for part in one.scope.given)
    known = {*rows.names().values(), *rows.forgotten} if parts else set()
    return [
        part
        for part in parts
        if part not in known
        and not ((scope := Scope((part,))).patterns and any(name in scope for name in known))
    ]


def cohorts(streams: Streams, stream: Name | None, which: Which) -> Iterator[Cohort]:
    timed, earlier = streams.settings.timed, set[int]()
    with streams.lock:
        log = streams.release().log
        if stream is not None:
            names = dict.fromkeys(streams.rows_named(stream, which), stream)
            if which == "earlier" and not timed:
                earlier = set(names)
        elif timed:
            names = streams.rows.names()
        else:
            ended, latest = streams.rows.last_ended_names(), streams.rows.latest_names()
            names, earlier = ended | latest, ended.keys() - latest
        rows = np.sort(np.fromiter(names, np.int64))
        rows = rows[log.streams["next"][rows] > 0]
        sizes = log.signals.lengths[log.signal_lists(rows)].reshape(-1, log.detectors) + 1
    if not len(rows):
        return
    cuts = np.flatnonzero(np.diff(sizes.sum(axis=1).cumsum() // _SIGNALS)) + 1
    for members in np.split(rows, cuts if stream is None else []):
        member_names = {row: names[row] for row in members.tolist()}
        is_earlier = np.array([row in earlier for row in member_names])
        with streams.lock:
            cohort = _cohort(streams, members, member_names, is_earlier)
        yield cohort


def _cohort(streams: Streams, rows: Ints, names: dict[int, Name], earlier: Bools) -> Cohort:
    ledger, reviewed = streams.flush(), streams.rows.reviewed

    def shown(positions: Ints) -> Floats:
        return queries.shown(ledger, positions).astype(float)

    traces = {
        name: trace(ledger, number, rows, names, pending=True)
        for number, name in enumerate(streams.detector_names)
    }
    records, groups = ledger.log.streams[rows], [None, *ledger.groups]
    return Cohort(
        rows=rows,
        names=list(names.values()),
        groups=[groups[number] for number in records["group"].tolist()],
        earlier=earlier,
        ended=records["ended"],
        first=shown(records["first"]),
        last=shown(records["next"] - 1),
        counted=queries.lengths(ledger, records["counted"]),
        reviewed={row: shown(np.array(reviewed[row])).T for row in reviewed.keys() & names},
        traces=traces,
    )

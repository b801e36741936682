"""Incidents that several streams share: which streams are their members, and what they count as.

A member has the incident in its own list, as a change whose delay is not tallied. The joint delay
(see `joint`) is kept here, and is added to the tally when that is read. It is worked out anew only
if a member's runs have changed within its reach.
"""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kmstream.caching import cached_property
from kmstream.compiled import Bools, Ints
from kmstream.runs import joint
from kmstream.runs.clock import NEVER
from kmstream.runs.incidents import LoggedIncident
from kmstream.runs.joint import COUNTS, FURTHEST_ROW, LAST, NO_ROW, NO_RUN, NO_SPANS, RAISED, RAISER
from kmstream.runs.log import Log
from kmstream.runs.outcomes import ALARMED, EARLY, cell_of, key_of
from kmstream.runs.rules import RunRules
from kmstream.runs.tally import RecentWindow

Name = str | int
NO_ROWS = np.zeros(0, np.int64)

_PLAIN = ("released_until", "released_groups", "seen_by_all")  # These are stored as they are.


class Scope:
    """Names, and patterns of * and ?. Letter case counts, and brackets are text.

    >>> scope = Scope(("api-*", 7, "flow[1]"))
    >>> [name in scope for name in ("api-2", "API-2", 7, "7", "flow[1]", "flow1")]
    [True, False, True, False, True, False]
    """

    def __init__(self, given: tuple[Name, ...]) -> None:
        self.given, self.parts = given, frozenset(given)
        self.patterns = [part for part in given if isinstance(part, str) and {*part} & {"*", "?"}]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        literal = (pattern.replace("[", "[[]") for pattern in self.patterns)
        return re.compile("|".join(map(fnmatch.translate, literal)))

    def __contains__(self, name: object) -> bool:
        return name in self.parts or bool(self.patterns and self._pattern.match(str(name)))

    def covers(self, names: list[Name]) -> Bools:
        return np.fromiter(map(self.__contains__, names), bool, len(names))


class JointDelay(NamedTuple):
    """What the members of an incident have made of it."""

    summary: Ints
    spans: Ints  # in which any member was watched
    reach: int  # Nothing after this position had a part in it.
    group: int
    runs: Ints  # for each detector a key, or NO_RUN


@dataclass(eq=False)
class SharedIncident:
    scope: Scope
    logged: LoggedIncident
    kept: Ints  # the summary of what members have forgotten
    kept_spans: Ints = field(default_factory=NO_SPANS.copy)
    rows: Ints = field(default_factory=NO_ROWS.copy)  # its members, rising
    released_until: int = 0  # the position after the last sample of any member that was released
    released_groups: list[int] = field(default_factory=list)
    seen_by_all: bool = True  # whether every detector had joined by its start
    delay: JointDelay | None = None  # None until it is worked out, and once it is out of date

    @property
    def extent(self) -> tuple[frozenset[Name], int, int]:
        return self.scope.parts, self.logged.start, self.logged.end

    def has(self, rows: Ints) -> Bools:
        is_member: Bools = self.rows.searchsorted(rows, "right") > self.rows.searchsorted(rows)
        return is_member


class Move(NamedTuple):
    """Puts some streams in the shared incident of an id, or with None takes them out."""

    rows: Ints
    id: str
    logged: LoggedIncident | None


def alike(moves: Sequence[Move]) -> Iterator[tuple[Ints, dict[str, LoggedIncident | None]]]:
    """Yields each set of streams that the same moves apply to, with what those come to."""
    rows = np.unique(np.concatenate([NO_ROWS, *(move.rows for move in moves)]))
    # Each move splits the sets so far. A set is known by the one that it came from, and the move.
    sets, origins = np.zeros(len(rows), np.int64), [(0, 0)]
    for number, move in enumerate(moves):
        places = rows.searchsorted(move.rows)
        olds, codes = np.unique(sets[places], return_inverse=True)
        sets[places] = len(origins) + codes
        origins += [(old, number) for old in olds.tolist()]
    order = sets.argsort(kind="stable")
    distinct, firsts = np.unique(sets[order], return_index=True)
    for origin, chosen in zip(distinct.tolist(), np.split(rows[order], firsts)[1:], strict=True):
        changes: dict[str, LoggedIncident | None] = {}
        while origin:
            origin, number = origins[origin]
            changes.setdefault(moves[number].id, moves[number].logged)
        yield chosen, changes


class SharedIncidents:
    """All those of one ledger. It is false while there is none, and then keeps nothing."""

    def __init__(self, log: Log, rules: RunRules) -> None:
        self.log, self.rules = log, rules
        self.by_id: dict[str, SharedIncident] = {}
        self.names: dict[int, Name] = {}  # by row, so that a stream can join at its first sample
        self._touched = NO_ROWS  # by row: the first age whose runs have changed since `refresh`

    def __bool__(self) -> bool:
        return bool(self.by_id)

    def follow(self, rules: RunRules) -> None:
        self.rules = rules
        for incident in self.by_id.values():
            incident.delay = None

    # Members

    def scope_of(self, id_: str) -> Scope | None:
        return self.by_id[id_].scope if id_ in self.by_id else None

    def is_during(self, logged: LoggedIncident, rows: Ints) -> Bools:
        """Tells which streams were watched before an incident's end, and did not end before it."""
        streams = self.log.streams
        is_over = streams["ended"][rows] & ~self.has_reached(logged, rows)
        is_during: Bools = (self.log.first_watched(rows) < logged.end) & ~is_over
        return is_during

    def has_reached(self, logged: LoggedIncident, rows: Ints) -> Bools:
        reached: Bools = self.log.streams["next"][rows] > logged.start - self.rules.lead
        return reached

    @property
    def waiting(self) -> int:
        """How many incidents no member has reached."""
        return sum(not self._groups(one, one.rows) for one in self.by_id.values())

    def members_among(self, incident: SharedIncident, rows: Ints) -> Ints:
        scope, logged = incident.scope, incident.logged
        rows = rows[self.is_during(logged, rows)]
        names = [self.names[row] for row in rows.tolist()]
        if not (self.rules.shifts and logged.end == NEVER):
            return rows[scope.covers(names)]
        # A shift needs no end, and a pattern must not take in all the streams to come.
        wait = self.rules.max_delay if self.rules.max_delay < NEVER else 0
        is_in_time = self.log.first_watched(rows) <= logged.start + wait
        is_named = np.array([name in scope.parts for name in names], bool)
        return rows.compress(is_named | (is_in_time & scope.covers(names)))

    def enrol(self, rows: Ints) -> list[Move]:
        """Decides which incidents these streams are in, and returns what that changes."""
        moves, has_floor = list[Move](), self.log.streams["floor"][rows] > 0
        earliest = self.log.first_watched(rows).min()
        for id_, incident in self.by_id.items():
            if incident.logged.end <= earliest:
                continue
            # A stream that has forgotten something keeps its past as it is.
            free = rows[~(has_floor & self.has_reached(incident.logged, rows))]
            had, has = free[incident.has(free)], self.members_among(incident, free)
            if not np.array_equal(had, has):
                moves += Move(had, id_, None), Move(has, id_, incident.logged)
                others = incident.rows[~np.isin(incident.rows, had)]
                incident.rows, incident.delay = np.sort(np.append(others, has), kind="stable"), None
        return moves

    def had_all_joined(self, incident: SharedIncident) -> bool:
        """Whether every detector had joined each member by the incident's start."""
        ages = self.log.ages(incident.rows, np.full(len(incident.rows), incident.logged.start))
        return bool(np.all(ages >= self.log.streams["joined"][incident.rows]))

    def on(self, rows: Ints) -> Iterator[tuple[SharedIncident, Bools]]:
        """Yields the incidents that any of these streams is in, and which of them are."""
        for incident in self.by_id.values():
            if (is_member := incident.has(rows)).any():
                yield incident, is_member

    def distinct(self) -> list[SharedIncident]:
        """As on one stream, those with one start are one change. The last to end gives the kind."""
        in_order = sorted(self.by_id.values(), key=lambda incident: incident.logged)
        return list({(one.logged.start, one.scope.parts): one for one in in_order}.values())

    # Counting

    def touch(self, rows: Ints, ages: Ints) -> None:
        """Notes that these streams' runs have changed from these ages on."""
        self._cover_all_rows()
        np.minimum.at(self._touched, rows, ages)

    def _cover_all_rows(self) -> None:
        if (new := len(self.log.streams) - len(self._touched)) > 0:
            self._touched = np.append(self._touched, np.full(new, NEVER))

    def refresh(self) -> None:
        """Drops the delays that are out of date."""
        if not self:
            return
        self._cover_all_rows()
        if np.any(self._touched < NEVER):
            for incident in self.by_id.values():
                if incident.delay and self._reaches(incident, incident.delay, self._touched):
                    incident.delay = None
            self._touched[:] = NEVER

    def _reaches(self, incident: SharedIncident, delay: JointDelay, ages: Ints) -> bool:
        """Whether any member's age, which `ages` has by row, is within the delay's reach."""
        rows = incident.rows[ages[incident.rows] < NEVER]
        return bool(np.any(ages[rows] <= self.log.ages(rows, np.full(len(rows), delay.reach))))

    def delay_of(self, incident: SharedIncident, pending: bool = False) -> JointDelay:
        """Call `refresh` first. With `pending`, what `label_delay` holds back is included."""
        streams, rows = self.log.streams, incident.rows
        if incident.delay is None:
            incident.delay = self._joint(incident, streams["counted"][rows])
        if pending and self._reaches(incident, incident.delay, streams["counted"]):
            everything = streams["watched"][rows] + streams["ended"][rows]
            if np.any(everything > streams["counted"][rows]):
                return self._joint(incident, everything)
        return incident.delay

    def _joint(self, incident: SharedIncident, ages: Ints) -> JointDelay:
        summary, rows = incident.kept.copy(), incident.rows
        spans, reach = self._add(incident, rows, ages, summary)
        if self.rules.shared and not self.had_all_joined(incident):
            summary[:, COUNTS] = False
        groups = self._groups(incident, rows)
        group = groups[0] if len(groups) == 1 else 0
        delay = JointDelay(summary, spans, reach, group, NO_ROWS)
        return delay._replace(runs=self._runs(incident, delay, np.full(len(summary), NEVER)))

    def _add(
        self, incident: SharedIncident, rows: Ints, ages: Ints, summary: Ints
    ) -> tuple[Ints, int]:
        """Adds members to the summary. Returns the spans watched so far, and the reach."""
        log, start = self.log, incident.logged.start
        reach = joint.add_members(log.history, self.rules, start, rows, ages, summary)
        reach = max(reach, summary[:, LAST].max().item() + 1)
        spans = joint.watched_spans(log, rows, ages, start, reach)
        return joint.united(incident.kept_spans, spans), reach

    def _groups(self, incident: SharedIncident, rows: Ints) -> list[int]:
        groups = self.log.streams["group"][rows[self.has_reached(incident.logged, rows)]]
        return sorted({*np.flatnonzero(np.bincount(groups)).tolist(), *incident.released_groups})

    def _runs(self, incident: SharedIncident, delay: JointDelay, before: Ints) -> Ints:
        start, _, kind = incident.logged
        summary, spans, _, group, _ = delay
        return joint.joint_runs(summary, spans, self.rules, start, group, kind, before)

    def runs(self, incidents: Iterable[SharedIncident]) -> Ints:
        keys = [self._with_early(one, self.delay_of(one).runs) for one in incidents]
        return np.concatenate([NO_ROWS, *keys])

    def runs_before(
        self, incidents: Iterable[SharedIncident], window: RecentWindow, step: int
    ) -> Ints:
        """Gives the runs as of the start of one of the window's steps."""
        keys = [NO_ROWS]
        for incident in incidents:
            delay = self.delay_of(incident)
            before = np.full(len(delay.summary), max(window.start_of(step), 0))
            if not window.timed:  # The member that decided a run says how recent it is.
                rows = deciding_rows(delay.summary)
                known = rows != NO_ROW
                ages = window.ages_at_start(self.log, rows[known], step)
                before[:] = NEVER
                before[known] = np.minimum(self.log.positions(rows[known], ages), NEVER)
            keys.append(self._with_early(incident, self._runs(incident, delay, before)))
        return np.concatenate(keys)

    def _with_early(self, incident: SharedIncident, runs: Ints) -> Ints:
        """Leaves out each NO_RUN, and counts a detection in the lead as early too."""
        summary, _, _, group, _ = self.delay_of(incident)
        early = np.flatnonzero((runs != NO_RUN) & (summary[:, RAISED] < incident.logged.start))
        extra = [key_of(cell_of(detector, group), EARLY, 0, ALARMED) for detector in early.tolist()]
        return np.append(runs[runs != NO_RUN], np.array(extra, np.int64))

    # Forgetting

    def keep(self, rows: Ints, ages: Ints) -> None:
        """Keeps what these streams had made of their incidents by the ages that they forget."""
        for incident, is_member in self.on(rows):
            members = rows[is_member]
            incident.kept_spans, _ = self._add(incident, members, ages[is_member], incident.kept)

    @contextmanager
    def keeping_signals(self, row: int) -> Iterator[None]:
        """Surrounds the forgetting of a stream's signals, and keeps the delays that they made."""
        rows, summaries = np.array([row]), {}
        for incident, _ in self.on(rows):
            summary = incident.kept.copy()
            spans, _ = self._add(incident, rows, self.log.streams["counted"][rows], summary)
            summaries[incident] = summary, spans
        yield
        if summaries:
            floors = self.log.detector_floors(row)
            for incident, (summary, spans) in summaries.items():
                if (is_lost := floors > self.log.age(row, incident.logged.start)).any():
                    incident.kept[is_lost], incident.kept_spans = summary[is_lost], spans

    def release(self, rows: Ints) -> None:
        """Lets go of ended streams, whose rows will be used again."""
        streams = self.log.streams
        self.keep(rows, streams["counted"][rows])
        for incident, is_member in self.on(rows):
            members = rows[is_member]
            incident.released_groups = self._groups(incident, members)
            incident.released_until = max(
                incident.released_until, streams["next"][members].max().item()
            )
            incident.rows, incident.delay = np.setdiff1d(incident.rows, members), None
            for column in RAISER, FURTHEST_ROW:
                incident.kept[np.isin(incident.kept[:, column], members), column] = NO_ROW

    # Storing

    def dump(self) -> tuple[list[object], Ints]:
        """Gives plain facts, and all the members end to end."""
        facts: list[object] = [
            {
                "id": id_,
                "scope": incident.scope.given,
                "logged": incident.logged,
                "kept": incident.kept.tolist(),
                "kept_spans": incident.kept_spans.tolist(),
                "members": len(incident.rows),
                **{name: getattr(incident, name) for name in _PLAIN},
            }
            for id_, incident in self.by_id.items()
        ]
        return facts, np.concatenate([NO_ROWS, *(one.rows for one in self.by_id.values())])

    def load(self, facts: Iterable[Mapping[str, Any]], rows: Ints, sources: Sequence[int]) -> None:
        """Detector `d` was stored as `sources[d]`, or is new if that is -1."""
        for stored in facts:
            members, rows = np.split(rows, [stored["members"]])
            self.by_id[stored["id"]] = SharedIncident(
                Scope(tuple(stored["scope"])),
                LoggedIncident(*stored["logged"]),
                np.vstack([stored["kept"], joint.blank_summary(1)])[list(sources)],
                np.array(stored["kept_spans"], np.int64).reshape(-1, 2),
                members,
                **{name: stored[name] for name in _PLAIN},
            )


def deciding_rows(summary: Ints) -> Ints:
    """For each detector, gives the member that raised first, or else was watched furthest."""
    return np.where(summary[:, RAISED] < NEVER, summary[:, RAISER], summary[:, FURTHEST_ROW])

"""Edits to the incidents that several streams share. They change nothing until all are checked."""

from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from kmstream.caching import cached_property
from kmstream.capacity import MAX_SHARED_INCIDENTS
from kmstream.compiled import Ints
from kmstream.formatting import listed
from kmstream.monitor.rows import Name, checked_name
from kmstream.monitor.streams import Streams
from kmstream.runs import edits, joint, queries
from kmstream.runs.clock import NEVER
from kmstream.runs.incidents import LoggedIncident, unused_id
from kmstream.runs.shared import Scope, SharedIncident

Names = tuple[Name, ...] | list[Name]  # and patterns


class _Ticket(NamedTuple):
    scope: Scope
    start: int
    end: int
    kind: str | None


def is_shared(stream: object) -> TypeGuard[Names]:
    return isinstance(stream, list | tuple)


def _scope(streams: Names) -> Scope:
    if not streams:
        raise ValueError("a shared incident needs at least one name or pattern")
    return Scope(tuple(dict.fromkeys(map(checked_name, streams))))


class SharedDraft:
    """Samples and other edits may come before its commit, as long as nothing is forgotten.

    `latest` is the furthest position that such samples have. The caller holds the lock.
    """

    def __init__(self, streams: Streams, believe: bool, latest: int = 0) -> None:
        self._streams, self._ledger = streams, streams.release()
        self._shared, self._believe, self._latest = self._ledger.shared_incidents, believe, latest
        self._changes: dict[str, _Ticket | None] = {}  # by id, with None for a withdrawal
        self.kinds: set[str | None] = set()  # of the incidents that it puts
        self._matches: dict[frozenset[Name], Ints] = {}

    @cached_property
    def tickets(self) -> dict[str, _Ticket]:
        """All the shared incidents, as they will be."""
        kinds = queries.kind_names(self._ledger)
        return {
            id_: _Ticket(one.scope, one.logged.start, one.logged.end, kinds[one.logged.kind])
            for id_, one in self._shared.by_id.items()
        }

    def scope_of(self, id_: str) -> Scope | None:
        return self.tickets[id_].scope if id_ in self.tickets else None

    def put(self, names: Names, start: int, end: int, kind: str | None, id_: str | None) -> str:
        """Without an id, the incident replaces the one with its start and names. Returns the id."""
        new = _Ticket(_scope(names), start, end, kind)
        edits.check_kinds(self._ledger, self.kinds | {kind})
        id_ = id_ or self._default_id(new)
        old = self.tickets.get(id_)
        if old is None and len(self.tickets) >= MAX_SHARED_INCIDENTS:
            limit = f"a monitor takes at most {MAX_SHARED_INCIDENTS:,} shared incidents"
            raise edits.LimitError(limit)
        if not self._believe:
            for position in {start, end} - {NEVER}:
                self._check_plausible(new.scope, position)
        self._check_reach(id_, new)
        self.tickets[id_] = self._changes[id_] = new
        self.kinds.add(kind)
        return id_

    def withdraw(self, id_: str | None) -> None:
        if id_ is None or id_ not in self.tickets:
            ids = [repr(known) for known in reversed(self.tickets)]
            hint = f"; there are {listed(ids)}" if ids else ""
            raise ValueError(f"there is no shared incident {id_!r}{hint}")
        self._check_reach(id_, None)
        del self.tickets[id_]
        self._changes[id_] = None

    def commit(self) -> None:
        if not self._changes:
            return
        ledger, shared = self._streams.release(), self._shared
        with ledger.editing():
            if not shared:
                shared.names = self._streams.rows.names()
            changed = {
                id_: ticket and self._incident(ticket, shared.by_id.get(id_))
                for id_, ticket in self._changes.items()
            }
            ledger.put_shared(changed)

    def _incident(self, ticket: _Ticket, old: SharedIncident | None) -> SharedIncident:
        scope, start, end, kind = ticket
        logged = LoggedIncident(start, end, edits.kind_number(self._ledger, kind))
        if old and old.logged.start == start and old.scope.parts <= scope.parts:
            return replace(old, scope=scope, logged=logged, delay=None)  # What it has kept holds.
        return SharedIncident(scope, logged, joint.blank_summary(self._ledger.log.detectors))

    def _default_id(self, new: _Ticket) -> str:
        for id_, ticket in self.tickets.items():
            if ticket.start == new.start and ticket.scope.parts == new.scope.parts:
                return id_
        return unused_id(self._streams.written(new.start), self.tickets)

    def _rows(self, scope: Scope) -> Ints:
        """Gives the streams that have had a sample, and that answer to these names."""
        if scope.parts not in self._matches:
            stream_rows = self._streams.rows
            if scope.patterns:
                found = [row for row, name in stream_rows.names().items() if name in scope]
            else:
                found = [row for name in scope.given for row in stream_rows.all_named(name)]
            rows = np.array(found, np.int64)
            self._matches[scope.parts] = rows[self._ledger.log.streams["next"][rows] > 0]
        return self._matches[scope.parts]

    def _check_plausible(self, scope: Scope, position: int) -> None:
        edits.check_plausible_on_any(self._ledger, self._rows(scope), position, self._latest)

    def _check_reach(self, id_: str, new: _Ticket | None) -> None:
        """Refuses a change to what a member, old or new, has forgotten."""
        old = self._shared.by_id.get(id_)
        if old and new and (old.logged.start, old.scope.parts) == (new.start, new.scope.parts):
            if old.logged.end != new.end:
                earlier, later = sorted([old.logged.end, new.end])
                self._check_between(earlier, later, old.scope, old)
                if NEVER in (old.logged.end, new.end):
                    self._check_recoveries(old)
            return
        if old:
            self._check_between(old.logged.start, old.logged.end, old.scope, old)
        if new:
            self._check_between(new.start, new.end, new.scope, None)

    def _check_between(
        self, position: int, until: int, scope: Scope, old: SharedIncident | None
    ) -> None:
        ledger, stream_rows, rows = self._ledger, self._streams.rows, self._rows(scope)
        for row in ledger.forgetful(rows[ledger.log.first_watched(rows) < until]).tolist():
            edits.check_reach(ledger, row, position)
        is_released = old is not None and position < old.released_until
        if ledger.rules.timed and not is_released:
            lasts = stream_rows.forgotten.items()
            is_released = any(last >= position and name in scope for name, last in lasts)
        if is_released:
            raise edits.HistoryError(
                f"a stream of the incident ended more than history={ledger.settings.history} "
                "streams ago; raise `history` to label it"
            )

    def _check_recoveries(self, old: SharedIncident) -> None:
        """With no end of its own, the incident ends at each member's next recovery."""
        for row in self._ledger.forgetful(old.rows).tolist():
            end = self._ledger.incidents_of(row).end_of_shared(old.logged.start)
            if end != NEVER:
                edits.check_reach(self._ledger, row, end)

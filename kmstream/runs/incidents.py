"""Incidents, the labels that follow from them, and the incidents that follow from labels.

A stream gets an `IncidentList` with its first incident. From then on its changes and recoveries
are kept there too, and its labels are a function of both, whatever order they came in. A change
counts as an incident with no end, and a recovery ends every such incident that began before it.
"""

from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from kmstream.compiled import Ints
from kmstream.runs.clock import NEVER
from kmstream.runs.history import is_change, label_key, position_of
from kmstream.runs.outcomes import PLAIN_CHANGE, SHARED

Naming = Callable[[int], str]  # writes a position as text
At = TypeVar("At", int, float)


def recoveries(streams: Ints, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Gives each recovery's stream and position. It comes where the last incident under way ends.

    An incident with no end has NEVER. One that ends where it starts is a recovery alone.

    >>> recoveries(np.zeros(4, int), np.array([10, 20, 50, 70]), np.array([50, 30, 60, NEVER]))
    (array([0, 0]), array([50, 60]))
    """
    lasting = (starts < ends).astype(np.int64)
    owners, at = np.tile(streams, 2), np.concatenate([ends, starts])
    steps = np.concatenate([-lasting, lasting])
    order = np.lexsort([steps, at, owners])
    calm = order[(np.cumsum(steps[order]) == 0) & (at[order] < NEVER)]
    return owners[calm], at[calm]


def incidents_in(
    labels: Iterable[tuple[At, bool, str | None]],
) -> list[tuple[At, At | None, str | None]]:
    """Gives each change's start, end and kind.

    The labels come in order, each as its place, whether it is a change, and its kind.

    >>> incidents_in([(3, True, "leak"), (5, True, None), (8, False, None), (9, True, None)])
    [(3, 8, 'leak'), (5, 8, None), (9, None, None)]
    """
    incidents: list[tuple[At, At | None, str | None]] = []
    end = None
    for at, change, kind in reversed(list(labels)):
        if change:
            incidents.append((at, end, kind))
        else:
            end = at
    return incidents[::-1]


def first_normal(labels: Iterable[tuple[At, bool, str | None]], at: At) -> At | None:
    """Gives the first place from `at` on that is in no fault begun before `at`, if there is one.

    >>> labels = [(3, True, None), (8, False, None), (9, True, None)]
    >>> [first_normal(labels, at) for at in (3, 4, 9, 10)]
    [3, 8, 9, None]
    """
    ends = [end for start, end, _ in incidents_in(labels) if start < at]
    if not ends:
        return at
    return None if ends[-1] is None else max(at, ends[-1])


class LoggedIncident(NamedTuple):
    """An incident as the ledger holds it: in ticks, and with its kind's number."""

    start: int
    end: int  # NEVER if it has none
    kind: int


class Revision(NamedTuple):
    """A stream's new incidents, and all its labels from the first one that differs."""

    incidents: "IncidentList"
    since: int | None  # that label's key, or None if they are all as they were
    labels: list[tuple[int, int]]  # keys and kinds


@dataclass
class IncidentList:
    """One stream's incidents. Once the ledger has a list, it is replaced and never edited."""

    loose: dict[int, int] = field(default_factory=dict)  # changes and recoveries: kinds by key
    marked: dict[str, LoggedIncident] = field(default_factory=dict)  # by id
    # If changes are shifts, an incident with no end is a moment, and keeps no other from ending.
    shifts: bool = False
    shared: dict[str, LoggedIncident] = field(default_factory=dict)  # those that it is a member of

    def labels(self) -> dict[int, int]:
        """Gives kinds by key. Among incidents with one start, the last to end gives the kind.

        If one of those is shared, then so is the change.
        """
        if not self.marked and not self.shared:
            return self.loose
        incidents = sorted(self._with_ends([*self._changes(), *self.marked.values()]))
        changes = {label_key(start, 1): kind for start, _, kind in incidents}
        changes |= {label_key(incident.start, 1): SHARED for incident in self.shared.values()}
        incidents += self._with_ends(self.shared.values())
        bounds = [(start, end) for start, end, _ in incidents if not self.shifts or end != NEVER]
        bounds += [(at, at) for at in self._recoveries()]
        starts, ends = np.array(bounds, np.int64).reshape(-1, 2).T
        _, recovered = recoveries(np.zeros_like(starts), starts, ends)
        return changes | {label_key(at, 0): PLAIN_CHANGE for at in recovered.tolist()}

    def by_id(self, name: Naming) -> dict[str, LoggedIncident]:
        """A change has no id of its own, so it is known by its start."""
        incidents = dict(zip(self.marked, self._with_ends(self.marked.values()), strict=True))
        for change in self._with_ends(self._changes()):
            incidents[unused_id(name(change.start), incidents)] = change
        return incidents

    def end_of_shared(self, start: int) -> int:
        """Gives the recovery that would end a shared incident here, if that had no end."""
        if all(incident.start != start for incident in self.shared.values()):  # It is forgotten.
            return start
        return self._with_ends([LoggedIncident(start, NEVER, SHARED)])[0].end

    def with_shared(self, changes: Mapping[str, LoggedIncident | None]) -> "IncidentList":
        """None takes the stream out of the incident of that id."""
        shared = {id_: one for id_, one in {**self.shared, **changes}.items() if one}
        return replace(self, shared=shared)

    def revised(self, new: "IncidentList") -> Revision:
        labels = new.labels().items()
        differing = self.labels().items() ^ labels
        if not differing:
            return Revision(new, None, [])
        since, _ = min(differing)
        return Revision(new, since, sorted((key, kind) for key, kind in labels if key >= since))

    def with_labels(self, labels: dict[int, int]) -> Revision:
        return self.revised(replace(self, loose=self.loose | labels))

    def without(self, incidents: dict[str, LoggedIncident]) -> "IncidentList":
        """The recovery that ended an incident goes with it, unless it ends another too."""
        rest = replace(self, loose=dict(self.loose), marked=dict(self.marked))
        for id_, incident in incidents.items():
            if not rest.marked.pop(id_, None):
                del rest.loose[label_key(incident.start, 1)]
        for at in self._needed_recoveries() - rest._needed_recoveries() - {NEVER}:
            del rest.loose[label_key(at, 0)]
        return rest

    def split(self, position: int) -> tuple["IncidentList", "IncidentList"]:
        """Gives what starts before the position or is shared, and the rest."""
        before = IncidentList(shifts=self.shifts, shared=self.shared)
        rest = IncidentList(shifts=self.shifts)
        for key, kind in self.loose.items():
            part = before if position_of(key) < position else rest
            part.loose[key] = kind
        for id_, incident in self.marked.items():
            part = before if incident.start < position else rest
            part.marked[id_] = incident
        return before, rest

    def since(self, position: int) -> "IncidentList":
        """Leaves out all that came before the last recovery up to this position."""
        keys = [key for key in self.labels() if not is_change(key) and position_of(key) <= position]
        recovery = position_of(max(keys, default=0))
        shared = {id_: one for id_, one in self.shared.items() if one.start >= recovery}
        return replace(self.split(recovery)[1], shared=shared)

    def _changes(self) -> list[LoggedIncident]:
        keys = sorted(key for key in self.loose if is_change(key))
        return [LoggedIncident(position_of(key), NEVER, self.loose[key]) for key in keys]

    def _recoveries(self) -> list[int]:
        return sorted(position_of(key) for key in self.loose if not is_change(key))

    def _needed_recoveries(self) -> set[int]:
        incidents = [*self.marked.values(), *self.shared.values()]
        unended = [incident for incident in incidents if incident.end == NEVER]
        return {incident.end for incident in self._with_ends(unended + self._changes())}

    def _with_ends(self, incidents: Iterable[LoggedIncident]) -> list[LoggedIncident]:
        """An incident that has no end of its own ends at the next recovery."""
        ends, ended = [*self._recoveries(), NEVER], []
        for incident in incidents:
            if incident.end == NEVER:
                incident = incident._replace(end=ends[bisect_right(ends, incident.start)])
            ended.append(incident)
        return ended


class IncidentDraft:
    """Edits to a stream's incidents, which change nothing until they are all checked."""

    def __init__(self, incidents: IncidentList, name: Naming) -> None:
        self._original, self._name = incidents, name
        self.by_id = incidents.by_id(name)
        self._ids = {incident.start: id_ for id_, incident in self.by_id.items()}
        self._added: dict[str, LoggedIncident] = {}
        self._removed: dict[str, LoggedIncident] = {}

    @property
    def is_changed(self) -> bool:
        return bool(self._added or self._removed)

    def put(self, incident: LoggedIncident, id_: str | None) -> str:
        """Without an id, the incident replaces the one with its start. Returns the id."""
        start = incident.start
        id_ = id_ or self._ids.get(start) or unused_id(self._name(start), self.by_id)
        if id_ in self.by_id:
            self.remove(id_)
        self.by_id[id_] = self._added[id_] = incident
        self._ids[start] = id_
        return id_

    def remove(self, id_: str) -> None:
        incident = self.by_id.pop(id_)
        if self._ids.get(incident.start) == id_:
            del self._ids[incident.start]
        if not self._added.pop(id_, None):
            self._removed[id_] = incident

    def finished(self) -> Revision:
        rest = self._original.without(self._removed) if self._removed else self._original
        return self._original.revised(replace(rest, marked=rest.marked | self._added))


def unused_id(id_: str, used: Container[str]) -> str:
    candidate, number = id_, 1
    while candidate in used:
        number += 1
        candidate = f"{id_}-{number}"
    return candidate

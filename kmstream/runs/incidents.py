"""One stream's incidents, and the labels that follow from them.

A stream gets an `IncidentList` with its first incident. From then on its changes and recoveries
are kept here too, and its labels are a function of both, whatever order they came in. A change
counts as an incident with no end, and a recovery ends every such incident that began before it.
"""

from bisect import bisect_right
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from kmstream.runs import overlap
from kmstream.runs.clock import NEVER
from kmstream.runs.outcomes import PLAIN_CHANGE
from kmstream.runs.records import is_change, label_key, position_of

Naming = Callable[[int], str]  # gives a position as text
At = TypeVar("At", int, float)


class Span(NamedTuple):
    start: int
    end: int  # NEVER if it has none
    kind: int


class Revision(NamedTuple):
    """A stream's new incidents, and all its labels from the first one that differs."""

    incidents: "IncidentList"
    since: int | None  # a label's key; None if they are all as they were
    labels: list[tuple[int, int]]  # keys and kinds


@dataclass
class IncidentList:
    """Once the ledger has it, it is replaced and never edited."""

    loose: dict[int, int] = field(default_factory=dict)  # changes and recoveries: kinds by key
    marked: dict[str, Span] = field(default_factory=dict)  # by id
    shifts: bool = False  # one with no end is then a moment, and keeps no other from ending

    def labels(self) -> dict[int, int]:
        """Kinds by key. Of incidents with one start, the one that ends last gives the kind."""
        if not self.marked:
            return self.loose
        spans = sorted(self._ended([*self._changes(), *self.marked.values()]))
        points = [Span(at, at, PLAIN_CHANGE) for at in self._recoveries()]
        lasting = [span for span in spans if not (self.shifts and span.end == NEVER)]
        starts, ends, _ = np.array(lasting + points, np.int64).reshape(-1, 3).T
        _, recovered = overlap.recoveries(np.zeros_like(starts), starts, ends)
        changes = {label_key(span.start, 1): span.kind for span in spans}
        return changes | {label_key(at, 0): PLAIN_CHANGE for at in recovered.tolist()}

    def by_id(self, name: Naming) -> dict[str, Span]:
        """A change has no id of its own, so it is known by its start."""
        found = dict(zip(self.marked, self._ended(self.marked.values()), strict=True))
        for span in self._ended(self._changes()):
            found[_unused(name(span.start), found)] = span
        return found

    def revised(self, new: "IncidentList") -> Revision:
        labels = new.labels().items()
        since, _ = min(self.labels().items() ^ labels, default=(None, None))
        return Revision(
            new, since, sorted(it for it in labels if since is not None and it[0] >= since)
        )

    def with_labels(self, labels: dict[int, int]) -> Revision:
        return self.revised(replace(self, loose=self.loose | labels))

    def without(self, spans: dict[str, Span]) -> "IncidentList":
        """With each goes the recovery that ended it, unless that ends another too."""
        rest = IncidentList(dict(self.loose), dict(self.marked), self.shifts)
        for id_, span in spans.items():
            if not rest.marked.pop(id_, None):
                del rest.loose[label_key(span.start, 1)]
        for at in self._needed_recoveries() - rest._needed_recoveries() - {NEVER}:
            del rest.loose[label_key(at, 0)]
        return rest

    def split(self, position: int) -> tuple["IncidentList", "IncidentList"]:
        """What starts before the position, and the rest."""
        parts = IncidentList(shifts=self.shifts), IncidentList(shifts=self.shifts)
        for key, kind in self.loose.items():
            parts[position_of(key) >= position].loose[key] = kind
        for id_, span in self.marked.items():
            parts[span.start >= position].marked[id_] = span
        return parts

    def since(self, position: int) -> "IncidentList":
        """Without all that came before the last recovery up to this position."""
        keys = [key for key in self.labels() if not is_change(key) and position_of(key) <= position]
        return self.split(position_of(max(keys, default=0)))[1]

    def _changes(self) -> list[Span]:
        changes = sorted(key for key in self.loose if is_change(key))
        return [Span(position_of(key), NEVER, self.loose[key]) for key in changes]

    def _recoveries(self) -> list[int]:
        return sorted(position_of(key) for key in self.loose if not is_change(key))

    def _needed_recoveries(self) -> set[int]:
        unended = [span for span in self.marked.values() if span.end == NEVER]
        return {span.end for span in self._ended(unended + self._changes())}

    def _ended(self, spans: Iterable[Span]) -> list[Span]:
        ends = [*self._recoveries(), NEVER]
        return [
            span._replace(end=ends[bisect_right(ends, span.start)]) if span.end == NEVER else span
            for span in spans
        ]


class IncidentDraft:
    """Edits to a stream's incidents, which change nothing until they are all checked."""

    def __init__(self, incidents: IncidentList, name: Naming) -> None:
        self.spans, self._incidents, self._name = incidents.by_id(name), incidents, name
        self._ids = {span.start: id_ for id_, span in self.spans.items()}
        self._added: dict[str, Span] = {}
        self._removed: dict[str, Span] = {}

    @property
    def is_changed(self) -> bool:
        return bool(self._added or self._removed)

    def put(self, span: Span, id_: str | None) -> str:
        id_ = id_ or self._ids.get(span.start) or _unused(self._name(span.start), self.spans)
        if id_ in self.spans:
            self.remove(id_)
        self.spans[id_] = self._added[id_] = span
        self._ids[span.start] = id_
        return id_

    def remove(self, id_: str) -> None:
        span = self.spans.pop(id_)
        if self._ids.get(span.start) == id_:
            del self._ids[span.start]
        if not self._added.pop(id_, None):
            self._removed[id_] = span

    def finished(self) -> Revision:
        rest = self._incidents.without(self._removed) if self._removed else self._incidents
        return self._incidents.revised(replace(rest, marked=rest.marked | self._added))


def _unused(id_: str, taken: Container[str]) -> str:
    candidates = (f"{id_}-{number}" if number > 1 else id_ for number in count(1))
    return next(each for each in candidates if each not in taken)


def episodes(
    labels: Iterable[tuple[At, bool, str | None]],
) -> list[tuple[At, At | None, str | None]]:
    """Gives each change's start, end and kind. A recovery ends all the changes before it.

    The labels come in order, each as its place, whether it is a change, and its kind.

    >>> episodes([(3, True, "leak"), (5, True, None), (8, False, None), (9, True, None)])
    [(3, 8, 'leak'), (5, 8, None), (9, None, None)]
    """
    changes: list[tuple[At, At | None, str | None]] = []
    end = None
    for at, change, kind in reversed(list(labels)):
        if change:
            changes.append((at, end, kind))
        else:
            end = at
    return changes[::-1]


def first_normal(labels: Iterable[tuple[At, bool, str | None]], at: At) -> At | None:
    """The first place from `at` on that is in no fault begun before it. None if there is none.

    >>> labels = [(3, True, None), (8, False, None), (9, True, None)]
    >>> [first_normal(labels, at) for at in (3, 4, 9, 10)]
    [3, 8, 9, None]
    """
    ends = [end for start, end, _ in episodes(labels) if start < at]
    if not ends:
        return at
    return None if ends[-1] is None else max(at, ends[-1])

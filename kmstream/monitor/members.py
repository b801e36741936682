"""What a model's detectors did, in the program's own rows, as clones come and go.

A model replaces a detector after an alarm, so a clone that starts just after another was discarded
carries on its stream. A stream is thus a place in the model: a tree of a forest, or a tree's node.

Users pickle these classes along with their models, so they must keep their names and this module.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kmstream.monitor import migration
from kmstream.runs.incidents import first_normal
from kmstream.runs.settings import Settings

# A member waits this many rows for its next clone. Under bagging it sits out only a few in a row.
_HANDOVER = 20

Span = tuple[float, float]


class Mark(NamedTuple):
    """A change or a recovery. Labels are told apart, and ordered, by the first two fields."""

    at: float
    change: bool
    kind: str | None


@dataclass
class Gap:
    """A row whose sample is missing, between the positions before and after it."""

    before: float
    at: float
    after: float = math.inf


@dataclass
class Member:
    """One place in the model. Positions are row numbers or epoch seconds."""

    start: float
    stop: float = math.inf  # where its last clone was discarded
    # For each flag, these are the positions at which each alarm was raised, and cleared or inf.
    alarms: dict[str, list[list[float]]] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    fed: int = 0  # the count of rows at its last update
    missed: int = 0  # the same count, if all its samples in that row were missing

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migration.member_state(state))

    def note(self, flag: str, is_up: bool, now: float, stands: bool) -> None:
        alarms = self.alarms.get(flag)
        if alarms and alarms[-1][1] == math.inf:
            if not is_up:
                alarms[-1][1] = now
        elif is_up:
            self.alarms.setdefault(flag, []).append([now, math.inf if stands else now])


class Life(NamedTuple):
    """A member, as a monitor takes it."""

    spans: list[Span]
    missing: dict[float, float]  # the time of a missing sample, by the start of the span after it
    alarms: dict[str, list[float | tuple[float, float | None]]]
    labels: list[Mark]
    has_ended: bool


class Members:
    """A pool's members, rows and labels. One thread writes, and the others read copies."""

    is_copy = False  # whether this pool was made along with a copy of another pool's model
    was_copied = False
    ran_unscored = False
    _previous = -math.inf  # the position of the row before this one
    _gap: Gap | None = None  # The members that miss this row share one gap.

    def __init__(self, settings: Settings) -> None:
        self.settings, self.every = settings, list[Member]()
        self.labels: dict[tuple[float, bool], Mark] = {}
        self.first: float | None = None
        self.now: float | None = None
        self._rows, self._outages = 0, list[Span]()
        self._vacant: list[tuple[int, Member]] = []  # Each has the row in which it was left.

    def advance(self, at: float) -> None:
        if self.now is None:
            self.first = at
        elif at < self.now:
            raise ValueError(f"rows must come in order, but {at} follows {self.now}")
        elif at - self.now > (self.settings.max_gap or math.inf):
            self._outages.append((self.now, at))
        if self._gap and self.settings.timed:
            self._gap.after = at
        self._gap = None
        self._previous = -math.inf if self.now is None else self.now
        self.now, self._rows = at, self._rows + 1

    def join(self, now: float) -> Member:
        """Gives a new clone the member that was left last before this row, or a new member."""
        vacant = self._awaited()
        if earlier := sum(row < self._rows for row, _ in vacant):
            _, member = vacant.pop(earlier - 1)
            member.stop = math.inf
        else:
            self.every.append(member := Member(now))
        self._vacant = vacant
        return member

    def feed(self, member: Member, now: float, is_present: bool) -> None:
        """Notes a sample. A row may have several, and is watched unless all are missing."""
        if is_present and member.missed == self._rows:
            member.gaps.pop()
            member.missed = 0
        elif not is_present and member.fed != self._rows:
            if not self._gap:
                timed = self.settings.timed
                self._gap = Gap(self._previous, now) if timed else Gap(now - 1, now, now + 1)
            member.gaps.append(self._gap)
            member.missed = self._rows
        member.fed = self._rows

    def leave(self, member: Member) -> None:
        member.stop = self.now or 0
        for alarms in member.alarms.values():
            alarms[-1][1] = min(alarms[-1][1], member.stop)
        self._vacant.append((self._rows, member))

    def span(self, first: float, last: float) -> Span:
        """The span between two positions, as `Monitor.record` takes it."""
        return first, last if self.settings.timed else last + 1

    def lives(self, now: float) -> Iterator[Life]:
        labels = sorted(self.labels.copy().values(), key=lambda label: label[:2])
        awaited = {id(member) for _, member in self._awaited()}
        for member in self.every.copy():
            start, stop = self._start(member, labels), min(member.stop, now)
            if start > stop:
                continue
            spans = [self.span(*span) for span in self._watched(member, start, stop)]
            alarms = {
                flag: [_alarm(at, end, stop) for at, end in pairs.copy() if start <= at <= stop]
                for flag, pairs in member.alarms.copy().items()
            }
            missing = {}
            if self.settings.timed:
                missing = {gap.after: gap.at for gap in member.gaps.copy()}
            since = -math.inf if member.start == self.first else start
            in_life = [label for label in labels if since <= label.at <= stop + self.settings.lead]
            has_ended = member.stop <= now and id(member) not in awaited
            yield Life(spans, missing, alarms, in_life, has_ended)

    def _awaited(self) -> list[tuple[int, Member]]:
        """The vacant members that may still get a new clone."""
        oldest = self._rows - _HANDOVER
        return [(row, member) for row, member in self._vacant.copy() if row >= oldest]

    def _watched(self, member: Member, start: float, stop: float) -> Iterator[Span]:
        """The first and last position of each span between a member's gaps and the outages."""
        gaps = [(gap.before, gap.after) for gap in member.gaps.copy()]
        for last, resumed in sorted(self._outages + gaps):
            if resumed <= start or last > stop:
                continue
            if start <= last:
                yield start, last
            start = resumed
        if start <= stop:
            yield start, stop

    def _start(self, member: Member, labels: list[Mark]) -> float:
        """A member made in a fault has missed its onset, so it counts from the recovery."""
        if member.start == self.first or self.settings.changes != "fault":
            return member.start
        start = first_normal(labels, member.start)
        return math.inf if start is None else start


def _alarm(raised: float, cleared: float, stop: float) -> float | tuple[float, float | None]:
    """An alarm as `Monitor.record` takes it: a pulse, or a raise with any clear up to `stop`."""
    if cleared == raised:
        return raised
    return raised, cleared if cleared <= stop else None

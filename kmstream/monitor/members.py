"""What a model's detectors did, in the program's own rows, as clones come and go.

A model replaces a detector after an alarm, so a clone that starts just after another was discarded
carries on its stream. A stream is thus a place in the model: a tree of a forest, or a tree's node.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kmstream.runs.settings import Settings

_HANDOVER = 20  # rows; under bagging, a member sits out a few in a row at most

Span = tuple[float, float]


class Mark(NamedTuple):
    """Labels are told apart, and ordered, by the first two fields."""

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
    """Positions are row numbers or epoch seconds. `stop` is where its last clone was discarded."""

    start: float
    stop: float = math.inf
    alarms: dict[str, list[list[float]]] = field(default_factory=dict)  # raised, and cleared or inf
    gaps: list[Gap] = field(default_factory=list)
    fed: int = 0  # the count of rows at its last update
    missed: int = 0  # that count, if all its samples in that row were missing

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({"gaps": []} | state)  # older pickles have none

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
    missing: dict[float, float]  # by the start of a span, the time of a missing sample before it
    alarms: dict[str, list[float | tuple[float, float | None]]]
    labels: list[Mark]
    has_ended: bool


class Members:
    """One thread writes. Others may read meanwhile, as they read copies."""

    is_copy = False  # of another pool, made along with a copy of its model
    was_copied = False
    ran_unscored = False
    _previous = -math.inf
    _gap: Gap | None = None  # of this row, which the members share

    def __init__(self, settings: Settings) -> None:
        self.settings, self.every = settings, list[Member]()
        self.labels: dict[tuple[float, bool], Mark] = {}
        self.first: float | None = None
        self.now: float | None = None
        self._rows, self._outages = 0, list[Span]()
        self._vacant: list[tuple[int, Member]] = []  # each with the row in which it was left

    def advance(self, at: float) -> None:
        if self.now is None:
            self.first = at
        elif at < self.now:
            raise ValueError(f"rows must come in order, but {at} follows {self.now}")
        elif at - self.now > (self.settings.max_gap or math.inf):
            self._outages.append((self.now, at))
        if self._gap and self.settings.timed:
            self._gap.after = at
        self._previous, self._gap = -math.inf if self.now is None else self.now, None
        self.now, self._rows = at, self._rows + 1

    def join(self, now: float) -> Member:
        """The member that was left last, before this row; or else a new one."""
        vacant = self._awaited()
        if earlier := sum(row < self._rows for row, _ in vacant):
            _, member = vacant.pop(earlier - 1)
            member.stop = math.inf
        else:
            self.every.append(member := Member(now))
        self._vacant = vacant
        return member

    def feed(self, member: Member, now: float, is_present: bool) -> None:
        """A member may get several samples in a row, which is watched unless all are missing."""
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
        """As `Monitor.record` takes it."""
        return first, last + (not self.settings.timed)

    def lives(self, now: float) -> Iterator[Life]:
        labels = sorted(self.labels.copy().values(), key=lambda label: label[:2])
        awaited = {id(member) for _, member in self._awaited()}
        for member in self.every.copy():
            start, stop = self._start(member, labels), min(member.stop, now)
            if start > stop:
                continue
            spans = [self.span(*span) for span in self._watched(member, start, stop)]
            alarms = {
                flag: [_alarm(at, end, stop) for at, end in own.copy() if start <= at <= stop]
                for flag, own in member.alarms.copy().items()
            }
            since = -math.inf if member.start == self.first else start
            own = [label for label in labels if since <= label.at <= stop + self.settings.lead]
            missing = {gap.after: gap.at for gap in member.gaps.copy() if self.settings.timed}
            yield Life(
                spans, missing, alarms, own, member.stop <= now and id(member) not in awaited
            )

    def _awaited(self) -> list[tuple[int, Member]]:
        return [it for it in self._vacant.copy() if it[0] >= self._rows - _HANDOVER]

    def _watched(self, member: Member, start: float, stop: float) -> Iterator[Span]:
        """The first and last position of each span between its gaps and the outages."""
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
        """One that the model made in a fault has missed its onset, and counts from the recovery."""
        earlier = [label for label in labels if label.at < member.start]
        is_in_fault = self.settings.changes == "fault" and earlier and earlier[-1].change
        if member.start == self.first or not is_in_fault:
            return member.start
        return next((label.at for label in labels[len(earlier) :] if not label.change), math.inf)


def _alarm(raised: float, cleared: float, stop: float) -> float | tuple[float, float | None]:
    return raised if cleared == raised else (raised, cleared if cleared <= stop else None)

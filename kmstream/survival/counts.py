"""Runs counted by duration: the immutable table that every estimate reads."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from kmstream.compiled import Bools, Floats, Ints, kernel


class Totals(NamedTuple):
    events: int
    censored: int
    entries: int
    watched: float


@dataclass(slots=True, eq=False)
class Counts:
    """One row a distinct duration, in rising order. The arrays are shared: never write to them.

    `net` is censored runs less delayed entries, which is all that a curve needs. `entries` keeps
    the two apart, so that runs can be counted and removed; None means that none have cancelled.
    """

    durations: Floats
    events: Ints
    net: Ints
    entries: Ints | None = None
    _totals: Totals | None = field(default=None, init=False, repr=False)

    @classmethod
    def of_runs(cls, durations: Floats, events: Bools) -> Self:
        if len(durations) and durations.max() <= 4 * len(durations):
            whole = durations.astype(np.int64)
            if (whole == durations).all():  # counting is far quicker than sorting
                tally = np.bincount(2 * whole + events, minlength=2 * whole.max() + 2)
                seen = np.flatnonzero(tally[::2] + tally[1::2])
                return cls(seen.astype(np.float64), tally[1::2][seen], tally[::2][seen])
        # Non-negative floats sort as their bits do, and the spare bit carries the event along.
        keys = np.sort(durations.view(np.uint64) << np.uint64(1) | events)
        ordered = (keys >> np.uint64(1)).view(np.float64)
        starts = np.flatnonzero(np.diff(ordered, prepend=-1.0))
        alarmed = np.add.reduceat((keys & np.uint64(1)).view(np.int64), starts)
        return cls(ordered[starts], alarmed, np.diff(starts, append=len(keys)) - alarmed)

    @classmethod
    def of_entries(cls, ages: Floats) -> Self:
        distinct, entries = np.unique(ages, return_counts=True)
        return cls(distinct, np.zeros_like(entries), -entries, entries)

    @property
    def entered(self) -> Ints:
        return np.maximum(-self.net, 0) if self.entries is None else self.entries

    @property
    def censored(self) -> Ints:
        return self.net + self.entered

    @property
    def at_risk(self) -> Ints:
        """Rounding can put an event on its own entry, and that run was still at risk."""
        return np.maximum(np.cumsum((self.events + self.net)[::-1])[::-1], self.events)

    @property
    def totals(self) -> Totals:
        if self._totals is None:
            events, net, entries, watched = _add_up(self.durations, self.events, self.net)
            if self.entries is not None:
                entries = int(self.entries.sum())
            self._totals = Totals(events, net + entries, entries, watched)
        return self._totals

    def row(self, duration: float) -> tuple[int, int, int]:
        """The events, censored runs and entries at one duration."""
        i = self.durations.searchsorted(duration)
        if i == len(self.durations) or self.durations[i] != duration:
            return 0, 0, 0
        net = int(self.net[i])
        entered = max(-net, 0) if self.entries is None else int(self.entries[i])
        return int(self.events[i]), net + entered, entered

    def __len__(self) -> int:
        return len(self.durations)

    def __mul__(self, copies: int) -> "Counts":
        events, net, entries = (c * copies for c in (self.events, self.net, self.entered))
        return Counts(self.durations, events, net, entries)

    def __add__(self, other: "Counts") -> "Counts":
        if not len(self) or not len(other):
            return self if len(self) else other
        durations = np.concatenate([self.durations, other.durations])
        order = durations.argsort(kind="stable")  # merges two sorted halves in linear time
        durations = durations[order]
        starts = np.flatnonzero(np.diff(durations, prepend=-1.0))
        pairs = (self.events, other.events), (self.net, other.net), (self.entered, other.entered)
        events, net, entries = (np.add.reduceat(np.concatenate(p)[order], starts) for p in pairs)
        keep = np.flatnonzero(events | net | entries)
        return Counts(durations[starts[keep]], events[keep], net[keep], entries[keep])


@kernel
def _add_up(durations: Floats, events: Ints, net: Ints) -> tuple[int, int, int, float]:
    all_events = all_net = entries = 0
    watched = 0.0
    for i in range(len(durations)):
        all_events += events[i]
        all_net += net[i]
        entries += max(-net[i], 0)
        watched += durations[i] * (events[i] + net[i])
    return all_events, all_net, entries, watched


EMPTY = Counts(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))

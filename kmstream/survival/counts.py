"""Runs counted by duration, and the Kaplan-Meier curve through them.

`Counts` is the immutable table that every estimate reads. A run is *at risk* at the ages at which
it was watched, which are those above its entry and up to its duration. It ends in an *event*, or
it is *censored*: all that is known then is that it would have lasted longer.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from kmstream.compiled import Bools, Floats, Ints, kernel

_Z = 1.959963984540054  # the normal quantile at 97.5%
_ROUNDING = 1e-9  # A product of ratios can miss an exact quantile by this much.


class Totals(NamedTuple):
    events: int
    censored: int
    entries: int
    watched: float


@dataclass(slots=True, eq=False)
class Counts:
    """A row for each distinct duration, in rising order. The arrays are shared: never write them.

    `net` is the censored runs less the delayed entries, which is all that a curve needs. `entries`
    keeps the two apart, so that runs can be counted and removed. It is None if no row has both.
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
            if (whole == durations).all():  # Counting is far quicker than sorting.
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
        """It is never below the events, since rounding can put an event on its run's own entry."""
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
        return Counts(
            self.durations, self.events * copies, self.net * copies, self.entered * copies
        )

    def __add__(self, other: "Counts") -> "Counts":
        if not len(self) or not len(other):
            return self if len(self) else other
        durations = np.concatenate([self.durations, other.durations])
        order = durations.argsort(kind="stable")  # This merges two sorted halves in linear time.
        durations = durations[order]
        starts = np.flatnonzero(np.diff(durations, prepend=-1.0))

        def summed(left: Ints, right: Ints) -> Ints:
            return np.add.reduceat(np.concatenate([left, right])[order], starts)

        events, net = summed(self.events, other.events), summed(self.net, other.net)
        entries = summed(self.entered, other.entered)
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


@dataclass(frozen=True, eq=False)
class Curve:
    """The Kaplan-Meier curve, with a point for each duration at which a run ended.

    At each point, survival falls by the share of the runs at risk that have their event there.
    The 95% log-log band and the quantiles are those of R's `survival`. The band is NaN where
    survival is 0 or 1.
    """

    times: Floats
    at_risk: Ints
    events: Ints
    survival: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, counts: Counts) -> Self:
        ends = np.flatnonzero(counts.events + counts.censored)
        events = counts.events[ends]
        at_risk = np.maximum(counts.at_risk[ends], 1)
        survival = np.cumprod(1 - events / at_risk, dtype=np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            greenwood = np.cumsum(events / at_risk / (at_risk - events))
            spread = np.exp(-_Z * np.sqrt(greenwood) / np.log(survival))
            spread[(survival == 0) | (survival == 1)] = np.nan
            lower, upper = (np.exp(np.log(survival) * power) for power in (spread, 1 / spread))
        return cls(counts.durations[ends], at_risk, events, survival, lower, upper)

    def at(self, duration: float) -> float:
        """The chance that a run lasts longer than this. Beyond the data it stays as it was."""
        if np.isnan(duration):
            raise ValueError("a duration must not be NaN")
        passed = self.times.searchsorted(duration, side="right")
        return float(self.survival[passed - 1]) if passed else 1.0

    def quantile(self, share: float) -> float | None:
        """The duration by which this share of runs has ended; None if the data stop short.

        Where the curve is flat at exactly that level, it is the middle of the flat stretch.
        """
        if not 0 < share <= 1:
            raise ValueError(f"a quantile's share must be above 0 and at most 1, got {share}")
        reached = self.times[self.survival <= 1 - share + _ROUNDING]
        passed = self.times[self.survival < 1 - share - _ROUNDING]
        if not len(reached):
            return None
        if share == 1:
            return float(reached[0])
        return float(reached[0] + (passed[0] if len(passed) else reached[-1])) / 2

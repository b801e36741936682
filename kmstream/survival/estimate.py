"""The mean duration of a run: as far as the data reach, and extrapolated beyond them.

Up to the horizon, the mean is the area under the Kaplan-Meier curve. The extrapolation keeps that
curve for the young ages, and fits a constant hazard to the old ones, since a detector's hazard
settles once its statistic has forgotten its start. The cut between young and old leaves half of
the watched time and half of the events on the young side, so that a silent warm-up or an early
burst of alarms stays out of the fitted hazard.
"""

import math
from dataclasses import dataclass, field
from operator import add

import numpy as np

from kmstream.caching import cached_property
from kmstream.formatting import described
from kmstream.survival.area import (
    ALPHA,
    Interval,
    area_under,
    at_most_all,
    lower_limit,
    time_between,
    unrestricted_limits,
    upper_limit,
)
from kmstream.survival.counts import EMPTY, Counts, Totals

_PLAIN_TREND = 3.0  # in standard deviations
_TICKS = 1e6  # in a sample or a second


@dataclass(frozen=True)
class Extrapolated(Interval):
    """The whole mean. `constant_hazard` is false when the data plainly contradict its fit."""

    constant_hazard: bool = True


@dataclass(frozen=True)
class Estimate:
    """The area up to `horizon`, with a 95% interval. With no runs all but the counts are None.

    `tail` is survival at the horizon. Above 0, `mean` is a lower bound on the whole mean, and
    `ci` is an interval for that bound; `extrapolated` looks beyond it.
    """

    mean: float | None
    horizon: float | None
    tail: float | None
    se: float | None
    ci: tuple[float, float] | None
    events: int
    censored: int
    _tables: tuple[Counts, Counts] = field(default=(EMPTY, EMPTY), repr=False, compare=False)
    missed: bool = field(default=False, repr=False, compare=False)  # Some never had their event.

    @cached_property
    def extrapolated(self) -> Extrapolated:
        """The whole mean, with a constant hazard fitted to the older ages. It suits the ARL."""
        return _extrapolate(self._tables[0] + self._tables[1])

    @property
    def lower_bound(self) -> bool:
        return bool(self.tail) or self.missed

    def __str__(self) -> str:
        return described(self)


NO_RUNS = Estimate(None, None, None, None, None, 0, 0)


def restricted_mean(
    counts: Counts, extra: Counts = EMPTY, horizon: float | None = None, together: float = 1
) -> Estimate:
    """The estimate for the runs of both tables. `extra` must be empty if `counts` is."""
    if horizon is not None and not 0 <= horizon < math.inf:
        raise ValueError(f"a horizon must be finite and not negative, got {horizon}")
    if not len(counts):
        return NO_RUNS
    totals, last = counts.totals, counts.durations.item(-1)
    if extra is not EMPTY:
        totals = Totals(*map(add, totals, extra.totals))
        last = max(last, extra.durations.item(-1))
    events, censored = totals.events, totals.censored
    end = last if horizon is None else float(horizon)
    together = at_most_all(together, events + censored)
    area = area_under(counts, min(end, last), extra=extra, together=together)
    if area.tail and end > last:
        raise ValueError(f"the horizon {end:g} lies beyond the data, which end at {last:g}")
    if area.tail or end < last:
        ci = lower_limit(area, events / together, end), upper_limit(area, end)
    else:
        low, high = unrestricted_limits(area, totals, last, together)
        ci = low, high if horizon is None else min(high, end)
    if ci[0] < area.mean / 4:
        ci = max(ci[0], _limit_from_young_ages(counts + extra, end, together)), ci[1]
    se = math.sqrt(area.variance)
    return Estimate(area.mean, end, area.tail, se, ci, events, censored, (counts, extra))


def _limit_from_young_ages(counts: Counts, end: float, together: float) -> float:
    """A long tail that rests on a run or two says nothing, but the ages before it still count."""
    # If n runs all reach an age, survival there is above ALPHA ** (1 / n), even if n is 1.
    before_events = np.cumsum(counts.events) == counts.events
    watched = np.minimum.accumulate(counts.at_risk)
    exact = np.minimum(counts.durations, end) * ALPHA ** (together / np.maximum(watched, 1))
    limits = [float(exact.max(where=before_events & (watched > 0), initial=0.0))]
    # The curve can also be cut at the last age that had at least a few runs at risk.
    for fewest in 2, 4, 8, 16, 32:
        rows = np.flatnonzero((counts.at_risk >= fewest * together) & (counts.durations < end))
        if len(rows):
            horizon = counts.durations.item(rows[-1])
            events = int(counts.events[: rows[-1] + 1].sum()) / together
            area = area_under(counts, horizon, together=together)
            limits.append(lower_limit(area, events, horizon))
    return max(limits)


def _extrapolate(counts: Counts) -> Extrapolated:
    if counts.totals.watched <= 0:
        return Extrapolated(None, None)
    ages = Ages(counts)
    cut = ages.middle()
    fit = ages.fit(cut)
    # A hazard may rise before the cut, as it does in a warm-up. But one that falls over all ages
    # comes from unequal streams or from bursts, and will go on falling.
    constant = abs(ages.trend(cut)) < _PLAIN_TREND and ages.trend(0.0) > -_PLAIN_TREND
    return Extrapolated(fit.mean, fit.ci, constant)


class Ages:
    """How watched time and events are spread over the ages of runs. Some time must be watched."""

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._durations = counts.durations
        self._at_risk = counts.at_risk
        widths = np.diff(self._durations, prepend=0.0)
        self._watched = np.cumsum(widths * self._at_risk)  # up to each duration
        self._events = np.cumsum(counts.events)
        ticks = np.rint(self._durations * _TICKS).astype(np.int64)
        self._step = max(int(np.gcd.reduce(ticks)), 1) / _TICKS  # the grid that durations lie on

    def middle(self) -> float:
        """The youngest age with half of the watched time and half of the events behind it."""
        return max(self.halfway(), self.after_events(int(self._events[-1]) // 2))

    def halfway(self) -> float:
        """The age that splits the watched time in two."""
        half = self._watched[-1] / 2
        row = self._watched.searchsorted(half)
        age = float(self._durations[row] - (self._watched[row] - half) / self._at_risk[row])
        on_grid = age // self._step * self._step
        # A single event is too little to show that durations lie on a grid.
        return on_grid if on_grid and self._events[-1] > 1 else age

    def after_events(self, count: int) -> float:
        """The age of the `count`th event; 0 if there is none, or nothing was watched beyond it."""
        row = self._events.searchsorted(count)
        usable = count and row < len(self._events) and self._watched[row] < self._watched[-1]
        return float(self._durations[row]) if usable else 0.0

    def beyond(self, cut: float) -> tuple[float, int]:
        """The time watched and the events above `cut`."""
        row, before = self._split(cut)
        return float(self._watched[-1]) - before, int(self._counts.events[row:].sum())

    def fit(self, cut: float, alpha: float = ALPHA) -> Interval:
        """The mean if the hazard is constant above `cut`.

        It is the area up to the cut, plus survival there times the time watched per event beyond
        it. Each of the two parts has its own limits, which are joined on the log scale.
        """
        watched, events = self.beyond(cut)
        shortest, longest = time_between(watched, events, alpha)
        if not self._events[-1]:
            return Interval(None, (self._least_young(cut, alpha) + shortest, math.inf))
        # With no event beyond the cut, log(2) is the median of what the expected count may be.
        rest = watched / (events or math.log(2))
        young = area_under(self._counts, cut, beyond=rest)
        if not young.mean:
            return Interval(0.0, (0.0, math.inf))
        young_events = int(self._events[-1]) - events
        low_young = lower_limit(young, young_events, cut + rest, alpha)
        high_young = upper_limit(young, cut + rest)
        low_old = young.mean + young.tail * (shortest - rest)
        high_old = young.mean + young.kinder_tail * (longest - rest)
        low = young.mean / _joint_factor(young.mean, low_young, low_old)
        high = young.mean * _joint_factor(young.mean, high_young, high_old)
        return Interval(young.mean, (low, high))

    def trend(self, cut: float) -> float:
        """Laplace's test above `cut`, in standard deviations: positive if the hazard rises.

        Under a constant hazard, events fall uniformly over the watched time in order of age.
        """
        row, before = self._split(cut)
        events = self._counts.events[row:]
        positions = self._watched[row:] - self._at_risk[row:] * self._step / 2 - before
        offsets = positions / (self._watched[-1] - before) - 0.5
        return float((events * offsets).sum() * math.sqrt(12 / max(events.sum(), 1)))

    def _least_young(self, cut: float, alpha: float) -> float:
        """What the ages up to `cut` add to the lower limit when there is no event.

        Each age is either part of a warm-up, and counts whole, or shares the hazard of the old,
        and counts as watched time does. The limit takes whichever is less.
        """
        widths = np.diff(self._durations.clip(max=cut), prepend=0.0)
        return float(widths @ np.minimum(self._at_risk / -math.log(alpha), 1))

    def _split(self, cut: float) -> tuple[int, float]:
        """The first row above `cut`, and the time watched up to `cut`."""
        row = int(self._durations.searchsorted(cut, side="right"))
        return row, float(self._watched[row] - (self._durations[row] - cut) * self._at_risk[row])


def _joint_factor(mean: float, *limits: float) -> float:
    """The factor by which two independent errors, each with its own limit, can move `mean`."""
    if min(limits) <= mean * 1e-12:
        return math.inf
    return math.exp(math.hypot(*(math.log(limit / mean) for limit in limits)))

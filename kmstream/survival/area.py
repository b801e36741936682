"""The area under a Kaplan-Meier curve, and the confidence limits that all estimates use.

The area is the mean duration of a run, up to a horizon. One pass over the counts gives it, with
all that its interval needs. The pass goes from the oldest age to the youngest, because the numbers
at risk add up that way. Each quantity in it is for a run that has reached the present age.

Greenwood's variance knows only the events that happened, so it is 0 with none and too small with
few. Each limit therefore adds part of a run that might have come next: one that ends at the
worst age for the lower limit, and one that outlasts the data for the upper. The limit is then a
quantile of a distribution with that mean and variance and the right range, which gives it skew.
With no censoring and two possible durations this is close to the mid-p binomial interval, and
with rare events to Fay and Feuer's gamma interval. benchmarks/accuracy.py checks the constants.

Runs that come `together`, so many at a time, may all be copies of one. The limits are then those of
a table with that many times fewer runs, so the run that is added counts for as many.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special.cython_special import betaincinv, gammaincinv

from kmstream.compiled import Floats, Ints, inlined, kernel
from kmstream.formatting import described
from kmstream.survival.counts import EMPTY, Counts, Totals

ALPHA = 0.025  # the chance that one limit of a 95% interval is wrong


@dataclass(frozen=True)
class Interval:
    """A mean with its 95% interval.

    With no event, `mean` is None and `ci` is `(low, inf)`. With no data, both are None.
    """

    mean: float | None
    ci: tuple[float, float] | None

    @property
    def lower_bound(self) -> bool:
        return False

    def inverse(self) -> "Interval":
        """Turns a mean time between events into their rate."""
        if not self.ci:
            return self
        low, high = (1 / limit if limit else math.inf for limit in reversed(self.ci))
        return Interval(1 / (self.mean or math.inf), (low, high))

    def __str__(self) -> str:
        return described(self)


class Area(NamedTuple):
    mean: float
    variance: float  # Greenwood's
    tail: float  # survival at the horizon
    loss: float  # the most area that one more run could take away, by ending at the worst age
    kinder_mean: float  # the area if there were one more run, which never ends
    kinder_tail: float  # the tail in that case


AreaFields = tuple[float, float, float, float, float, float]  # an `Area` as kernels pass it


def area_under(
    counts: Counts, horizon: float, beyond: float = 0.0, extra: Counts = EMPTY, together: float = 1
) -> Area:
    """The area for the runs of both tables, if those that pass `horizon` last `beyond` more."""
    columns = counts.durations, counts.events, counts.net
    extra_columns = extra.durations, extra.events, extra.net
    return Area(*_sweep(*columns, *extra_columns, horizon, beyond, float(together)))


@inlined
def _younger(
    area: AreaFields, events: int, at_risk: int, width: float, together: float
) -> AreaFields:
    """Steps back over one duration's events and the `width` of ages just before them."""
    mean, variance, tail, loss, kinder_mean, kinder_tail = area
    runs = float(max(at_risk, events))
    divisor = float(max(at_risk, events, 1))
    reciprocal = 1 / (divisor * (runs + together))  # One division serves both shares.
    share, kinder_share = reciprocal * (runs + together), reciprocal * divisor
    stay = 1 - events * share if events < divisor else 0.0
    kinder_stay = 1 - events * kinder_share
    variance = stay * stay * variance + together * stay * events * (mean * share) ** 2
    mean = width + stay * mean
    loss = max(stay * loss, together * mean * kinder_share if width else 0.0)
    kinder_mean = width + kinder_stay * kinder_mean
    return mean, variance, stay * tail, loss, kinder_mean, kinder_stay * kinder_tail


@kernel
def _sweep(
    durations: Floats,
    events: Ints,
    net: Ints,
    extra_durations: Floats,
    extra_events: Ints,
    extra_net: Ints,
    horizon: float,
    beyond: float,
    together: float,
) -> AreaFields:
    """Takes the rows of both tables in falling order of duration, without merging them."""
    area = beyond, 0.0, 1.0, 0.0, beyond, 1.0
    age, ending, at_risk = horizon, 0, 0  # `ending` counts the events at `age`
    i = len(durations) - 1
    for j in range(len(extra_durations) - 1, -2, -1):
        stop = extra_durations[j] if j >= 0 else -1.0
        while i >= 0 and durations[i] > stop:
            row = durations[i], events[i], net[i]
            area, age, ending, at_risk = _take_row(area, age, ending, at_risk, row, together)
            i -= 1
        if j >= 0:
            row = stop, extra_events[j], extra_net[j]
            area, age, ending, at_risk = _take_row(area, age, ending, at_risk, row, together)
    return _younger(area, ending, at_risk, age, together)


@inlined
def _take_row(
    area: AreaFields,
    age: float,
    ending: int,
    at_risk: int,
    row: tuple[float, int, int],
    together: float,
) -> tuple[AreaFields, float, int, int]:
    """Takes in one row. A row beyond the horizon only adds its runs to those at risk."""
    duration, events, net = row
    if duration < age:
        area = _younger(area, ending, at_risk, age - duration, together)
        age, ending = duration, events
    elif duration == age:
        ending += events
    return area, age, ending, at_risk + events + net


def at_most_all(together: float, runs: int) -> float:
    """However many runs come together, they are worth at least one."""
    return float(max(min(together, runs), 1))


def lower_limit(area: Area, events: float, ceiling: float, alpha: float = ALPHA) -> float:
    # The added run counts whole when there is no event, and as a third when there are many.
    part = (1 + 2 / (1 + events)) / 3
    mean, variance = area.mean - part * area.loss, area.variance + part * area.loss**2
    return min(_beta_quantile(mean, variance, ceiling, alpha), area.mean)


def upper_limit(area: Area, ceiling: float) -> float:
    gain = area.kinder_mean - area.mean
    mean, variance = area.mean + gain / 2, area.variance + gain**2 / 2
    return max(_beta_quantile(mean, variance, ceiling, 1 - ALPHA), area.mean)


def unrestricted_limits(
    area: Area, totals: Totals, last: float, together: float
) -> tuple[float, float]:
    """Limits for the whole mean, once the curve has reached 0: the next run may be longer yet."""
    events, runs = totals.events / together, (totals.events + totals.censored) / together
    if not last:
        return 0.0, 3 / events  # Durations that are all 0 have no scale but their unit.
    # `reach` is how far from the others the next run may lie. It is less when many runs have been
    # much alike, and more when bursts of short runs hide how long the others are.
    scale, spread = area.mean or last, math.sqrt(area.variance * events)
    reach = spread * max(spread / scale, 1) ** 2 + 6 * scale / events
    loss = area.loss - max(area.mean - reach, 0) / (runs + 1)
    low = lower_limit(area._replace(loss=loss), events, last)
    # One event among the last few at risk can end a curve that had far to go. The time watched
    # per event is then well above the area, and shows how far.
    reach += 3 * max(totals.watched / totals.events - area.mean, 0)
    gain = area.kinder_mean - area.mean + reach * area.kinder_tail
    mean, variance = area.mean + gain / 2, area.variance + gain**2 / 2
    shape = mean**2 / variance + 2  # of an inverse gamma, which is exact for exponential runs
    return low, mean * (shape - 1) / float(gammaincinv(shape, ALPHA))


def time_between(watched: float, events: float, alpha: float = ALPHA) -> tuple[float, float]:
    """Limits for the time watched per event, if the count of events is Poisson's.

    They are Jeffreys's limits, or the exact lower one if there is no event. `alpha` is the chance
    that the lower limit is wrong.
    """
    if not events:
        return watched / -math.log(alpha), math.inf
    most, fewest = gammaincinv(events + 0.5, 1 - alpha), gammaincinv(events + 0.5, ALPHA)
    return watched / float(most), watched / float(fewest)


def _beta_quantile(mean: float, variance: float, ceiling: float, share: float) -> float:
    """A quantile of the beta distribution from 0 to `ceiling` with this mean and variance."""
    if not 0 < mean < ceiling or variance <= (1e-7 * mean) ** 2:
        return min(max(mean, 0.0), ceiling)
    size = max(mean * (ceiling - mean) / variance - 1, 0.5)
    level = mean / ceiling
    return ceiling * float(betaincinv(level * size, (1 - level) * size, share))

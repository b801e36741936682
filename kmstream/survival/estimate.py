"""The area under the Kaplan-Meier curve."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from scipy.special import gammaincinv

from kmstream.compiled import Floats, Ints, kernel
from kmstream.survival.counts import EMPTY, Counts


@dataclass(frozen=True)
class Interval:
    mean: float | None
    ci: tuple[float, float] | None


@dataclass(frozen=True)
class Extrapolated(Interval):
    constant_hazard: bool = True


@dataclass(frozen=True)
class Estimate:
    mean: float | None
    horizon: float | None
    tail: float | None
    se: float | None
    ci: tuple[float, float] | None
    events: int
    censored: int
    _watched: float = field(default=0.0, repr=False, compare=False)
    _counts: Counts = field(default=EMPTY, repr=False, compare=False)

    @cached_property
    def extrapolated(self) -> Extrapolated:
        rate = _mtbfa(self)
        return Extrapolated(rate.mean, rate.ci)

    def __str__(self) -> str:
        if self.mean is None or self.ci is None:
            return "no runs"
        return f"{'≥ ' if self.tail else ''}{self.mean:.4g} ({self.ci[0]:.4g} to {self.ci[1]:.4g})"


def restricted_mean(counts: Counts, horizon: float | None) -> Estimate:
    if not len(counts):
        return Estimate(None, None, None, None, None, 0, 0)
    last = float(counts.durations[-1])
    horizon = last if horizon is None else float(horizon)
    mean, variance, tail, weight, events, censored, watched = _sweep(
        counts.durations, counts.events, counts.net, horizon
    )
    if not horizon >= 0 or (horizon > last and tail > 0):
        raise ValueError(f"horizon {horizon:g} is outside the data, which end at {last:g}")
    if counts.entries is not None:
        censored = int(counts.censored.sum())
    spread = 1.96 * math.sqrt(variance + weight**2)
    ci = max(mean - spread, 0.0), mean + spread
    return Estimate(mean, horizon, tail, math.sqrt(variance), ci, events, censored, watched, counts)


def _mtbfa(estimate: Estimate) -> Interval:
    watched, events = estimate._watched, estimate.events
    if watched <= 0:
        return Interval(None, None)
    low = watched / float(gammaincinv(events + 1, 0.975))
    if not events:
        return Interval(None, (low, math.inf))
    return Interval(watched / events, (low, watched / float(gammaincinv(events, 0.025))))


@kernel
def _sweep(
    durations: Floats, events: Ints, net: Ints, horizon: float
) -> tuple[float, float, float, float, int, int, float]:
    area = variance = weight = watched = 0.0
    tail = 1.0
    later = total = censored = 0
    for i in range(len(durations) - 1, -1, -1):
        later += events[i] + net[i]
        total += events[i]
        censored += max(net[i], 0)
        watched += durations[i] * (events[i] + net[i])
        at_risk = max(later, events[i], 1)
        hazard = events[i] / at_risk if durations[i] <= horizon else 0.0
        stay = 1 - hazard
        variance = stay * (stay * variance + area * area * hazard / at_risk)
        width = min(durations[i], horizon) - min(durations[i - 1] if i else 0.0, horizon)
        area = width + stay * area
        weight = max(stay * weight, area / (at_risk + 1))
        tail *= stay
    return area, variance, tail, weight, total, censored, watched

"""Estimates for a fleet whose streams need not be alike.

Kaplan-Meier takes old runs, which come from the quiet streams, to stand for all runs, and so
overstates an unequal fleet's time between false alarms. Watched time divided by false alarms is
right for such a fleet, but too high while a warm-up is much of what was watched. `cautious_arl`
allows for both. `bootstrap` answers another question: how other fleets like this one would do.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from kmstream.compiled import Bools, Floats, Ints, kernel
from kmstream.survival.area import ALPHA, Interval, at_most_all, time_between
from kmstream.survival.counts import Counts
from kmstream.survival.estimate import Ages, Estimate
from kmstream.survival.riskset import RiskSet, checked_runs

_BATCH = 32  # resamples that share one pass over the runs


def mtbfa(risk: RiskSet, alpha: float = ALPHA, together: float = 1) -> Interval:
    """Mean time between false alarms: clean time watched, divided by false alarms.

    The interval is Poisson's, widened when runs vary more than that allows, as bursts make them.
    `alpha` is the chance that the lower limit is wrong. False alarms may come `together`, on so
    many streams at a time.
    """
    counts = risk.counts
    events, _, _, watched = counts.totals
    if watched <= 0:
        return Interval(None, None)
    if not events:
        return Interval(None, time_between(watched, 0, alpha))
    burst = dispersion(counts) * at_most_all(together, events)
    return Interval(watched / events, time_between(watched / burst, events / burst, alpha))


def dispersion(counts: Counts) -> float:
    """How many times more the count of events varies than a Poisson count would, or at least 1."""
    events, _, _, watched = counts.totals
    if not events:
        return 1.0
    squares = _squared_residuals(counts.durations, counts.events, counts.net, events / watched)
    return max(squares / events, 1.0)


def arl(risk: RiskSet, together: float = 1) -> Estimate:
    """The risk set's estimate, with its lower limit scaled down as far as `mtbfa` is below it."""
    estimate = risk.estimate(together=together)
    events, _, _, watched = risk.counts.totals
    if not estimate.mean or not estimate.ci or not 0 < watched < estimate.mean * events:
        return estimate
    low, high = estimate.ci
    return replace(estimate, ci=(low * watched / events / estimate.mean, high))


def cautious_arl(risk: RiskSet, alpha: float = ALPHA, together: float = 1) -> Interval:
    """The time between false alarms, with limits that hold for unequal streams and for warm-ups.

    The mean is the lesser of `mtbfa` and the extrapolation, and the upper limit is the greater of
    their two. The lower limit is the least of three: the same two, and that of a constant hazard
    from the first few false alarms on, which covers unequal streams that also warm up. It is wrong
    with a chance of at most `alpha`. `together` is as in `mtbfa`.
    """
    events, _, _, watched = risk.counts.totals
    if watched <= 0:
        return Interval(None, None)
    ages = Ages(risk.counts)
    middle = ages.middle()
    early = min(ages.after_events(math.ceil(events / 20)), middle)
    rate, fitted = mtbfa(risk, alpha, together), ages.fit(middle, alpha)
    floor = min(fit.ci[0] for fit in (rate, fitted, ages.fit(early, alpha)) if fit.ci)
    # A curve from a handful of runs says next to nothing, however long they were. But the ARL is
    # no shorter than the time between false alarms at the ages where they are most frequent.
    burst = dispersion(risk.counts) * at_most_all(together, events)
    tails = (watched, events), ages.beyond(early), ages.beyond(middle)
    plain = min(time_between(time / burst, count / burst, alpha)[0] for time, count in tails)
    floor = max(floor, min(plain, math.inf if fitted.mean is None else fitted.mean))
    ceiling = max(fit.ci[1] for fit in (rate, fitted) if fit.ci)
    return Interval(rate.mean and min(rate.mean, fitted.mean or math.inf), (floor, ceiling))


def assured_arl(risk: RiskSet, alpha: float = ALPHA) -> float:
    """The lower limit of `cautious_arl`, or 0 if nothing was watched."""
    limits = cautious_arl(risk, alpha).ci
    return limits[0] if limits else 0.0


@kernel
def _squared_residuals(durations: Floats, events: Ints, net: Ints, rate: float) -> float:
    """Sums, over all runs, the squared gap between a run's events and those expected of it."""
    total = 0.0
    for i in range(len(durations)):
        expected = rate * durations[i]
        total += events[i] * (1 - expected) ** 2 + net[i] * expected**2
    return total


@dataclass(frozen=True)
class Bootstrap(Interval):
    """`mean` is bias-corrected: twice the estimate, less the mean of the resamples."""

    se: float | None


def bootstrap(
    streams: ArrayLike,
    durations: ArrayLike,
    events: ArrayLike,
    *,
    resamples: int = 1000,
    seed: int = 0,
) -> Bootstrap:
    """The Kaplan-Meier mean, with an interval for fleets like this one, by resampling streams.

    Each run has a stream, a duration and an event. Every resample is cut at the horizon of all
    the runs. Few streams or events hide the spread, so the interval is never narrower than the
    default one, which is all that a single stream gets.
    """
    lengths, alarmed = checked_runs(durations, events)
    if np.shape(streams) != lengths.shape:
        raise ValueError(f"got {len(lengths)} durations but {np.size(streams)} streams")
    if resamples < 2:
        raise ValueError(f"resamples must be at least 2, got {resamples}")
    risk = RiskSet()
    risk.add_many(lengths, alarmed)
    plain = risk.estimate()
    names, owners = np.unique(np.asarray(streams), return_inverse=True)
    size = len(names)
    if size < 2 or not plain.mean or not plain.ci or not plain.horizon:
        return Bootstrap(plain.mean, plain.ci, plain.se)

    means = _resample(owners, lengths, alarmed, resamples, np.random.default_rng(seed))
    mean = min(max(2 * plain.mean - float(means.mean()), 0.0), plain.horizon)
    se = float(means.std(ddof=1)) * math.sqrt(size / (size - 1))
    factor = math.exp(stdtrit(size - 1, 1 - ALPHA) * se / plain.mean)
    high = min(mean * factor, plain.horizon if plain.tail else math.inf)
    return Bootstrap(mean, (min(mean / factor, plain.ci[0]), max(high, plain.ci[1])), se)


def _resample(
    owners: Ints, durations: Floats, events: Bools, resamples: int, rng: np.random.Generator
) -> Floats:
    """The Kaplan-Meier mean of each resample. `owners` has the number of each run's stream."""
    order = np.lexsort((events, -durations))  # oldest first; at a tie, censored runs first
    owners, durations, events = owners[order], durations[order], events[order]
    # Streams with one equal run each are of one kind. Only one is kept, with a count of its copies.
    alone = np.bincount(owners)[owners] == 1
    same = (np.diff(durations) == 0) & (events[1:] == events[:-1]) & alone[1:] & alone[:-1]
    kept = np.flatnonzero(np.concatenate([[True], ~same]))
    kinds = np.unique(owners[kept], return_inverse=True)[1]
    copies = np.empty(kinds.max() + 1, np.int64)
    copies[kinds] = np.diff(kept, append=len(owners))
    durations, events = durations[kept], events[kept]

    kind_of = np.arange(len(copies)).repeat(copies)
    size = len(kind_of)
    weights = np.empty((len(copies), _BATCH), np.float32)
    means = np.zeros((math.ceil(resamples / _BATCH), _BATCH))
    for batch in means:
        if size > 16 * len(copies):  # A binomial draw costs about as much as 16 plain ones.
            weights[:] = rng.multinomial(size, copies / size, _BATCH).T
        else:
            draws = (kind_of[rng.integers(size, size=size)] for _ in range(_BATCH))
            weights[:] = np.array([np.bincount(draw, minlength=len(copies)) for draw in draws]).T
        _areas(kinds, durations, events, weights, np.zeros(_BATCH), np.zeros(_BATCH), batch)
    return means.ravel()[:resamples]


@kernel
def _areas(
    kinds: Ints,
    durations: Floats,
    events: Bools,
    weights: NDArray[np.float32],
    at_risk: Floats,
    outlasting: Floats,
    areas: Floats,
) -> None:
    """The area under one curve for each column of `weights`, from runs sorted oldest first.

    `at_risk` and `outlasting` are zeroed room to work in, since a kernel does not allocate.
    """
    for i in range(len(kinds)):
        kind = kinds[i]
        for column in range(len(areas)):
            at_risk[column] += weights[kind, column]
        if not events[i]:
            for column in range(len(areas)):
                outlasting[column] = at_risk[column]
        last = i + 1 == len(kinds)
        if last or durations[i + 1] < durations[i]:
            width = durations[i] - (0.0 if last else durations[i + 1])
            for column in range(len(areas)):
                stay = outlasting[column] / at_risk[column] if at_risk[column] else 1.0
                areas[column] = width + stay * areas[column]
                outlasting[column] = at_risk[column]

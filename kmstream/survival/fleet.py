"""Time between false alarms in a fleet whose streams need not be alike.

Kaplan-Meier takes old runs, which come from the quiet streams, to stand for all runs, and so
overstates an unequal fleet's time between false alarms. Watched time divided by false alarms is
right for such a fleet, but too high while a warm-up is much of what was watched.
"""

import math
from dataclasses import replace

from kmstream.compiled import Floats, Ints, kernel
from kmstream.survival.estimate import Estimate
from kmstream.survival.extrapolation import Ages
from kmstream.survival.interval import Interval
from kmstream.survival.limits import ALPHA, time_between
from kmstream.survival.riskset import RiskSet


def mtbfa(risk: RiskSet, alpha: float = ALPHA) -> Interval:
    """Mean time between false alarms: clean time watched, divided by false alarms.

    The interval is Poisson's, widened when runs vary more than that allows, as bursts make them.
    `alpha` is the chance that one limit is wrong.
    """
    counts = risk.counts
    events, _, _, watched = counts.totals
    if watched <= 0:
        return Interval(None, None)
    if not events:
        return Interval(None, time_between(watched, 0, alpha))
    mean = watched / events
    squares = _squared_residuals(counts.durations, counts.events, counts.net, 1 / mean)
    dispersion = max(squares / events, 1.0)
    return Interval(mean, time_between(watched / dispersion, events / dispersion, alpha))


def arl(risk: RiskSet) -> Estimate:
    """The risk set's estimate, its lower limit scaled down by as much as `mtbfa` is below it."""
    estimate = risk.estimate()
    events, _, _, watched = risk.counts.totals
    if not estimate.mean or not estimate.ci or not 0 < watched < estimate.mean * events:
        return estimate
    low, high = estimate.ci
    return replace(estimate, ci=(low * watched / events / estimate.mean, high))


def assured_arl(risk: RiskSet, alpha: float = ALPHA) -> float:
    """A lower limit on the time between false alarms, wrong with a chance of at most `alpha`.

    It is the least of the limits from `mtbfa`, from the extrapolation, and from a tail that
    starts at the first few false alarms, which covers a warm-up in a fleet that is also unequal.
    """
    events, _, _, watched = risk.counts.totals
    if watched <= 0:
        return 0.0
    ages = Ages(risk.counts)
    early = min(ages.after_events(math.ceil(events / 20)), ages.middle())
    fits = mtbfa(risk, alpha), ages.fit(ages.middle(), alpha), ages.fit(early, alpha)
    return min(fit.ci[0] for fit in fits if fit.ci)


@kernel
def _squared_residuals(durations: Floats, events: Ints, net: Ints, rate: float) -> float:
    """Over all runs, the square of its events less those expected in its duration."""
    total = 0.0
    for i in range(len(durations)):
        expected = rate * durations[i]
        total += events[i] * (1 - expected) ** 2 + net[i] * expected**2
    return total

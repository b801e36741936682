"""Estimates for runs whose other ends are not plain, independent censoring.

A competing end rules the event out: a change rules out a false alarm, and a recovery rules out a
detection. `pfa` and `undetected` are Aalen-Johansen estimates, in which a run that ends so never
has its event. Their arguments count runs by sorted, distinct duration and by how they finished,
with censored runs net of delayed entries. Ties resolve as events, then censored runs, then
competing ends, because a change after d clean samples is only seen if sample d + 1 exists.

Censoring may also depend on when the event would have come, which the data cannot show.
`dependence_range` assumes a Clayton copula of a given strength, and gives the copula-graphic
estimate under it.
"""

import numpy as np

from kmstream.compiled import Floats, Ints, kernel
from kmstream.survival.area import Area, AreaFields, Interval, at_most_all, lower_limit, upper_limit
from kmstream.survival.riskset import RiskSet


def pfa(durations: Floats, alarms: Ints, ended: Ints, changed: Ints) -> float | None:
    """The chance that a run ends in a false alarm before a change comes; None with no runs."""
    if not len(durations) == len(alarms) == len(ended) == len(changed):
        raise ValueError("durations, alarms, ended and changed must have one length")
    return _incidence(alarms, ended, changed) if len(durations) else None


def undetected(
    durations: Floats,
    detected: Ints,
    censored: Ints,
    missed: Ints,
    horizon: float,
    together: float = 1,
) -> Interval:
    """The mean time for which a change goes undetected, up to `horizon`. A miss lasts all of it.

    A change that was still undetected where the data stop also counts as lasting all of it. But
    the lower limit allows that it was detected just afterwards. The limits take the changes
    as coming `together`, so many at a time.
    """
    if not len(durations):
        return Interval(None, None)
    columns = durations, detected, censored, missed
    together = at_most_all(together, int((detected + censored.clip(0) + missed).sum()))
    events = int(detected.sum()) / together
    horizon = float(horizon)
    area = hopeful = Area(*_time_undetected(*columns, horizon, horizon, together))
    if censored[-1] > 0 and durations[-1] < horizon:
        hopeful = Area(*_time_undetected(*columns, horizon, durations[-1], together))
    return Interval(area.mean, (lower_limit(hopeful, events, horizon), upper_limit(area, horizon)))


@kernel
def _incidence(alarms: Ints, ended: Ints, changed: Ints) -> float:
    """Goes from the oldest age to the youngest, with the chance for a run that has got so far."""
    chance, later = 0.0, 0  # `later` counts the runs that are at risk
    for i in range(len(alarms) - 1, -1, -1):
        if changed[i]:
            chance *= later / (later + changed[i])
        later += alarms[i] + ended[i] + changed[i]
        if alarms[i]:
            chance += (1 - chance) * (alarms[i] / max(later, alarms[i]))
    return chance


@kernel
def _time_undetected(
    durations: Floats,
    detected: Ints,
    censored: Ints,
    missed: Ints,
    horizon: float,
    last: float,
    together: float,
) -> AreaFields:
    """The fields of an `Area`, if a change that outlasts the data is detected at `last`.

    From the oldest age to the youngest, each quantity is for a change that has reached that age.
    """
    mean, kinder_mean = last, horizon
    variance, loss, at_risk = 0.0, 0.0, 0
    for i in range(len(durations) - 1, -1, -1):
        age = min(durations[i], horizon)
        # Each has the changes that leave the risk set, those that end, and how long these last.
        misses = missed[i], missed[i], horizon
        detections = detected[i] + censored[i], detected[i], age
        for leaving, ending, lasts in misses, detections:
            at_risk += leaving
            if ending > 0:
                runs = max(at_risk, ending)
                stay, gap = 1 - ending / runs, lasts - mean
                variance = stay * (stay * variance + together * ending * (gap / runs) ** 2)
                mean = lasts - stay * gap
                kinder_mean += ending / (runs + together) * (lasts - kinder_mean)
                loss *= stay
        earlier = min(durations[i - 1], horizon) if i else 0.0
        loss = max(loss, together * (mean - earlier) / (max(at_risk, 0) + together))
    return mean, variance, 0.0, loss, kinder_mean, 0.0


def dependence_range(risk: RiskSet, tau: float) -> tuple[float, float] | None:
    """The estimate's range if Kendall's tau between event and censoring is within ±`tau`.

    The low end is positive dependence: runs are censored when they were about to end anyway.
    At 0 both ends are the Kaplan-Meier mean. With no runs there is no range.

    >>> risk = RiskSet()
    >>> risk.add_many([2, 3, 5, 9], [True, False, True, False])
    >>> dependence_range(risk, 0)
    (5.75, 5.75)
    """
    if not -1 < tau < 1:
        raise ValueError(f"Kendall's tau must lie between -1 and 1, got {tau}")
    mean = risk.estimate().mean
    if mean is None:
        return None
    if not tau:
        return mean, mean
    counts = risk.counts
    at_risk = np.maximum(counts.at_risk, 1)
    with np.errstate(divide="ignore"):
        log_stay = np.log1p(-counts.events / at_risk)
    # The share of runs that are still watched is taken as a product, which allows delayed entry.
    # Where later entries refill an emptied risk set, half a run keeps that share above 0.
    remaining = np.maximum(at_risk - counts.events - counts.censored, 0.5) / at_risk
    remaining[counts.events + counts.censored == 0] = 1
    log_watched = np.cumsum(np.log(remaining)) - np.log(remaining)
    widths = np.diff(counts.durations)
    means = []
    for signed_tau in tau, -tau:
        survival = _dependent_survival(log_watched, log_stay, signed_tau)
        means.append(float(counts.durations[0] + (widths * survival[:-1]).sum()))
    return min(mean, *means), max(mean, *means)


def _dependent_survival(log_watched: Floats, log_stay: Floats, tau: float) -> Floats:
    """Rivest and Wells's closed form, which adds up the steps of s ** -theta at the events."""
    theta = 2 * tau / (1 - tau)
    with np.errstate(divide="ignore"):
        if theta < 0:
            steps = np.exp(-theta * log_watched) * np.expm1(-theta * log_stay)
            return np.asarray(np.exp(-np.log1p(np.maximum(np.cumsum(steps), -1)) / theta))
        # This works in logarithms, because strong dependence would overflow s ** -theta.
        log_steps = -theta * (log_watched + log_stay) + np.log(-np.expm1(theta * log_stay))
        return np.asarray(np.exp(-np.logaddexp(0, np.logaddexp.accumulate(log_steps)) / theta))

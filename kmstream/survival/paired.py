"""Differences between two detectors that watched the same things, with 95% intervals.

A hard change is hard for both, and a noisy hour is noisy for both, so most of their errors cancel.
Each difference is a sum of independent parts, one for each piece of evidence or block of time, and
their spread gives the variance. As in `area`, each limit adds a share of one more part that is as
extreme as any may be on its side, which gives the interval skew, and a width when nothing differs.
"""

import math

import numpy as np
from scipy.special import stdtrit

from kmstream.compiled import Bools, Floats, Ints
from kmstream.survival.area import ALPHA, Interval

# benchmarks/advice.py checks both constants.
_SHARE = 0.25  # how much of the added part counts
_FAR = 2.5  # how extreme that part is taken to be at least, in standard deviations


def mean_difference(first: Floats, second: Floats, least: float, pieces: Ints) -> Interval:
    """The mean of `first - second`. Two values that differ at all do so by `least` or more.

    Columns with the same number in `pieces` are one piece of evidence.
    """
    if not len(first):
        return Interval(None, None)
    differences = first - second
    mean = float(differences.mean())
    _, pieces, sizes = np.unique(pieces, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return Interval(mean, (-math.inf, math.inf))
    shares = sizes / len(first)
    worth = 1 / float(shares @ shares)  # in pieces of equal size
    # A large piece pulls the mean towards itself, which hides how far off it is.
    hidden = (1 - 1 / len(sizes)) / (1 - shares)
    parts = hidden * np.bincount(pieces, differences - mean) / len(first)
    # Close settings mostly agree, but now and then one alone is far off. That may not have
    # happened yet, so each setting's own spread says how far it could be.
    up, down = max(_FAR * first.std(), least), max(_FAR * second.std(), least)
    return _interval(mean, parts, worth, down / worth, up / worth)


def rate_difference(events: Floats, watched: Floats, together: float = 1) -> Interval:
    """The first row's rate less the second's. A row is a detector, and a column a block of time.

    Events may come `together`, so many at a time.
    """
    totals = watched.sum(axis=1)
    if not totals.all():
        return Interval(None, None)
    rates = events.sum(axis=1) / totals
    first, second = (events - rates[:, None] * watched) / totals[:, None]
    up, down = together / totals
    return _interval(float(rates[0] - rates[1]), first - second, len(first), down, up)


def unpaired(first: Interval, second: Interval) -> Interval:
    """Zou and Donner's difference of two intervals, which takes their errors as independent."""
    if first.mean is None or second.mean is None or not first.ci or not second.ci:
        return Interval(None, None)
    mean = first.mean - second.mean
    down = math.hypot(first.mean - first.ci[0], second.ci[1] - second.mean)
    up = math.hypot(first.ci[1] - first.mean, second.mean - second.ci[0])
    return Interval(mean, (mean - down, mean + up))


def pseudo_values(delays: Floats, detected: Bools, missed: Bools, horizon: float) -> Floats:
    """Each change's time undetected, with what is censored shared out so that they can be averaged.

    Each value is the estimate of `competing.undetected`, plus that change's influence on it. So
    their mean is that estimate, and with no censoring they are the times themselves.

    >>> pseudo_values(np.array([2.0, 5.0]), np.array([True, False]), np.array([False, True]), 9)
    array([2., 9.])
    """
    if not len(delays):
        return delays
    _, rows = np.unique(delays, return_inverse=True)
    # At one delay the detections leave first, then the censored, and then the misses.
    order = 3 * rows + ~detected + missed
    _, examples, stages, leaving = np.unique(
        order, return_index=True, return_inverse=True, return_counts=True
    )
    # From here on there is a row for each stage: the changes that leave at one delay in one way.
    at_risk = np.cumsum(leaving[::-1])[::-1]
    ends = (detected | missed)[examples]
    hazard = ends * leaving / at_risk
    saved = detected[examples] * np.maximum(horizon - delays[examples], 0)  # of the horizon
    after = np.cumprod(1 - hazard)
    before = np.append(1, after[:-1])
    gains = np.cumsum(before * hazard * saved)
    later = np.divide(gains[-1] - gains, after, out=np.zeros_like(after), where=after > 0)
    pull = before * (saved - later) / at_risk
    influence = pull * ends - np.cumsum(pull * hazard)
    values: Floats = horizon - gains[-1] - len(delays) * influence[stages]
    return values


def _interval(
    mean: float, parts: Floats, worth: float, least_down: float, least_up: float
) -> Interval:
    """`parts` sum to the error of `mean`, and are `worth` so many of equal size.

    The added part is at least `least_down` or `least_up`.
    """
    variance, quantile = float(parts @ parts), float(stdtrit(max(worth - 1, 1), 1 - ALPHA))

    def reach(extreme: float) -> float:
        usual = _SHARE * extreme + quantile * math.sqrt(variance + _SHARE * extreme**2)
        return usual if variance > (1e-9 * extreme) ** 2 else 3 * extreme

    down, up = max(-parts.min(), least_down), max(parts.max(), least_up)
    return Interval(mean, (mean - reach(float(down)), mean + reach(float(up))))

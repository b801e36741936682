"""A bootstrap over streams, for fleets that are small or unequal."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from kmstream.compiled import Bools, Floats, Ints, kernel
from kmstream.survival.checks import checked_runs
from kmstream.survival.interval import Interval
from kmstream.survival.limits import ALPHA
from kmstream.survival.riskset import RiskSet

BATCH = 32  # resamples that share one pass over the runs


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
    order = np.lexsort((events, -durations))  # oldest first; at a tie, censored runs first
    owners, durations, events = owners[order], durations[order], events[order]
    # Streams of one run each are interchangeable if their runs are: keep one, with a multiplicity.
    alone = np.bincount(owners)[owners] == 1
    same = (np.diff(durations) == 0) & (events[1:] == events[:-1]) & alone[1:] & alone[:-1]
    kept = np.flatnonzero(np.concatenate([[True], ~same]))
    kinds = np.unique(owners[kept], return_inverse=True)[1]
    copies = np.empty(kinds.max() + 1, np.int64)
    copies[kinds] = np.diff(kept, append=len(owners))
    runs = kinds, durations[kept], events[kept]

    kind_of = np.arange(len(copies)).repeat(copies)
    size = len(kind_of)
    weights = np.empty((len(copies), BATCH), np.float32)
    means = np.zeros((math.ceil(resamples / BATCH), BATCH))
    for batch in means:
        if size > 16 * len(copies):  # a binomial draw costs about as much as 16 plain ones
            weights[:] = rng.multinomial(size, copies / size, BATCH).T
        else:
            draws = (kind_of[rng.integers(size, size=size)] for _ in range(BATCH))
            weights[:] = np.array([np.bincount(d, minlength=len(copies)) for d in draws]).T
        _areas(*runs, weights, np.zeros(BATCH), np.zeros(BATCH), batch)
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
    """The area under one curve for each column of `weights`, from runs sorted oldest first."""
    for i in range(len(kinds)):
        kind = kinds[i]
        for b in range(len(areas)):
            at_risk[b] += weights[kind, b]
        if not events[i]:
            for b in range(len(areas)):
                outlasting[b] = at_risk[b]
        last = i + 1 == len(kinds)
        if last or durations[i + 1] < durations[i]:
            width = durations[i] - (0.0 if last else durations[i + 1])
            for b in range(len(areas)):
                stay = outlasting[b] / at_risk[b] if at_risk[b] else 1.0
                areas[b] = width + stay * areas[b]
                outlasting[b] = at_risk[b]

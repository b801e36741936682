"""Run lengths with known distributions, and ways to censor them, for benchmarks/accuracy.py.

A law is an array: at index k, the chance that a run lasts longer than k. Its sum is the mean.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from kmstream.survival import RiskSet

AGES = np.arange(100_000)


def geometric(mean, warm_up=0):
    """A chart with no memory, silent for its first `warm_up` samples."""
    return (1 - 1 / (mean - warm_up)) ** np.maximum(AGES - warm_up, 0)


def cusum(threshold, shift, noise=1.0, cells=200):
    """A one-sided Gaussian CUSUM with slack 0.5, by Brook and Evans's Markov chain."""
    width = threshold / (cells - 0.5)
    levels = np.arange(cells) * width
    moves = np.diff(ndtr((levels + width / 2 - levels[:, None] + 0.5 - shift) / noise), prepend=0)
    alive, law = np.ones(cells), []
    for _ in range(400):
        law.append(alive[0])
        alive = moves @ alive
    settled = alive[0] * (alive[0] / (law[-1] or 1)) ** AGES[: -len(law)]
    return np.concatenate([law, settled])


def delay(threshold, shift):
    """A CUSUM's delay: an alarm on the first changed sample is 0."""
    return cusum(threshold, shift)[1:]


def uncensored(count, rng):
    return np.full(count, len(AGES))


def lengths(shortest, longest, changed=0.0):
    """Censoring at the end of a sequence, or at a uniform changepoint in it."""

    def draw(count, rng):
        ends = rng.integers(shortest, longest, count, endpoint=True)
        early = 1 + (rng.random(count) * ends).astype(int)
        return np.where(rng.random(count) < changed, early, ends)

    return draw


def sampler(law):
    rising = -law
    return lambda count, rng: rising.searchsorted(-rng.random(count))


def first_runs(durations, limits, entries=None):
    risk = RiskSet()
    risk.add_many(np.minimum(durations, limits), durations <= limits, entries)
    return risk


def all_runs(means, limits, rng, warm_up=0):
    """Streams, durations and events of memoryless streams, each with its own mean and length."""
    streams, left, found = np.arange(len(means)), np.array(limits), []
    while len(streams):
        blocks = max(1, 20_000 // len(streams) // 20)
        chances = 1 / (means[streams, None] - warm_up)
        runs = warm_up + rng.geometric(chances, (len(streams), blocks))
        room = left[:, None] - runs.cumsum(axis=1) + runs
        begun = room > 0
        owners = np.broadcast_to(streams[:, None], runs.shape)
        found.append((owners[begun], np.minimum(runs, room)[begun], (runs <= room)[begun]))
        left = left - runs.sum(axis=1)
        streams, left = streams[left > 0], left[left > 0]
    return tuple(np.concatenate(column) for column in zip(*found, strict=True))


def fleet(means, limits, rng, warm_up=0):
    risk = RiskSet()
    risk.add_many(*all_runs(means, limits, rng, warm_up)[1:])
    return risk


def unequal(mean, spread, count, rng):
    """Streams' ARLs, log-normal with `spread`, whose alarm rates average 1 / `mean` at large."""
    return 1 + (mean - 1) * rng.lognormal(spread**2 / 2, spread, count)


def between_alarms(means):
    """The true time between false alarms, for each stream, in a fleet with these ARLs."""
    return 1 / np.mean(1 / means)


def with_time_between(mean, shares, warm_up):
    """Streams' ARLs, in proportion to `shares` after the warm-up, for a fleet with this mean."""
    scale = brentq(lambda s: between_alarms(warm_up + 1 + s * shares) - mean, 0, 1e9)
    return warm_up + 1 + scale * shares


def covers(intervals, true):
    low, high = np.array(intervals).T
    return float(np.mean((low <= true) & (true <= high)))


def bias(values, true):
    return float(np.mean(np.divide(values, true)) - 1)

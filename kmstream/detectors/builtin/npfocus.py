"""NP-FOCuS. For each quantile, the samples beyond it are a Bernoulli series whose rate may change.

The likeliest changepoint is a corner of the convex hull of the points (samples, count so far), so
only the corners are kept: about log n of them above, and as many below.

The state is a count, then for each feature its warm-up samples and one track for each quantile.
A track is the quantile, its count, and two chains. A chain is the index of its last corner, then
the corners as (samples, count, log-likelihood). Each feature counts only the samples in which it
has a reading.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kmstream.detectors.builtin.base import VectorDetector, built_in, require
from kmstream.detectors.engine.recursion import Numbers, Shape, vectorised
from kmstream.detectors.wild import wild_place

if TYPE_CHECKING:
    from kmstream.compiled import Floats

_CORNERS = 24  # a full chain drops its flattest corner, which bounds the state
_CHAIN = 1 + 3 * _CORNERS
_TRACK = 2 + 2 * _CHAIN
_TABLE = np.arange(8192.0) * np.log(np.arange(8192.0).clip(1))


@vectorised
def npfocus(sample: Floats, state: Floats, parameters: Floats, scratch: Floats) -> float:
    warmup, max_weight, places = int(parameters[0]), parameters[1], parameters[2:]
    state[0] += 1.0
    total, highest = 0.0, 0.0
    for feature in range(len(sample)):
        stored = state[1 + (warmup + len(places) * _TRACK) * feature :]
        chain = stored[warmup + 2 :]
        n = chain[1 + 3 * int(chain[0])] + 1.0  # a chain's last corner is the last reading
        if n < warmup:
            n = _gather(stored[: min(int(state[0]), warmup)], sample[feature])
        if n < warmup or sample[feature] != sample[feature]:
            continue
        if n == warmup:
            _sort(stored[:warmup], scratch)
            place = wild_place(scratch[:warmup])
            if place >= 0:
                scratch[place] = scratch[abs(place - 1)]
        for m in range(len(places)):
            track, is_low = stored[warmup + m * _TRACK :], 2 * m < len(places)
            if n == warmup:
                track[0] = scratch[int(places[m] * warmup)]
                for t in range(warmup - 1):
                    _extend(track, t + 1.0, stored[t], is_low)
            elif not warmup:
                track[0] = places[m]
            whole = _extend(track, n, sample[feature], is_low)
            split = max(_best(track[2:], n, track[1]), _best(track[2 + _CHAIN :], n, track[1]))
            ratio = max(split - whole, 0.0)
            total, highest = total + ratio, max(highest, ratio)
    return max(total, float(max_weight * highest))


@vectorised
def _gather(readings: Floats, x: float) -> float:
    """Puts `x` after the readings so far, and returns its number. Only the last place is new.

    Each sample with no reading leaves one more NaN at the end.
    """
    place = len(readings) - 1
    readings[place] = math.nan
    while place and readings[place - 1] != readings[place - 1]:
        place -= 1
    readings[place] = x
    return place + 1.0


@vectorised
def _sort(values: Floats, out: Floats) -> None:
    """Sorts by insertion, since the sort that numba has allocates."""
    for i in range(len(values)):
        at = i
        while at and out[at - 1] > values[i]:
            out[at] = out[at - 1]
            at -= 1
        out[at] = values[i]


@vectorised
def _extend(track: Floats, n: float, x: float, is_low: bool) -> float:
    """Takes the nth sample. Returns the log-likelihood of all n without a change."""
    # Low quantiles count samples below them, so a constant signal is seen to move either way.
    track[1] += x < track[0] if is_low else x > track[0]
    likelihood = _likelihood(n, track[1])
    _push(track[2:], 1.0, n, track[1], likelihood)
    _push(track[2 + _CHAIN :], -1.0, n, track[1], likelihood)
    return likelihood


@vectorised
def _push(chain: Floats, bend: float, n: float, count: float, likelihood: float) -> None:
    at = 1 + 3 * int(chain[0])
    while at > 1 and bend * _turn(chain, at, n, count) <= 0.0:
        at -= 3
    if at + 3 < _CHAIN:
        at += 3
    else:
        flattest, least = 4, math.inf
        for corner in range(4, at, 3):
            turn = bend * _turn(chain, corner, chain[corner + 3], chain[corner + 4])
            if turn < least:
                flattest, least = corner, turn
        for i in range(flattest, at):
            chain[i] = chain[i + 3]
    chain[0], chain[at], chain[at + 1], chain[at + 2] = at // 3, n, count, likelihood


@vectorised
def _turn(chain: Floats, at: int, n: float, count: float) -> float:
    """Twice the signed area between a corner, the one before it, and the point (n, count)."""
    t, c = chain[at - 3], chain[at - 2]
    return float((chain[at] - t) * (count - c) - (chain[at + 1] - c) * (n - t))


@vectorised
def _best(chain: Floats, n: float, count: float) -> float:
    """The highest log-likelihood with a change at one of the chain's inner corners."""
    best = -math.inf
    for corner in range(1, int(chain[0])):
        at = 1 + 3 * corner
        best = max(best, chain[at + 2] + _likelihood(n - chain[at], count - chain[at + 1]))
    return best


@vectorised
def _likelihood(n: float, count: float) -> float:
    return _x_log_x(count) + _x_log_x(n - count) - _x_log_x(n)


@vectorised
def _x_log_x(x: float) -> float:
    return float(_TABLE[np.uint32(x)]) if x < len(_TABLE) else x * math.log(x)


@built_in
class NPFocus(VectorDetector):
    """NP-FOCuS (Romano, Eckley and Fearnhead, arXiv 2302.02718): any change of distribution.

    At each quantile it finds, over every possible changepoint, the highest log-likelihood ratio
    for a change in the share of samples beyond it. `statistic` is the sum of these over the
    quantiles and features, or `max_weight` times the largest if that is more.

    `quantiles` is how many to learn from the first `warmup` samples, closer together in the tails.
    They are learned anew after each alarm. Given a list of values instead, it needs no warm-up.

    >>> detector = NPFocus(quantiles=[0.5], threshold=5)
    >>> for x in [0, 0, 0, 0, 1, 1, 1, 1]:
    ...     detector.update(x)
    >>> round(detector.statistic, 2), detector.drift_detected
    (5.55, True)
    """

    def __init__(
        self,
        quantiles: int | Sequence[float] = 10,
        threshold: float = 60.0,
        warmup: int = 50,
        max_weight: float = 0.0,
    ) -> None:
        super().__init__(threshold)
        require("warmup", warmup, at_least=5, at_most=10_000, whole=True)
        require("max_weight", max_weight, at_least=0)
        if np.ndim(quantiles):
            places = sorted(np.ravel(quantiles).tolist())
            require("the number of quantiles", len(places), at_least=1, at_most=1000)
            for place in places:
                require("a quantile", place)
        else:
            require("quantiles", quantiles, at_least=2, at_most=1000, whole=True)
            count = int(np.asarray(quantiles))
            odds = (2 * warmup - 1) ** ((2 * np.arange(count) + 1) / count - 1)
            places = (odds / (1 + odds)).tolist()
        self._parameters = 0 if np.ndim(quantiles) else int(warmup), max_weight, *places
        self.quantiles, self.warmup, self.max_weight = quantiles, warmup, max_weight

    def recursion(self, features: int) -> tuple[Shape, Numbers]:
        warmup, tracks = int(self._parameters[0]), len(self._parameters) - 2
        state = 1 + features * (warmup + tracks * _TRACK)
        return Shape(npfocus, state, len(self._parameters), scratch=warmup), self._parameters

"""Sliding-window detectors. Each sum is made afresh, so a huge value leaves no rounding behind.

The state is a count, then an equal stretch for each feature that starts with its last samples.
A feature counts only while its whole window has readings, so a sensor's silence is no change.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from kmstream.detectors.builtin.base import VectorDetector, built_in, choose, require
from kmstream.detectors.engine.recursion import Numbers, Shape, vectorised
from kmstream.detectors.wild import wild_place

if TYPE_CHECKING:
    from kmstream.compiled import Floats

_RIDGE = 1e-6  # of the whole window's variance, so that a constant half has a finite cost
_ROUNDING = 1e-13


@vectorised
def l1(sample: Floats, state: Floats, parameters: Floats, scratch: Floats) -> float:
    """A feature's state is its window, then sorted copies of the whole and of each half."""
    width = int(parameters[0])
    half, gain = width // 2, 0.0
    for feature in range(len(sample)):
        stored = state[1 + 3 * width * feature :]
        window, whole = stored[:width], stored[width : 2 * width]
        left, right = stored[2 * width : 5 * half], stored[5 * half : 3 * width]
        x = sample[feature] if sample[feature] == sample[feature] else math.inf  # NaN has no order
        _replace(whole, window[0], x, scratch)
        _replace(left, window[0], window[half], scratch)
        _replace(right, window[half], x, scratch)
        _slide(window, x)
        if whole[-1] < math.inf:
            gain += _nearer(left, whole[half]) + _nearer(right, whole[half])
    state[0] += 1.0
    return gain if state[0] >= width else 0.0


@vectorised
def _replace(ordered: Floats, old: float, new: float, rest: Floats) -> None:
    """Replaces a value and keeps `ordered` sorted, with no branch to mispredict."""
    rest[0], rest[len(ordered)] = -math.inf, math.inf
    for i in range(len(ordered) - 1):
        here, following = ordered[i], ordered[i + 1]
        rest[i + 1] = here if here < old else following
    for i in range(len(ordered)):
        ordered[i] = min(max(rest[i], new), rest[i + 1])


@vectorised
def _nearer(ordered: Floats, other: float) -> float:
    """How much nearer these values are to their median than to `other`, in all."""
    median, total = ordered[len(ordered) // 2], 0.0
    low, high = min(median, other), max(median, other)
    for i in range(len(ordered)):
        clipped = min(max(ordered[i], low), high)  # so that huge values do not cancel
        total += abs(clipped - other) - abs(clipped - median)
    return total


@vectorised
def normal(sample: Floats, state: Floats, parameters: Floats, scratch: Floats) -> float:
    width, size = int(parameters[0]), 0
    for feature in range(len(sample)):
        window = state[1 + width * feature :][:width]
        _slide(window, sample[feature])
        if _normalise(window, scratch[width * size :]):
            size += 1
    state[0] += 1.0
    if state[0] < width or not size:
        return 0.0
    left, right, whole = _scatters(scratch, width, size, width // 2, scratch[width * size :])
    for at in range(0, size * size, size + 1):
        ridge = _RIDGE * whole[at] if whole[at] else 1.0
        left[at] += ridge / 2
        right[at] += ridge / 2
        whole[at] += ridge
    _eliminate(left, size, 0.0)
    _eliminate(right, size, 0.0)
    _eliminate(whole, size, 0.0)
    gain = 0.0
    for at in range(0, size * size, size + 1):
        gain += math.log(whole[at] * whole[at] / (4 * left[at] * right[at]))
    return gain * width / 2


@vectorised
def autoregressive(sample: Floats, state: Floats, parameters: Floats, scratch: Floats) -> float:
    width, order = int(parameters[0]), int(parameters[1])
    length, size, gain = width + order, order + 1, 0.0
    state[0] += 1.0
    for feature in range(len(sample)):
        window = state[1 + length * feature :][:length]
        _slide(window, sample[feature])
        scale = _normalise(window, scratch) if state[0] >= length else 0.0
        if scale:
            left, right, whole = _scatters(scratch, 1, size, width // 2, scratch[length:])
            floor = _ROUNDING * width
            apart = _eliminate(left, size, floor) + _eliminate(right, size, floor)
            saved = _eliminate(whole, size, floor) - apart
            gain += 0.0 if saved < floor else saved * (scale * scale)
    return gain


@vectorised
def _slide(window: Floats, x: float) -> None:
    for i in range(len(window) - 1):
        window[i] = window[i + 1]
    window[-1] = x


@vectorised
def _normalise(window: Floats, out: Floats) -> float:
    """Moves and scales the window to a size of 1, so that no square overflows or cancels.

    A wild sample gives way to its neighbour. Returns the scale, or 0 if a sample is NaN.
    """
    path, leaps = 0.0, 0
    for i in range(len(window) - 1):
        path += abs(window[i + 1] - window[i])
    if path != path:
        return 0.0
    leap = path * min(5 / len(window), 1 / 3)  # a wild sample makes a step of this size at least
    for i in range(len(window) - 1):
        leaps += abs(window[i + 1] - window[i]) >= leap
    for i in range(len(window)):
        out[i] = window[i]
    place = wild_place(window) if leaps and path else -1
    if place >= 0:
        out[place] = window[abs(place - 1)]
    origin, scale = out[0], 0.0
    for i in range(len(window)):
        scale += abs(out[i] - origin)
    scale = scale / len(window) if scale else 1.0
    for i in range(len(window)):
        out[i] = (out[i] - origin) / scale
    return scale


@vectorised
def _scatters(
    series: Floats, stride: int, size: int, half: int, out: Floats
) -> tuple[Floats, Floats, Floats]:
    """Upper triangles of the centred cross products of `size` series: each half, and the whole."""
    area = size * size
    left, right, whole = out[:area], out[area : 2 * area], out[2 * area : 3 * area]
    left_means, right_means = out[3 * area :], out[3 * area + size :]
    for i in range(size):
        early, late, a, b = series[i * stride :], series[i * stride + half :], 0.0, 0.0
        for t in range(half):
            a += early[t]
            b += late[t]
        left_means[i], right_means[i] = a / half, b / half
        for j in range(i + 1):
            other_early, other_late = series[j * stride :], series[j * stride + half :]
            a = b = 0.0
            for t in range(half):
                a += early[t] * other_early[t]
                b += late[t] * other_late[t]
            a -= half * left_means[i] * left_means[j]
            b -= half * right_means[i] * right_means[j]
            between = (left_means[i] - right_means[i]) * (left_means[j] - right_means[j])
            at = j * size + i
            left[at], right[at], whole[at] = a, b, a + b + between * half / 2
    return left, right, whole


@vectorised
def _eliminate(matrix: Floats, size: int, floor: float) -> float:
    """Leaves on the diagonal what of each series the earlier ones do not explain."""
    for k in range(size - 1):
        if matrix[k * size + k] > floor:
            for i in range(k + 1, size):
                pivots, row = matrix[k * size + i :], matrix[i * size + i :]
                factor = pivots[0] / matrix[k * size + k]
                for j in range(size - i):
                    row[j] -= factor * pivots[j]
    return float(matrix[-1])


@built_in
class Window(VectorDetector):
    """Compares the two halves of the last `width` samples (Truong, Oudre and Vayatis, 2020).

    `statistic` is the cost of the whole window less the costs of its halves. The alarm is at the
    newest sample, where it is first known. After an alarm the window fills anew. `cost` is:

    - "l1": the distance from the median, in the samples' units. It sees shifts, not outliers.
    - "normal": the count times the log determinant of the covariance. It has no unit.
    - "ar": the squared error of a regression on the last `order` samples, in squared units.

    On vectors "l1" and "ar" add up each feature's cost. No cost sees one wild sample.

    >>> detector = Window(width=4, cost="l1", threshold=9)
    >>> for x in [0, 0, 0, 5, 5]:
    ...     detector.update(x)
    >>> detector.statistic, detector.drift_detected
    (10.0, True)
    """

    def __init__(
        self, width: int = 40, cost: str = "normal", threshold: float = 30.0, order: int = 2
    ) -> None:
        super().__init__(threshold)
        self._step = choose("cost", cost, {"l1": l1, "normal": normal, "ar": autoregressive})
        require("order", order, at_least=1, at_most=100, whole=True)
        least = 2 * (order + 2) if self._step is autoregressive else 4
        require("width", width, at_least=least, at_most=100_000, whole=True)
        if width % 2:
            raise ValueError(f"width must be even, not {width}")
        self.width, self.cost, self.order = width, cost, order

    def recursion(self, features: int) -> tuple[Shape, Numbers]:
        width, order = int(self.width), int(self.order)
        length = {l1: 3 * width, normal: width, autoregressive: width + order}[self._step]
        size = features if self._step is normal else order + 1
        scratch = length * features + 3 * size * size + 2 * size
        shape = Shape(self._step, 1 + length * features, 3, scratch=scratch, slides=True)
        return shape, (width, order, width if self._step is l1 else length)

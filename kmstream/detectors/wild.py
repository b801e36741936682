"""Wild readings, such as an overflow or a dropout to 0, which nothing may learn from.

A reading is wild if it stands alone, far beyond the spread of the sensor's other readings.
`is_wild` says how far. A change that lasts is never wild, and nor is a spike that often recurs.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kmstream.detectors.engine.recursion import exact, rare

if TYPE_CHECKING:
    from kmstream.compiled import Bools, Floats

FEWEST = 4  # other readings, with fewer of which none can be judged
_MOST = 4  # wild readings of one sensor, whether in a row or apart


@exact
def is_wild(distance: float, level: float, spread: float, count: float) -> bool:
    """Whether a reading is too far from the `level` of `count` others, which have this `spread`.

    That is 7 standard deviations from very many, 12 from 30, and 42 from 4. A few readings may lack
    a coarse sensor's next value, so among those it is also a twentieth of the level. Others that
    are all equal have no spread, and a switch or a rare count must not pass for wild among them.
    """
    if count < 50.0 and distance <= abs(level) / 20.0:
        return False
    if spread > 0.0:
        return distance > 7.0 * (1.0 + 20.0 / count) * spread
    return distance > (100.0 * abs(level) if level else 1e8)


@rare
def wild_place(readings: Floats) -> int:
    """The place of the one wild reading among a few, or -1. It is for compiled code."""
    count = len(readings) - 1.0
    if count < FEWEST:
        return -1
    # The median of three readings is not the wild one, so sums about it lose no digits.
    one, two, three = readings[0], readings[1], readings[2]
    origin, place = max(min(one, two), min(max(one, two), three)), 0
    for i in range(len(readings)):
        if abs(readings[i] - origin) > abs(readings[place] - origin):
            place = i
    total = squares = 0.0
    for i in range(len(readings)):
        if i != place:
            total += readings[i] - origin
            squares += (readings[i] - origin) * (readings[i] - origin)
    level = origin + total / count
    spread = math.sqrt(abs(squares - total / count * total) / (count - 1.0))
    return place if is_wild(abs(readings[place] - level), level, spread, count) else -1


@rare
def is_wild_but_for_next(recent: Floats, place: int) -> bool:
    """Whether a reading is wild but for the next, which may be its echo. The newest is first."""
    echo, recent[place - 1] = recent[place - 1], recent[0]
    found = wild_place(recent)
    recent[place - 1] = echo
    return found == place


def without_wild(values: Floats) -> Floats:
    """Readings in order, of one sensor or of one a column, with NaN in place of the wild ones.

    >>> without_wild(np.array([3001, 2999, 0, 3002, 3000, 2998.0]))
    array([3001., 2999.,   nan, 3002., 3000., 2998.])
    """
    table = values[:, None] if values.ndim == 1 else values
    wild = np.zeros(table.shape, bool)
    for column, readings in enumerate(np.ascontiguousarray(table.T)):
        is_read = np.isfinite(readings)
        wild[is_read, column] = are_wild(readings[is_read])
    return np.where(wild.reshape(values.shape), np.nan, values) if wild.any() else values


@np.errstate(over="ignore", invalid="ignore")
def are_wild(readings: Floats) -> Bools:
    """Compares each of a sensor's readings with its neighbours, so a trend hides none."""
    wild = np.zeros(len(readings), bool)
    if len(readings) <= FEWEST:
        return wild
    # A slow sensor's reading is held for many rows, and is one reading all the same.
    starts = np.flatnonzero(np.append(True, readings[1:] != readings[:-1]))
    levels, lengths = readings[starts], np.diff(starts, append=len(readings))
    steps = np.abs(np.diff(levels))
    if len(levels) > FEWEST:
        # Each wild reading makes two steps. The largest of the others is about twice the spread.
        rank = -1 - min(2 * _MOST, max(len(steps) // 3, 2))
        spread = np.partition(steps, rank)[rank] / 2
        if not is_wild(steps.max(), 0.0, spread, len(levels)):
            return wild
        usual = local_medians(levels)
        longest = min(max(2 * np.median(lengths), _MOST), max(len(readings) / 4, 1))
    else:
        spread, longest = 0.0, _MOST
        usual = np.full(len(levels), levels[lengths.argmax()])
    distances = np.where(lengths <= longest, np.abs(levels - usual), 0)
    for run in np.argsort(distances)[-_MOST:]:
        leap = steps[max(run - _MOST, 0) : run + _MOST].max(initial=0)  # a steep slope has none
        if is_wild(min(distances[run], leap), usual[run], spread, len(levels)):
            wild[starts[run] : starts[run] + lengths[run]] = True
    return wild


def hides_wild(count: float, total: float, squares: float, origin: float, held: Floats) -> bool:
    """Whether a slow sensor's `held` readings show that its earlier sums have a wild one in them.

    The sums are of `count` rows less the `origin`. They must be far wider than these readings, and
    owe that to no more rows than one reading is held for.
    """
    starts = np.flatnonzero(held[1:] != held[:-1]) + 1
    if not len(starts):
        return False
    levels, lengths = held[np.append(0, starts)], np.diff(starts, prepend=0, append=len(held))
    level = levels.mean()
    shift = level - origin
    total, squares = total - count * shift, squares - shift * (2 * total - count * shift)
    rows = lengths[1:-1].min() if len(levels) > 2 else len(held)  # the outer two are cut short
    if rows <= _MOST or not total / squares * total < 1.5 * rows:
        return False
    distance, spread = np.sqrt(squares / count), levels.std(ddof=1)
    # So few readings are this close together by chance about once in a million times.
    is_narrow = spread < distance * 1e-6 ** (1 / (len(levels) - 1))
    return bool(is_narrow and is_wild(distance, level, spread, len(levels)))


def local_medians(readings: Floats) -> Floats:
    """For each reading the median of those around it, which no wild ones among them can move."""
    width = min(2 * _MOST + 1, len(readings))
    medians = np.partition(sliding_window_view(readings, width), width // 2)[:, width // 2]
    return np.pad(medians, (width // 2, (width - 1) // 2), "edge")

"""Steps that judge a sensor by its own past extremes, and the views of it to judge."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from kmstream.capacity import MAX_FEATURES
from kmstream.detectors.builtin.base import choose, require
from kmstream.detectors.builtin.chart import SIDES
from kmstream.detectors.engine.recursion import Transform, exact, rare
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import CompiledStep
from kmstream.detectors.steps.learning import FAR
from kmstream.detectors.steps.simple import Smooth, smooth
from kmstream.detectors.timing import Clock
from kmstream.detectors.wild import is_wild

if TYPE_CHECKING:
    from kmstream.compiled import Floats

_WILD = 10.0  # ranges beyond a record

# A period is `memory` readings. A column's state has its count of readings, its last score, whether
# this period has had a wild reading, and the extremes of this period and of the one before.
_COUNT, _SCORE, _HAD_WILD, _HIGH, _LOW, _OLD_HIGH, _OLD_LOW, _SIZE = range(8)
_RECENT = 3  # numbers of state, for one column's jump


@exact
def records(
    x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats
) -> None:
    for k in range(len(x)):
        column = state[k * _SIZE :]
        if elapsed == math.inf or x[k] == math.inf or not column[_COUNT]:
            column[_SCORE] = math.nan
        if x[k] - x[k] == 0.0:
            _take(x[k] / 2, column, given)  # No difference of two halves can overflow.
        if column[_SCORE] > out[0] or out[0] != out[0]:
            out[0] = column[_SCORE]


@exact
def _take(reading: float, column: Floats, given: Floats) -> None:
    """Scores the reading, and then learns it."""
    memory, growth, warmup, count = given[0], given[1], given[2], column[_COUNT]
    if count < warmup:
        _warm_up(reading, column, warmup)
    else:
        high, low = max(column[_HIGH], column[_OLD_HIGH]), min(column[_LOW], column[_OLD_LOW])
        span, beyond = high - low, max(reading - high, low - reading)
        column[_SCORE] = 0.0
        if beyond > 0.0:
            share = min(beyond / span, FAR) if span else 1.0
            side = given[3] if reading > high else given[4]
            column[_SCORE] = min(side * share * min(count, memory), FAR)
            if beyond > _WILD * span and not column[_HAD_WILD]:
                column[_HAD_WILD] = 1.0
                return
            if span:
                reading = min(max(reading, low - growth * span), high + growth * span)
        column[_HIGH], column[_LOW] = max(column[_HIGH], reading), min(column[_LOW], reading)
    column[_COUNT] = count + 1.0
    if (int(count) + 1) % int(memory) == 0:
        column[_OLD_HIGH], column[_OLD_LOW] = column[_HIGH], column[_LOW]
        column[_HIGH], column[_LOW], column[_HAD_WILD] = -math.inf, math.inf, 0.0


@rare
def _warm_up(reading: float, column: Floats, warmup: float) -> None:
    """The old extremes' places hold the runners-up, which at the end replace a wild reading."""
    high, low = (column[_HIGH], column[_LOW]) if column[_COUNT] else (-math.inf, math.inf)
    next_high, next_low = (column[_OLD_HIGH], column[_OLD_LOW]) if column[_COUNT] else (high, low)
    next_high, next_low = max(next_high, min(high, reading)), min(next_low, max(low, reading))
    high, low = max(high, reading), min(low, reading)
    if column[_COUNT] + 1.0 == warmup:
        spread = next_high - next_low
        high = next_high if is_wild(high - next_high, next_high, spread, warmup) else high
        low = next_low if is_wild(next_low - low, next_low, spread, warmup) else low
    column[_HIGH], column[_OLD_HIGH] = high, next_high
    column[_LOW], column[_OLD_LOW] = low, next_low


@register
class Record(CompiledStep):
    """How far a reading is beyond its stream's records. Of a vector, the furthest column counts.

    The records are the highest and lowest of the readings before. The unit is the range between
    them over the number of readings, up to `memory`: a young stream breaks records often, and that
    says little. Inside the range the score is 0.

    A record is forgotten after one to two times `memory` readings. A reading sizes it by at most
    `growth` times the range, and the first wild reading in each `memory` does not move it at all.

    >>> Record(warmup=4).apply([0, 1, 2, 4, 3, 6, 6, 600, 9]).ravel()[4:]
    array([  0. ,   2.5,   0. , 693. ,   3.5])
    """

    joins = False

    def __init__(
        self, memory: int = 4000, growth: float = 3, side: str = "both", warmup: int = 12
    ) -> None:
        require("memory", memory, at_least=4, at_most=10**9, whole=True)
        require("growth", growth, above=0)
        choose("side", side, SIDES)
        require("warmup", warmup, at_least=4, at_most=memory, whole=True)
        self.memory, self.growth, self.side, self.warmup = memory, growth, side, warmup

    def transform(self, features: int, clock: Clock) -> Transform:
        parameters = self.memory, self.growth, self.warmup, *SIDES[self.side]
        return Transform(records, parameters, features * _SIZE, 1)


@exact
def _jump(reading: float, elapsed: float, recent: Floats) -> float:
    """From the nearer of the last two readings, so that the way back from a spike is no jump.

    `recent` has a count and those two.
    """
    if elapsed == math.inf or reading == math.inf:
        recent[0] = 0.0
    if reading - reading != 0.0:
        return math.nan
    count, near, far = recent[0], reading - recent[1], reading - recent[2]
    recent[0], recent[1], recent[2] = count + 1.0, reading, recent[1]
    if count < 2.0:
        return math.nan
    return float(near if abs(near) < abs(far) else far)


@exact
def views(x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats) -> None:
    """The state is that of each column's jump, and then a `Smooth`'s."""
    width = len(x)
    for k in range(width):
        out[k] = math.nan if x[k] == math.inf else x[k]
        out[width + k] = _jump(x[k], elapsed, state[k * _RECENT :])
    smooth(x, tick, elapsed, state[width * _RECENT :], given, out[2 * width :])


@register
class Views(CompiledStep):
    """Each column in three ways, as one vector: its reading, its jump and its `Smooth(weight)`.

    The jump is from the nearer of the two readings before. No view spans an outage.

    >>> Views(weight=0.5).apply([1, 3, 7, 4])[-1]
    array([4.  , 1.  , 4.25])
    """

    joins = False

    def __init__(self, weight: float = 0.1) -> None:
        require("weight", weight, above=0, at_most=1)
        self.weight = weight

    def transform(self, features: int, clock: Clock) -> Transform:
        if (width := 3 * features) > MAX_FEATURES:
            raise ValueError(f"Views would give {width:,} numbers; the limit is {MAX_FEATURES:,}")
        average = Smooth(self.weight).transform(features, clock)
        return Transform(views, average.parameters, features * _RECENT + average.state, width)


@exact
def rough(x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats) -> None:
    for k in range(len(x)):
        out[k] = math.sqrt(abs(_jump(x[k], elapsed, state[k * _RECENT :])))


@register
class Roughness(CompiledStep):
    """The root of the size of each column's jump, which follows its noise and ignores its level.

    The jump is that of `Views`. The root has so little skew that a chart can watch both its sides.

    >>> Roughness().apply([0, 1, 5, 30, 5]).ravel()
    array([nan, nan,  2.,  5.,  0.])
    """

    joins = False

    def transform(self, features: int, clock: Clock) -> Transform:
        return Transform(rough, (), features * _RECENT, features)

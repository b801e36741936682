"""A step that sees a quick change of level, and ignores a slow drift."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from kmstream.detectors.builtin.base import require
from kmstream.detectors.engine.recursion import Transform, exact
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import CompiledStep
from kmstream.detectors.steps.simple import RECENT, smooth
from kmstream.detectors.timing import Clock

if TYPE_CHECKING:
    from kmstream.compiled import Floats

_SMOOTH = 4 + RECENT  # the numbers that `smooth` keeps for a column
_MEMORY = 50  # lags, over which the usual move is averaged
_UNUSUAL, _EXCURSION = 4.5, 10  # the score that begins an excursion, and the lags that it lasts
_LARGEST_LEARNED = 1.5  # usual moves, in an excursion. A great fault must not hide the next one.

# A column has its count of moves, its usual move, the readings that are left of an excursion, the
# level at which that began, and then a ring of levels.
_COUNT, _USUAL, _LEFT, _HOME, _RING = range(5)


@exact
def shift(x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats) -> None:
    """The columns' states follow that of `smooth`.

    The ring and the usual move are a reading behind, by when `smooth` has forgotten a wild one.
    """
    smooth(x, tick, elapsed, state, given, out)
    lag = int(given[1])
    for k in range(len(x)):
        if out[k] != out[k]:
            continue
        level, out[k] = out[k], math.nan
        readings, previous = int(state[k * _SMOOTH]), state[k * _SMOOTH + 2]
        column = state[len(x) * _SMOOTH + k * (_RING + lag) :]
        ring = column[_RING : _RING + lag]
        last_move = abs(previous - ring[readings % lag])
        ring[readings % lag] = previous
        if readings <= lag + max(1 / given[0], RECENT):
            column[_LEFT] = 0.0
            continue
        if column[_LEFT] and column[_USUAL]:
            last_move = min(last_move, _LARGEST_LEARNED * column[_USUAL])
        column[_COUNT] = min(column[_COUNT] + 1.0, _MEMORY * lag)
        column[_USUAL] = _with_move(column[_USUAL], last_move, column[_COUNT])
        if column[_COUNT] >= lag:
            out[k] = _score(level, ring[(readings + 1) % lag], column, lag)


@exact
def _score(level: float, earlier: float, column: Floats, lag: int) -> float:
    start = earlier
    if column[_LEFT]:  # The way home is no news, and only what goes beyond it counts.
        column[_LEFT] -= 1.0
        start = min(max(column[_HOME], min(earlier, level)), max(earlier, level))
    if level == start:
        return 0.0
    # The move counts in its own unit, so a sensor that was constant has a modest score.
    score = (level - start) / _with_move(column[_USUAL], level - start, column[_COUNT] + 1.0)
    if abs(score) > _UNUSUAL:
        if not column[_LEFT]:
            column[_HOME] = earlier
        column[_LEFT] = _EXCURSION * lag
    return score


@exact
def _with_move(usual: float, move: float, count: float) -> float:
    """The root mean square of `count` moves, from that of all but this one. Nothing overflows."""
    return math.hypot(usual * math.sqrt(1.0 - 1.0 / count), move / math.sqrt(count))


@register
class Shift(CompiledStep):
    """How far each column's level has moved in `lag` readings, in units of its usual move.

    The level is as `Smooth(4 / lag)` gives it. The usual move is the root mean square of the
    stream's own, so a steady drift scores about 1, and one threshold serves unlike streams.
    For ten lags after an unusual move, the way back to where it began scores 0.

    >>> drift = [0.1 * index + 5 * (index >= 200) for index in range(210)]
    >>> Shift(lag=8).apply(drift)[[199, 202]].round().ravel()
    array([1., 6.])
    """

    joins = False

    def __init__(self, lag: int = 100) -> None:
        require("lag", lag, at_least=4, at_most=100_000, whole=True)
        self.lag = lag

    def transform(self, features: int, clock: Clock) -> Transform:
        state = features * (_SMOOTH + _RING + int(self.lag))
        return Transform(shift, (4 / self.lag, self.lag), state, features)

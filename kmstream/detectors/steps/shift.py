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
_LARGEST_LEARNED = 5.0  # usual moves. A great fault must not hide the next one.


@exact
def shift(x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats) -> None:
    """After the state of `smooth`, a column has a count of moves, the usual move, and a ring.

    The ring and the usual move are a reading behind, by when `smooth` has forgotten a wild one.
    """
    smooth(x, tick, elapsed, state, given, out)
    lag = int(given[1])
    for k in range(len(x)):
        if out[k] != out[k]:
            continue
        average, out[k] = out[k], math.nan
        readings, previous = int(state[k * _SMOOTH]), state[k * _SMOOTH + 2]
        column = state[len(x) * _SMOOTH + k * (2 + lag) :]
        ring = column[2 : 2 + lag]
        last_move = previous - ring[readings % lag]
        ring[readings % lag] = previous
        if readings <= lag + max(1 / given[0], RECENT):
            continue
        if column[0] >= lag and column[1] > 0.0:
            last_move = min(abs(last_move), _LARGEST_LEARNED * column[1])
        column[0] = min(column[0] + 1.0, _MEMORY * lag)
        column[1] = _with_move(column[1], last_move, column[0])
        if column[0] >= lag:
            # The move counts in its own unit, so a sensor that was constant has a modest score.
            move = average - ring[(readings + 1) % lag]
            out[k] = move / _with_move(column[1], move, column[0] + 1.0) if move else 0.0


@exact
def _with_move(usual: float, move: float, count: float) -> float:
    """The root mean square of `count` moves, from that of all but this one. Nothing overflows."""
    return math.hypot(usual * math.sqrt(1.0 - 1.0 / count), move / math.sqrt(count))


@register
class Shift(CompiledStep):
    """How far each column's level has moved in `lag` readings, in units of its usual move.

    The level is as `Smooth(4 / lag)` gives it. The usual move is the root mean square of the
    stream's own, so a steady drift scores about 1, and one threshold serves unlike streams.

    >>> drift = [0.1 * index + 5 * (index >= 200) for index in range(210)]
    >>> Shift(lag=8).apply(drift)[[199, 202]].round().ravel()
    array([1., 5.])
    """

    joins = False

    def __init__(self, lag: int = 100) -> None:
        require("lag", lag, at_least=4, at_most=100_000, whole=True)
        self.lag = lag

    def transform(self, features: int, clock: Clock) -> Transform:
        state = features * (_SMOOTH + 2 + int(self.lag))
        return Transform(shift, (4 / self.lag, self.lag), state, features)

"""The steps that have nothing to learn."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kmstream.capacity import MAX_FEATURES
from kmstream.detectors.blanks import Row
from kmstream.detectors.builtin.base import require
from kmstream.detectors.engine.recursion import Transform, exact, rare
from kmstream.detectors.readings import Readings, is_blank
from kmstream.detectors.registry import register
from kmstream.detectors.steps.chain import CompiledStep, PythonStep, Running
from kmstream.detectors.templates import fresh, seeder
from kmstream.detectors.timing import Clock, plain_length
from kmstream.detectors.wild import FEWEST, is_wild_but_for_next, wild_place
from kmstream.detectors.wrappers import Scoring
from kmstream.runs.clock import Length, read_length

if TYPE_CHECKING:
    from kmstream.compiled import Floats
    from kmstream.detectors.engine.bridges import Bridges

_LARGEST = sys.float_info.max
RECENT = 10  # readings, among which `Smooth` looks for a wild one
_FIRST = FEWEST + 2  # readings, which are just enough to show up two wild ones in a row


@register
class Column(PythonStep):
    """One part of a vector, counted from 0, or of a dict. A list of keys gives a vector.

    That has NaN for a sensor with no reading. If none has one, there is no output.

    >>> Column(["b", "a"]).apply([{"a": 1, "b": 2, "note": "text"}])
    array([[2., 1.]])
    """

    def __init__(self, key: Hashable | Sequence[Hashable]) -> None:
        given = key.tolist() if isinstance(key, np.ndarray | np.generic) else key
        self.keys: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if not (self.keys and all(isinstance(part, str | int) for part in self.keys)):
            raise TypeError(f"key must be a name, an index or a list of those, not {key!r:.60}")
        self.key, self.width = given, len(self.keys)

    def start(self, clock: Clock) -> Running:
        return self._pick

    def bridges(self, clock: Clock) -> Bridges | None:
        if not clock.timed or clock.max_gap is None:
            return None
        from kmstream.detectors.engine.bridges import Bridges  # numba is slow to import

        return Bridges(clock)

    def _pick(self, x: object, tick: int | None) -> float | Floats | None:
        parts = x if isinstance(x, (dict, Row, Mapping)) else np.atleast_1d(np.asarray(x))
        picked, has_reading = [math.nan] * self.width, False
        for place, key in enumerate(self.keys):
            try:
                reading = parts[key]
            except KeyError:
                continue
            except IndexError:
                raise LookupError(f"the sample has no column {self.key!r}") from None
            if type(reading) is not float:
                reading = math.nan if is_blank(reading) else float(reading)
            if math.isfinite(reading):
                picked[place], has_reading = reading, True
        if not has_reading:
            return None
        return np.array(picked) if self.width > 1 else picked[0]

    def at_once(self, values: object) -> Floats | None:
        if isinstance(values, Readings):
            if not any(isinstance(key, int) and key not in values.sensors for key in self.keys):
                return values.columns(self.keys)
            values = values.values
        if isinstance(values, np.ndarray) and values.ndim <= 2 and values.dtype.kind in "fiub":
            table = values if values.ndim == 2 else values[:, None]
            count = table.shape[1]
            places = [key for key in self.keys if isinstance(key, int) and -count <= key < count]
            if places == self.keys:
                return table.take(places, axis=1).astype(np.float64, copy=False)
        return None


@register
class Score(PythonStep):
    """Any score, from a function of one sample or from a scorer as `Threshold` takes them.

    >>> from kmstream.detectors import Limit
    >>> chain = Score(abs) | Limit(high=3, on_delay=1)
    >>> [chain.update(x) or chain.drift_detected for x in [4, -4, 0]]
    [False, True, False]
    """

    width = 1

    def __init__(self, scorer: object) -> None:
        Scoring(scorer)  # this raises unless it is a scorer
        self.scorer = scorer

    def start(self, clock: Clock) -> Running:
        if seeded := seeder(self.scorer):  # a monitor seeds it sooner, by the stream's name
            scores = _Scores(seeded(0))
        else:
            learns = hasattr(self.scorer, "score_one")
            scores = _Scores(self.scorer if learns else fresh(self.scorer))
        scores.use_clock(clock)
        return scores


class _Scores(Scoring):
    _tick_of = staticmethod(int)  # a step's times are ticks already

    def __call__(self, x: object, tick: int | None) -> float | None:
        """A NaN is no score. An infinite one must not pass for a missing sample."""
        score = self.score(x, tick)
        return None if score != score else min(max(score, -_LARGEST), _LARGEST)


@exact
def rate(x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats) -> None:
    """A column's state is a count, the ticks since it began, and a ring of (ticks, reading)."""
    per, lag = given[0], int(given[1])
    for k in range(len(x)):
        count = k * (2 + 2 * lag)
        ticks = count + 1
        if elapsed == math.inf or x[k] == math.inf:
            state[count] = state[ticks] = 0.0
        else:
            state[ticks] += elapsed
        if x[k] - x[k] == 0.0:
            oldest = count + 2 + (2 * (int(state[count]) % lag) if lag > 1 else 0)
            if state[count] >= lag and state[ticks] > state[oldest]:
                out[k] = (x[k] - state[oldest + 1]) * per / (state[ticks] - state[oldest])
            state[count] += 1.0
            state[oldest], state[oldest + 1] = state[ticks], x[k]


@register
class Rate(CompiledStep):
    """Each column's change for each `per` of the clock, measured from its reading `lag` before.

    It gives nothing across an outage, or between samples of one time.

    >>> Rate(per="1m").apply([10, 11, 15], times=[0, 30, 60]).ravel()
    array([nan,  2.,  8.])
    """

    uses_time = True
    joins = False
    lengths = ("per",)

    def __init__(self, per: Length = 1, lag: int = 1) -> None:
        require("per", read_length(per, None, "per"), at_least=1e-6)
        require("lag", lag, at_least=1, at_most=100_000, whole=True)
        self.per, self.lag = plain_length("per", per), lag

    def transform(self, features: int, clock: Clock) -> Transform:
        parameters = clock.ticks("per", self.per), self.lag
        return Transform(rate, parameters, features * (2 + 2 * int(self.lag)), features)


@exact
def smooth(x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats) -> None:
    """A column's state is a count, two averages, a step, and the `RECENT` readings.

    The averages are the last and the one to go back to. The step is the largest of late.
    """
    for k in range(len(x)):
        column = state[k * (4 + RECENT) :]
        if elapsed == math.inf or x[k] == math.inf:
            column[0] = 0.0
        if x[k] - x[k] != 0.0:
            continue
        count, average, recent = column[0] + 1.0, column[1], column[4 : 4 + RECENT]
        for at in range(RECENT - 1, 0, -1):
            recent[at] = recent[at - 1]
        recent[0] = x[k]
        step = abs(recent[3] - recent[4])
        column[3] = step if step > column[3] else 0.99 * column[3]
        if count <= _FIRST:
            column[3] = 0.0
        before, leap = average, max(abs(recent[1] - recent[0]), abs(recent[1] - recent[2]))
        if count > FEWEST and (count <= _FIRST or leap > 3 * column[3]):
            known = recent[: min(int(count), RECENT)]
            average = before = _forgetting_wild(known, average, column[2])
            if wild_place(known[1:]) == 0:  # the newest may yet prove to be the last one's echo
                before = column[2]
        weight = max(given[0], 1.0 / count)
        move = x[k] * weight - average * weight  # x[k] - average could overflow
        column[0], column[2] = count, before
        column[1] = x[k] if weight == 1.0 else average + move
        if count * given[0] >= 1.0:
            out[k] = column[1]


@rare
def _forgetting_wild(recent: Floats, average: float, before: float) -> float:
    """The average without a wild reading. The newest, which is first, may yet prove to be a change.

    Each reading is judged when the next one comes, and the first few when there are enough of them.
    A step such as `Rate` follows a wild output with an echo, and those two are judged together.
    """
    newer = older = wild_place(recent)
    if newer != 1 and len(recent) >= _FIRST:
        for place in range(2, _FIRST if len(recent) == _FIRST else 3):
            if is_wild_but_for_next(recent, place):
                newer, older = place - 1, place
    if newer < 1 or (newer > 1 and len(recent) > _FIRST):
        return average
    recent[newer] = recent[older] = recent[0]
    if len(recent) > _FIRST:
        return before
    average = 0.0
    for at in range(1, len(recent)):
        average += recent[at] / (len(recent) - 1)
    return average


@register
class Smooth(CompiledStep):
    """Each column's exponentially weighted average, in which the newest sample has `weight`.

    It starts as the plain mean of the first 1 / `weight` samples, and again after an outage. A wild
    reading, or two in a row, shows as it comes and is then forgotten.

    >>> Smooth(0.5).apply([2, 4, 7]).ravel()
    array([nan,  3.,  5.])
    """

    joins = False

    def __init__(self, weight: float = 0.2) -> None:
        require("weight", weight, above=0, at_most=1)
        self.weight = weight

    def transform(self, features: int, clock: Clock) -> Transform:
        return Transform(smooth, (self.weight,), features * (4 + RECENT), features)


@exact
def lagged(x: Floats, tick: int, elapsed: float, state: Floats, given: Floats, out: Floats) -> None:
    """The state is each column's count of readings, and then its last readings as in `out`."""
    for k in range(len(x)):
        if elapsed == math.inf or x[k] == math.inf:
            state[k] = 0.0
        if x[k] - x[k] == 0.0:
            state[k] += 1.0
            newer, at = x[k], k
            while at < len(out):
                if state[k] * len(x) >= len(out):
                    out[at] = newer
                state[len(x) + at], newer = newer, state[len(x) + at]
                at += len(x)


@register
class Lags(CompiledStep):
    """Each column's reading and the `count` before it, as one vector. None spans an outage.

    >>> Lags(1).apply([5, 6, 7])[1:]
    array([[6., 5.],
           [7., 6.]])
    """

    joins = False

    def __init__(self, count: int = 2) -> None:
        require("count", count, at_least=1, at_most=MAX_FEATURES - 1, whole=True)
        self.count = count

    def transform(self, features: int, clock: Clock) -> Transform:
        width = features * (int(self.count) + 1)
        if width > MAX_FEATURES:
            raise ValueError(f"Lags would give {width:,} numbers; the limit is {MAX_FEATURES:,}")
        return Transform(lagged, (), features + width, width)

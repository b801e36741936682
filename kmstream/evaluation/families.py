"""The kinds of detector that are worth trying on these signals. Each has one threshold to solve."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

from kmstream.advice.pick import Traits
from kmstream.detectors import (
    CUSUM,
    EWMA,
    Limit,
    MaxZ,
    Record,
    Roughness,
    Shift,
    Standardise,
    Stuck,
    Views,
    Whiten,
)
from kmstream.detectors.sweeps import changed
from kmstream.evaluation.family import Family, Front, title_of
from kmstream.evaluation.fitting import Fitter
from kmstream.evaluation.joined import joined_families
from kmstream.evaluation.traits import follows_calendar, is_autocorrelated, periods

_MOST_ALONE = 160  # families that watch a single column, for all columns together
_MOST_COLUMNS = 900  # With more columns than this, none is watched alone.
_LONGEST_FREEZE = 1e6  # readings


def families(
    signals: Sequence[Traits], gaps: Mapping[str, float], fitter: Fitter, timezone: str | None
) -> list[Family]:
    """The most general comes first. The more columns there are, the fewer each gets alone.

    `gaps` has the usual gap between each column's readings.
    """

    def level(period: float | None) -> Front:
        if not period:
            return ()
        zone = timezone if follows_calendar(period) else None
        return (fitter.cycle(period, zone),)

    is_named = len(signals) > 1
    signals = [traits for traits in signals if traits.levels]
    signals.sort(key=lambda traits: traits.column)
    chosen = list(joined_families(signals, level(next(iter(periods(signals)), None)), fitter))
    if len(signals) <= _MOST_COLUMNS:
        for traits in signals:
            column = _OneColumn(traits, fitter, is_named)
            alone = column.families(level(traits.period), gaps[traits.column])
            chosen += islice(filter(None, alone), max(_MOST_ALONE // len(signals), 1))
    return chosen


class _OneColumn:
    """Makes the families that watch one column. They are fitted, or else learn as they run."""

    def __init__(self, traits: Traits, fitter: Fitter, is_named: bool) -> None:
        self._traits, self._fitter = traits, fitter
        self._column: Front = (fitter.column(traits.column),) if is_named else ()
        self._prefix = f"{traits.column}: " if is_named else ""

    def families(self, level: Front, gap: float) -> Iterator[Family | None]:
        """The most useful come first. None stands for one that cannot be fitted."""
        traits, fitter = self._traits, self._fitter
        if traits.levels == 1:
            yield self._fitted((), EWMA(weight=1))
            return
        moments = fitter.moments(*self._column) if fitter.can_fit(traits.column) else {}
        if moments and traits.levels == 2 and _are_events(**moments):
            yield from self._rising_events(level, moments["mean"])
            return
        model = (*level, Whiten()) if is_autocorrelated(traits) else level
        distance, ways = (*level, MaxZ()), (self._fitted, self._learning)
        first = [self._fitted(model, CUSUM()), self._fitted(distance, Limit())]
        first.append(self._learning((Views(), Record()), Limit()))
        yield from reversed(first) if fitter.streams_differ(traits.column) else first
        yield self._stuck(gap)
        # Records that are short-lived and slow to grow see faults that come again and again.
        yield self._learning((Views(), Record(memory=250, growth=0.1)), Limit())
        yield self._family("learning ", self._column, CUSUM())  # It learns anew after each alarm.
        yield self._learning(model, CUSUM())
        if moments and traits.counts:
            yield self._counts("rising", moments["mean"], 2)
            yield self._counts("falling", moments["mean"], 0.5)
        yield self._learning(distance, Limit())
        yield self._learning((Roughness(),), CUSUM())
        if model != level:
            yield self._learning((Shift(lag=8),), EWMA(weight=1))  # for a level that wanders
        for way in ways:
            yield way(model, CUSUM(slack=0.25))
            yield way(level, CUSUM(slack=1))
        # To a chart that watches one side, the return to normal is no false alarm. It is only
        # fitted: one that learns is as quiet as its first guess at the mean was lucky.
        for side in "upper", "lower":
            yield self._fitted(model, CUSUM(slack=1, side=side))
        for way in ways:
            yield way(distance, Limit(on_delay=fitter.length(3 * gap)))  # for spiky noise

    def _rising_events(self, level: Front, rate: float) -> Iterator[Family | None]:
        for slack, way in product([0.25, 1], [self._fitted, self._learning]):
            yield way(level, CUSUM(slack=slack, side="upper"))
        yield self._counts("rising", rate, 2)
        yield self._family("learning ", self._column, CUSUM(slack=0.25, side="upper", warmup=200))

    def _fitted(self, front: Front, detector: object) -> Family | None:
        if not self._fitter.can_fit(self._traits.column):
            return None
        steps = self._fitter.steps(*self._column, *front)
        if not isinstance(detector, Limit):
            detector = changed(detector, self._fitter.moments(*steps))
        return self._family(title_of(front), steps, detector)

    def _learning(self, front: Front, detector: object) -> Family:
        if not isinstance(detector, Limit):
            detector = changed(detector, {"mean": 0, "std": 1})
            if not {Whiten, Shift} & set(map(type, front)):  # Those give standard scores already.
                front += (Standardise(),)
        return self._family(f"learning {title_of(front)}", (*self._column, *front), detector)

    def _counts(self, way: str, mean: float, ratio: float) -> Family:
        rate = mean or 1e-9
        return self._family(f"counts {way} ", self._column, CUSUM(rate=rate, new_rate=rate * ratio))

    def _stuck(self, gap: float) -> Family:
        def on_delay(level: float) -> float:
            return math.ceil(min(level, _LONGEST_FREEZE)) * gap

        family = self._family("", self._column, Stuck())
        return family._replace(parameter="on_delay", scale=on_delay)

    def _family(self, title: str, steps: Front, detector: object) -> Family:
        return Family(self._prefix + title, steps, detector, self._traits.column)


def _are_events(mean: float, std: float) -> bool:
    """Whether two values are 0 and a rarer 1, as with a classifier's errors. Fewer are no fault."""
    return mean <= 0.5 and math.isclose(std**2, mean * (1 - mean))

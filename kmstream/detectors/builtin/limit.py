"""The rules of a control room: a limit, and two rules that are a step in front of a limit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from kmstream.detectors.builtin.base import BuiltIn, built_in, require
from kmstream.detectors.engine.recursion import Bounds, Transform, deadline_after, exact
from kmstream.detectors.readings import one_number, require_one_number
from kmstream.detectors.steps.chain import Chain, CompiledStep
from kmstream.detectors.steps.repeats import Repeats
from kmstream.detectors.timing import Clock, bridge_of, plain_length
from kmstream.runs.clock import Length, time_tick

if TYPE_CHECKING:
    from kmstream.compiled import Floats


@built_in
class Limit(BuiltIn):
    """An alarm that stands while a value is above `high` or below `low`.

    It is raised once a breach has lasted `on_delay`, and cleared once the value has been `deadband`
    inside the limits for `off_delay`. These are Prometheus' `for` and `keep_firing_for`: samples,
    or with times seconds or text such as "5m". An outage resets a delay that is running.

    >>> limit = Limit(high=5, deadband=2, on_delay=1)
    >>> [limit.update(x) or limit.drift_detected for x in [6, 0, 6, 6, 4, 3]]
    [False, False, False, True, True, False]
    """

    is_level = True
    quieter: ClassVar[Mapping[str, int]] = {
        "high": 1,
        "low": -1,
        "on_delay": 1,
        "deadband": 1,
        "off_delay": 1,
    }
    lengths = "on_delay", "off_delay"

    def __init__(
        self,
        high: float | None = None,
        low: float | None = None,
        deadband: float = 0,
        on_delay: Length = 0,
        off_delay: Length = 0,
    ) -> None:
        super().__init__()
        require("deadband", deadband, at_least=0)
        bottom, top = heights(high, low)
        if bottom + deadband > top - deadband:
            raise ValueError(f"deadband {deadband} leaves no value at which the alarm could clear")
        self.high, self.low, self.deadband = high, low, deadband
        self.on_delay = plain_length("on_delay", on_delay)
        self.off_delay = plain_length("off_delay", off_delay)
        self._bounds: Bounds | None = None
        self._now = self._deadline = 0

    def bounds(self, clock: Clock) -> Bounds:
        if self.high is None and self.low is None:
            raise ValueError("a Limit needs high, low or both")
        low, high = heights(self.high, self.low)
        delays = clock.ticks("on_delay", self.on_delay), clock.ticks("off_delay", self.off_delay)
        return Bounds(low, high, low + self.deadband, high - self.deadband, *delays)

    def use_clock(self, clock: Clock) -> None:
        self._bounds, self._clock = self.bounds(clock), clock

    def update(self, x: object, time: object = None) -> None:
        """A missing value changes nothing. Alone, it knows of no `max_gap`, and so of no outage."""
        if (bounds := self._bounds) is None:
            self.use_clock(self._clock or Clock(timed=time is not None))
            self.update(x, time)
            return
        x = x if isinstance(x, float | int) else one_number(self, x)
        if not math.isfinite(x):
            return
        now = self._now + 1
        if self._clock and self._clock.timed:
            now = time_tick(time)
            if not 0 <= now - self._now <= max(self._clock.longest_gap, bridge_of(time)):
                self._deadline = 0
        self._now = now
        self._deadline = deadline_after(x, now, self._drift_detected, self._deadline, bounds)
        if 0 < self._deadline <= now:
            self._drift_detected, self._deadline = not self._drift_detected, 0


def heights(high: float | None, low: float | None) -> tuple[float, float]:
    """Checks the two limits, and returns the lower first. One that is not given is infinite."""
    if high is not None:
        require("high", high)
    if low is not None:
        require("low", low, at_most=math.inf if high is None else high)
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


@exact
def breaches(x: Floats, tick: int, _: float, state: Floats, given: Floats, out: Floats) -> None:
    """The state is a place in a ring of recent breaches (1 or 0), their sum, and the ring."""
    at = 2 + int(state[0])
    breach = 1.0 if x[0] < given[0] or x[0] > given[1] else 0.0
    state[0] = state[0] + 1.0 if at + 1 < len(state) else 0.0
    out[0] = state[1] = state[1] + breach - state[at]
    state[at] = breach


class _Breaches(CompiledStep):
    def __init__(self, high: float | None, low: float | None, m: int) -> None:
        self.high, self.low, self.m = high, low, m

    def transform(self, features: int, clock: Clock) -> Transform:
        require_one_number("NOfM", features)
        return Transform(breaches, heights(self.high, self.low), 2 + int(self.m), 1)

    def check(self, clock: Clock) -> None:
        if self.high is None and self.low is None:
            raise ValueError("NOfM needs high, low or both")


@built_in
class NOfM(Chain):
    """An alarm that stands while `n` of the last `m` samples are above `high` or below `low`.

    >>> rule = NOfM(high=2, n=2, m=3)
    >>> [rule.update(x) or rule.drift_detected for x in [3, 0, 3, 0]]
    [False, False, True, False]
    """

    quieter: ClassVar[Mapping[str, int]] = {"high": 1, "low": -1, "n": 1, "m": -1}

    def __init__(
        self, high: float | None = None, low: float | None = None, n: int = 2, m: int = 3
    ) -> None:
        heights(high, low)
        require("m", m, at_least=1, at_most=100_000, whole=True)
        require("n", n, at_least=1, at_most=m, whole=True)
        super().__init__((_Breaches(high, low, m),), Limit(high=n - 0.5))
        self.high, self.low, self.n, self.m = high, low, n, m


class _Repeats(Repeats):
    def transform(self, features: int, clock: Clock) -> Transform:
        require_one_number("Stuck", features)
        return super().transform(features, clock)


@built_in
class Stuck(Chain):
    """An alarm that stands once a sensor has been repeating itself for `on_delay`.

    A repeat is a reading within `tolerance` of the one at which the signal last moved. The delays
    are those of `Limit`, and run from the first repeat.

    >>> rule = Stuck(on_delay=1)
    >>> [rule.update(x) or rule.drift_detected for x in [7, 7, 7, 8]]
    [False, False, True, False]
    """

    quieter: ClassVar[Mapping[str, int]] = {"on_delay": 1, "tolerance": -1, "off_delay": 1}
    lengths = "on_delay", "off_delay"

    def __init__(self, on_delay: Length = 10, tolerance: float = 0, off_delay: Length = 0) -> None:
        limit = Limit(high=0.5, on_delay=on_delay, off_delay=off_delay)
        super().__init__((_Repeats(tolerance),), limit)
        self.on_delay, self.tolerance, self.off_delay = limit.on_delay, tolerance, limit.off_delay

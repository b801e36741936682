"""A bank of limits. A sample that crosses no bound and ends no delay costs three comparisons.

All the bounds are kept in one rising list of *edges*, and each stream remembers between which two
its last value lay. Only the limits whose edges a sample passes are looked at, and those with a
running delay when the earliest of them is due.
"""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from kmstream.compiled import Floats, Ints
from kmstream.detectors.engine.bank import Bank, Signals, checked, grown, until_done
from kmstream.detectors.engine.intrinsics import compile_now
from kmstream.detectors.engine.recursion import Bounds, deadline_after, exact
from kmstream.detectors.timing import NO_BRIDGES, Clock, bridge_of, split_bridges
from kmstream.runs.clock import NEVER
from kmstream.signals import CLEAR, RAISE

# A row of state has the last tick, the earliest deadline, the place among the edges, and the range
# of the limits that may have a deadline. Then come each limit's deadline, and each limit's phase.
NOW, DUE, PLACE, FIRST, STOP, HEAD = range(6)
CALM, STANDING, DONE = range(3)
_NO_DEADLINE = 3 * NEVER  # past any tick and any delay
_SIGNATURE = "i8[:,::1], f8[:,::1], i8[:,::1], f8[::1], i8[::1], i8, b1, "
_SIGNATURE += "i8[::1], f8[:,::1], i8[::1], i8[::1], i8[:,::1]"


def _run(
    state: Ints,
    heights: Floats,  # by limit, the four of `Bounds`
    delays: Ints,  # by limit
    edges: Floats,  # a value is at place p if edges[p] <= value < edges[p + 1]
    owners: Ints,  # the limit of each edge
    longest_gap: int,
    first_only: bool,
    rows: Ints,
    values: Floats,
    ticks: Ints,  # none on the sample clock, where each sample is one tick
    bridges: Ints,  # none if no tick has one
    signals: Ints,  # receives (sample, limit, signal)
) -> int:
    """Returns the count of signals, or -1 at a row that has no state."""
    count, limits = 0, len(heights)
    for i in range(len(rows)):
        if np.uint64(rows[i]) >= np.uint64(len(state)):
            return -1
        stream, x = state[np.uint64(rows[i])], values[i, 0]
        last, place = stream[NOW], stream[PLACE]
        stream[NOW] = now = ticks[i] if len(ticks) else last + 1
        longest = max(longest_gap, bridges[i]) if len(bridges) else longest_gap
        # Unsigned, a step back in time is an outage too: the last time must have been wrong.
        after_outage = np.uint64(now - last) > np.uint64(longest)
        if edges[place] <= x < edges[place + 1] and now < stream[DUE] and not after_outage:
            continue
        first, passed = count, place
        while x < edges[place]:
            place -= 1
        while place + 2 < len(edges) and x >= edges[place + 1]:
            place += 1
        stream[PLACE] = place
        if stream[DUE] == 0 or after_outage:  # nothing is known of any limit
            for limit in range(limits):
                if after_outage:
                    stream[HEAD + limit] = 0
                _time_delay(stream, limit, x, heights, delays)
        else:
            for edge in range(min(place, passed) + 1, max(place, passed) + 1):
                _time_delay(stream, owners[edge], x, heights, delays)
        if stream[DUE] <= now:
            count = _signal_due(stream, limits, first_only, signals, count)
            signals[first:count, 0] = i
            if count + limits > len(signals):
                break
    return count


@exact
def _time_delay(stream: Ints, limit: int, x: float, heights: Floats, delays: Ints) -> None:
    """Starts or stops a limit's delay."""
    phase, given, waits = stream[HEAD + len(heights) + limit], heights[limit], delays[limit]
    if phase != DONE:
        bounds = Bounds(given[0], given[1], given[2], given[3], waits[0], waits[1])
        deadline = deadline_after(x, stream[NOW], phase == STANDING, stream[HEAD + limit], bounds)
        stream[HEAD + limit] = deadline
        if deadline:
            stream[DUE] = min(stream[DUE], deadline)
            stream[FIRST], stream[STOP] = min(stream[FIRST], limit), max(stream[STOP], limit + 1)


@exact
def _signal_due(stream: Ints, limits: int, first_only: bool, signals: Ints, count: int) -> int:
    """Raises or clears each limit whose delay is over, and finds the next deadline."""
    now, due, first, stop = stream[NOW], _NO_DEADLINE, limits, 0
    for limit in range(stream[FIRST], stream[STOP]):
        deadline = stream[HEAD + limit]
        if deadline > now:
            due, first, stop = min(due, deadline), min(first, limit), limit + 1
        elif deadline:
            if stream[HEAD + limits + limit] == STANDING:
                phase, signal = CALM, CLEAR
            else:
                phase, signal = DONE if first_only else STANDING, RAISE
            stream[HEAD + limit], stream[HEAD + limits + limit] = 0, phase
            signals[count, 1], signals[count, 2] = limit, signal
            count += 1
    stream[DUE], stream[FIRST], stream[STOP] = due, first, stop
    return count


@functools.cache
def _kernel(bulk: bool) -> Callable[..., int]:
    return compile_now(_run, "limits", _SIGNATURE, bulk)


class LimitBank(Bank):
    detectors: list[int]

    def __init__(self, bounds: Mapping[int, Bounds], first_only: bool, clock: Clock) -> None:
        self._state: Ints = np.zeros((0, HEAD + 2 * len(bounds)), np.int64)
        # Similar limits wait at the same times, so sorting them keeps the range to look at short.
        self.detectors = sorted(bounds, key=bounds.__getitem__)
        heights = np.array([bounds[detector][:4] for detector in self.detectors], np.float64)
        delays = np.array([bounds[detector][4:] for detector in self.detectors], np.int64)
        # Each edge is the least value on its upper side, and a high bound is on its lower side.
        edges = np.where([False, True, False, True], np.nextafter(heights, np.inf), heights)
        pairs = {(edge, limit) for limit, four in enumerate(edges.tolist()) for edge in four}
        finite = sorted((edge, limit) for edge, limit in pairs if np.isfinite(edge))
        rising, owners = map(np.array, zip((-np.inf, 0), *finite, (np.inf, 0), strict=True))
        self._fixed = heights, delays, rising, owners, clock.longest_gap, first_only
        self._timed = clock.timed
        self._one = np.zeros(1, np.int64), np.zeros((1, 1)), np.zeros(int(clock.timed), np.int64)
        self._signals = np.empty((len(bounds), 3), np.int64)

    def open(self, rows: Ints, size: int) -> None:
        self._state = grown(self._state, size)
        self._state[rows] = 0

    def update(self, row: int, x: float, tick: int | None) -> Signals:
        rows, values, ticks = self._one
        rows[0], values[0, 0] = row, x
        if self._timed:
            ticks[0] = tick or 0
        bridges = np.array([bridge]) if (bridge := bridge_of(tick)) else NO_BRIDGES
        run = _kernel(False)
        count = run(self._state, *self._fixed, rows, values, ticks, bridges, self._signals)
        if not count:
            return ()
        lines = self._signals[: checked(count), 1:].tolist()
        return tuple([(self.detectors[limit], signal) for limit, signal in lines])

    def update_many(self, rows: Ints, values: Floats, ticks: Ints) -> Ints:
        run, limits = _kernel(True), len(self.detectors)
        ticks, bridges = split_bridges(ticks if self._timed else ticks[:0])
        buffer = np.empty((min(4 * len(rows), 1 << 16) + 2 * limits, 3), np.int64)

        def run_from(start: int) -> int:
            rest = rows[start:], values[start:], ticks[start:], bridges[start:]
            return run(self._state, *self._fixed, *rest, buffer)

        index, limit, signal = until_done(run_from, buffer, len(buffer) - limits + 1).T
        return np.array([index, np.take(self.detectors, limit), signal])

    def saved(self, detector: int) -> object:
        return "limit", self._state[:, self._columns(detector)]

    def restore(self, detector: int, state: object, rows: Ints, saved_rows: Ints) -> None:
        match state:
            case ("limit", np.ndarray() as saved):
                # On the sample clock each bank counts from its own start, so deadlines must move.
                then, deadline, phase = saved[saved_rows].T
                now = np.where(self._state[rows, NOW], self._state[rows, NOW], then)
                moved = now, np.where(deadline, deadline - then + now, 0), phase
                self._state[rows[:, None], self._columns(detector)] = np.transpose(moved)
                self._state[rows, DUE] = 0
            case _:
                raise ValueError("the state is not a limit's")

    def _columns(self, detector: int) -> list[int]:
        limit = self.detectors.index(detector)
        return [NOW, HEAD + limit, HEAD + len(self.detectors) + limit]

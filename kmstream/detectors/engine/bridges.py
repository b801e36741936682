"""Finds the gaps between a `Column`'s readings that are longer than `max_gap`, yet no outage.

Only the `Column` sees both the stream's samples and the sensor's readings. It bridges a gap in
which the stream had no outage and the sensor was not silent, and `timing` carries the word on.
"""

import functools
from collections.abc import Callable

import numpy as np

from kmstream.compiled import Bools, Floats, Ints
from kmstream.detectors.engine.bank import checked, grown
from kmstream.detectors.engine.intrinsics import compile_now
from kmstream.detectors.readings import PACE, is_silent, last_reading, note_reading
from kmstream.detectors.timing import Clock, bridge_of, bridged_tick, split_bridges

# A row of state says whether the stream has had an outage since the sensor's last reading. Then
# come the stream's pace and the sensor's.
HAD_OUTAGE, STREAM, SENSOR = 0, 1, 1 + PACE
_SIGNATURE = "f8[:,::1], i8, i8[::1], b1[::1], i8[::1], i8[::1]"


def _run(
    state: Floats, max_gap: int, rows: Ints, is_read: Bools, ticks: Ints, bridges: Ints
) -> int:
    """Replaces the bridges of any `Column` further in front with its own.

    Returns how many there are, or -1 at a row that has no state.
    """
    count = 0
    for i in range(len(rows)):
        if np.uint64(rows[i]) >= np.uint64(len(state)):
            return -1
        row, tick = state[np.uint64(rows[i])], ticks[i]
        stream, sensor = row[STREAM:], row[SENSOR:]
        if not 0 <= tick - last_reading(stream) <= max(max_gap, bridges[i]):
            row[HAD_OUTAGE] = 1.0
        note_reading(stream, tick)
        bridges[i] = 0
        if is_read[i]:
            gap = tick - last_reading(sensor)
            if gap > max_gap and not row[HAD_OUTAGE] and not is_silent(sensor, tick, max_gap):
                bridges[i] = gap
                count += 1
            note_reading(sensor, tick)
            row[HAD_OUTAGE] = 0.0
    return count


@functools.cache
def _kernel(bulk: bool) -> Callable[..., int]:
    return compile_now(_run, "bridges", _SIGNATURE, bulk)


class Bridges:
    """Gives the ticks of a stream's samples as what stands behind a `Column` is to get them.

    Row 0 is open from the start, which is all that a single stream needs.
    """

    def __init__(self, clock: Clock) -> None:
        self._max_gap = clock.longest_gap
        self._one = tuple(np.zeros(1, kind) for kind in (np.int64, bool, np.int64, np.int64))
        self.state: Floats = np.zeros((1, SENSOR + PACE))

    def open(self, rows: Ints, size: int) -> None:
        self.state = grown(self.state, size)
        self.state[rows] = 0.0

    def run(self, rows: Ints, is_read: Bools, ticks: Ints) -> Ints:
        ticks, bridges = split_bridges(ticks)
        bridges = bridges if len(bridges) else np.zeros(len(rows), np.int64)
        count = checked(_kernel(True)(self.state, self._max_gap, rows, is_read, ticks, bridges))
        return np.column_stack([ticks, bridges]) if count else ticks

    def run_one(self, row: int, has_reading: bool, tick: int) -> int:
        rows, is_read, ticks, bridges = self._one
        rows[0], is_read[0], ticks[0], bridges[0] = row, has_reading, tick, bridge_of(tick)
        checked(_kernel(False)(self.state, self._max_gap, rows, is_read, ticks, bridges))
        return bridged_tick(int(tick), bridges.item(0))

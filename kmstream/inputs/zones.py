"""Local times: where a zone puts them, and which of autumn's two equal hours a row means.

Times are epoch microseconds. A wall time is what a local clock shows, counted as if it were UTC.
"""

import bisect
import itertools
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from kmstream.compiled import Bools, Ints
from kmstream.inputs.options import option

NO_TIME = -(2**62)
_HOUR = 3600 * 10**6
_WEEKS = range(-2_208_988_800, 4_102_444_800, 7 * 86_400)  # in seconds, from 1900 to 2100
_NEIGHBOURS = 20  # This many rows before and after the repeated hour show a sparse table's order.


class Era(NamedTuple):
    """A stretch in which a zone's clocks are not changed."""

    start: int
    offset: int
    abbreviation: str


class Zone:
    def __init__(self, rules: ZoneInfo) -> None:
        self.rules, self.eras = rules, list(_eras(rules))
        starts = np.array([era.start for era in self.eras[1:]], np.int64)
        self._offsets = np.array([era.offset for era in self.eras])
        # At each change the clocks jump from one of these wall times to the other.
        self._before, self._after = starts + self._offsets[:-1], starts + self._offsets[1:]

    def place(self, walls: Ints) -> tuple[Ints, Ints]:
        """Returns each wall time's first and second meaning, which differ in a repeated hour."""
        # A time that spring skips is from a clock that has not yet been put forward.
        first = self._moved(walls, np.maximum(self._before, self._after))
        return first, self._moved(walls, self._after)

    def _moved(self, walls: Ints, changes: Ints) -> Ints:
        low, high = np.searchsorted(changes, [walls.min(), walls.max()], "right")
        if low == high and walls.min() > NO_TIME:
            return walls - int(self._offsets[low])
        offsets = self._offsets[np.searchsorted(changes, walls, "right")]
        return np.where(walls == NO_TIME, NO_TIME, walls - offsets)

    def near_repeats(self, walls: Ints, repeated: Bools) -> Bools:
        """Finds the rows that lie in a repeated hour, or beside one in time or in the table."""
        near, goes_back = np.zeros(len(walls), bool), self._after < self._before
        starts, ends = self._after[goes_back] - _HOUR, self._before[goes_back] + _HOUR
        within = (starts <= walls.max()) & (ends >= walls.min())
        for start, end in zip(starts[within], ends[within], strict=True):
            near |= (walls >= start) & (walls <= end)
        if repeated.any():
            reach = np.ones(2 * _NEIGHBOURS + 1)
            near |= np.convolve(repeated, reach)[_NEIGHBOURS:-_NEIGHBOURS] > 0
        return near


@cache
def zone_named(name: str) -> Zone:
    try:
        return Zone(ZoneInfo(name))
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == name.lower():
                return Zone(ZoneInfo(known))
    raise ValueError(f"{option('timezone', name)} names no zone, as Europe/Berlin or UTC does")


def _eras(rules: ZoneInfo) -> Iterator[Era]:
    """zoneinfo does not list a zone's changes, so they are sought week by week."""

    def clock(second: int) -> tuple[int, str]:
        local = rules.fromutc(datetime(1970, 1, 1, tzinfo=rules) + timedelta(seconds=second))
        return round((local.utcoffset() or timedelta()).total_seconds() * 1e6), local.tzname() or ""

    shown = clock(_WEEKS[0])
    yield Era(NO_TIME, *shown)
    for start, end in itertools.pairwise(_WEEKS):
        if (later := clock(end)) != shown:
            shown, seconds = later, range(start, end + 1)
            change = bisect.bisect_left(seconds, True, key=lambda second: clock(second) == shown)
            yield Era(seconds[change] * 10**6, *shown)


def settled(zone: Zone, walls: Ints, streams: Ints, tables: Ints) -> tuple[Ints, Ints]:
    """Returns the earliest and the latest that each time can mean, given the order of the rows.

    `walls` has a row for each of the tables' rows near a repeated hour, with its time, and its end
    if there are ends. No stream is in two tables.
    """
    earliest, latest = (times.reshape(walls.shape) for times in zone.place(walls.ravel()))
    shifts = latest - earliest
    # A stream's own rows tell best. In a sparse log, the other streams' rows may tell the rest.
    for groups, width in (streams, walls.shape[1]), (tables, 1):
        order = np.argsort(groups, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if (earliest[rows] == latest[rows]).all():
                continue
            rising = rows[::-1] if _is_falling(walls[rows, 0], shifts[rows, 0]) else rows
            cells = (rising[:, None] * walls.shape[1] + np.arange(width)).ravel()
            cells = cells[walls.flat[cells] != NO_TIME]
            for first, second in _passes(walls.flat[cells], shifts.flat[cells]):
                latest.flat[cells[first]] = earliest.flat[cells[first]]
                earliest.flat[cells[second]] = latest.flat[cells[second]]
    if walls.shape[1] > 1:  # Nothing ends before it starts.
        np.copyto(earliest[:, 1], latest[:, 1], where=earliest[:, 1] < earliest[:, 0])
        ends_before = (latest[:, 1] != NO_TIME) & (latest[:, 1] < latest[:, 0])
        np.copyto(latest[:, 0], earliest[:, 0], where=ends_before)
    return earliest, latest


def _inner_steps(walls: Ints, shifts: Ints) -> Bools:
    """Finds the steps from one row to the next that stay within one repeated hour."""
    return (shifts[:-1] > 0) & (shifts[1:] > 0) & (abs(np.diff(walls)) < shifts[1:])


def _is_falling(walls: Ints, shifts: Ints) -> bool:
    signs = np.sign(np.diff(walls))
    return bool((signs[~_inner_steps(walls, shifts)].sum() or signs.sum()) < 0)


def _passes(walls: Ints, shifts: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yields the indices of the first and the second pass through each hour where the clock shows
    that it was put back. The times are in rising order, and `shifts` is 0 outside such hours.
    """
    steps, inner = np.diff(walls), _inner_steps(walls, shifts)
    # Rows that are out of order elsewhere may be so in the repeated hour too.
    disorder = -2 * steps[~inner].min(initial=0)
    is_hourly = len(steps) > 1 and steps[~inner].all() and shifts.max() in steps
    for hour in np.split(np.arange(len(walls)), np.flatnonzero(~inner) + 1):
        if len(hour) < 2:
            continue
        goes_back = steps[hour[:-1]] < -disorder
        if len(hour) == 2 and is_hourly and not disorder:
            goes_back = steps[hour[:-1]] <= 0  # With a row an hour, one time comes twice.
        if np.count_nonzero(goes_back) == 1:
            cut = goes_back.argmax() + 1
            yield hour[:cut], hour[cut:]

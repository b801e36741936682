"""Local times: where a zone puts them, and which of autumn's two equal hours a row means.

Times are epoch microseconds. A wall time is what a local clock shows, counted as if it were UTC.
"""

from collections.abc import Iterator
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from kmstream.compiled import Bools, Ints
from kmstream.inputs.options import option
from kmstream.runs.clock import eras_of

NO_TIME = -(2**62)
_HOUR = 3600 * 10**6
_NEIGHBOURS = 20  # This many rows before and after the repeated hour show a sparse table's order.


class Zone:
    def __init__(self, rules: ZoneInfo) -> None:
        self.rules, self.eras = rules, list(eras_of(rules))
        starts = np.array([era.start for era in self.eras[1:]], np.int64)
        self._offsets = np.array([era.offset for era in self.eras])
        # At each change the clocks jump from one of these wall times to the other.
        self._before, self._after = starts + self._offsets[:-1], starts + self._offsets[1:]

    def offsets_at(self, times: Ints) -> Ints:
        starts = [era.start for era in self.eras[1:]]
        return np.asarray(self._offsets[np.searchsorted(starts, times, "right")])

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


def settled(zone: Zone, walls: Ints, streams: Ints, tables: Ints) -> tuple[Ints, Ints]:
    """Returns the earliest and the latest that each time can mean, given the order of the rows.

    `walls` has a row for each of the tables' rows near a repeated hour, with its time, and its end
    if there are ends. No stream is in two tables.
    """
    earliest, latest = (times.reshape(walls.shape) for times in zone.place(walls.ravel()))
    shifts = latest - earliest
    width = walls.shape[1]

    def follow(rows: Ints, columns: int) -> None:
        """Goes through these rising rows' times, and with two columns through their ends too."""
        cells = (rows[:, None] * width + np.arange(columns)).ravel()
        cells = cells[walls.flat[cells] != NO_TIME]
        for first, second in _passes(walls.flat[cells], shifts.flat[cells]):
            (row, column), next_row = divmod(cells[first[-1]], width), cells[second[0]] // width
            if column and walls[next_row, 0] >= walls[row, 0]:
                continue  # A start before the last end may only mean that the two overlap.
            latest.flat[cells[first]] = earliest.flat[cells[first]]
            earliest.flat[cells[second]] = latest.flat[cells[second]]

    for table in _grouped(np.arange(len(walls)), tables):
        direction = _direction(walls[table, 0], shifts[table, 0], 0)
        # A stream's own rows tell best. In a sparse log, the other streams' rows may tell the rest.
        for rows in _grouped(table, streams):
            if shifts[rows].any():
                rising = rows[:: _direction(walls[rows, 0], shifts[rows, 0], direction)]
                for columns in range(1, width + 1):
                    follow(rising, columns)
        follow(table[::direction], 1)
    if width > 1:  # Nothing ends before it starts.
        np.copyto(earliest[:, 1], latest[:, 1], where=earliest[:, 1] < earliest[:, 0])
        ends_before = (latest[:, 1] != NO_TIME) & (latest[:, 1] < latest[:, 0])
        np.copyto(latest[:, 0], earliest[:, 0], where=ends_before)
    return earliest, latest


def _grouped(rows: Ints, keys: Ints) -> list[Ints]:
    rows = rows[np.argsort(keys[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1)


def _inner_steps(walls: Ints, shifts: Ints) -> Bools:
    """Finds the steps from one row to the next that stay within one repeated hour."""
    return (shifts[:-1] > 0) & (shifts[1:] > 0) & (abs(np.diff(walls)) < shifts[1:])


def _direction(walls: Ints, shifts: Ints, usual: int) -> int:
    """Returns 1 for rising times and -1 for falling. Steps in a repeated hour count last."""
    signs = np.sign(np.diff(walls))
    return -1 if (signs[~_inner_steps(walls, shifts)].sum() or usual or signs.sum()) < 0 else 1


def _passes(walls: Ints, shifts: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yields the indices of the two passes through each hour in which the times go back once.

    The times are otherwise rising, and `shifts` is 0 outside repeated hours.
    """
    steps, inner = np.diff(walls), _inner_steps(walls, shifts)
    # Rows that are out of order elsewhere may be so in the repeated hour too.
    disorder = -2 * steps[~inner].min(initial=0)
    is_hourly = len(steps) > 1 and steps[~inner].all() and shifts.max() in steps
    repeated = np.flatnonzero(shifts)
    for hour in np.split(repeated, np.flatnonzero(~inner[repeated[:-1]]) + 1):
        goes_back = steps[hour[:-1]] < -disorder
        if len(hour) == 2 and is_hourly and not disorder:
            goes_back = steps[hour[:-1]] <= 0  # With a row an hour, one time comes twice.
        if np.count_nonzero(goes_back) == 1:
            cut = goes_back.argmax() + 1
            yield hour[:cut], hour[cut:]

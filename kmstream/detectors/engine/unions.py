"""Joins the signals of the members of unions, which run in other banks as detectors of their own.

It follows `AnyOf`: a union's flag is up while any member's is. A member that has failed is left
out, so that it cannot silence the others, and the union pauses only while all have failed.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kmstream.compiled import Bools, Ints, inlined, kernel
from kmstream.detectors.engine.bank import Bank, Failures, Signals, checked, grown
from kmstream.signals import ALARM, CLEAR, PAUSE, RAISE, RESUME

# A row of state says whether its last sample brought a pulse. The phases of the members follow,
# and then those of the unions.
_HAS_PULSE, _HEAD = 0, 1
_CALM, _STANDING, _PULSED, _PAUSED, _DONE = range(5)


class Union(NamedTuple):
    members: Sequence[int]
    is_level: bool


class _Table(NamedTuple):
    """Union `u` has the members in the columns from `bounds[u]` to `bounds[u + 1]`."""

    detectors: Ints  # by union
    are_levels: Bools
    bounds: Ints
    columns: Ints  # by detector: its column, if it is a member
    first_only: bool


@kernel
def _join(state: Ints, table: _Table, rows: Ints, signals: Ints, joined: Ints) -> int:
    """Takes and gives lines of sample, detector and signal, in the order of the samples.

    Returns the count of joined lines, or -1 at a row that has no state.
    """
    count = line = 0
    for index, row in enumerate(rows):
        if np.uint64(row) >= np.uint64(len(state)):
            return -1
        if not (state[row, _HAS_PULSE] or (line < len(signals) and signals[line, 0] == index)):
            continue
        stream, first = state[row], count
        for column in range(_HEAD, table.bounds[-1]):
            if stream[column] == _PULSED:
                stream[column] = _CALM
        stream[_HAS_PULSE] = 0
        while line < len(signals) and signals[line, 0] == index:
            phase = _phase_after(signals[line, 2])
            stream[table.columns[signals[line, 1]]] = phase
            stream[_HAS_PULSE] |= phase == _PULSED
            line += 1
        for union in range(len(table.detectors)):
            count = _follow_members(stream, table, union, joined, count)
        for new in range(first, count):
            joined[new, 0] = index
    return count


@inlined
def _phase_after(signal: int) -> int:
    if signal == RAISE:
        return _STANDING
    if signal == ALARM:
        return _PULSED
    return _PAUSED if signal == PAUSE else _CALM


@kernel
def _follow_members(stream: Ints, table: _Table, union: int, joined: Ints, count: int) -> int:
    """Moves a union to the phase that its members give it, and writes its signals."""
    column, detector = table.bounds[-1] + union, table.detectors[union]
    before, phase = stream[column], _PAUSED
    if before == _DONE:
        return count
    for member in range(table.bounds[union], table.bounds[union + 1]):
        if stream[member] == _STANDING or stream[member] == _PULSED:
            phase = _STANDING
        elif stream[member] == _CALM and phase == _PAUSED:
            phase = _CALM
    if (before == _PAUSED) != (phase == _PAUSED):
        count = _write(joined, count, detector, PAUSE if phase == _PAUSED else RESUME)
    if phase == _STANDING and before != _STANDING:
        count = _write(joined, count, detector, RAISE if table.are_levels[union] else ALARM)
        if table.first_only:
            phase = _DONE
        elif not table.are_levels[union]:
            phase = _CALM
    elif phase == _CALM and before == _STANDING:
        count = _write(joined, count, detector, CLEAR)
    stream[column] = phase
    return count


@inlined
def _write(joined: Ints, count: int, detector: int, signal: int) -> int:
    joined[count, 1], joined[count, 2] = detector, signal
    return count + 1


class UnionBank(Bank):
    """`behind` runs the members, and any other detectors, whose signals pass through."""

    def __init__(self, unions: Mapping[int, Union], behind: Bank, first_only: bool) -> None:
        self._unions, self._behind = unions, behind
        members = [member for union in unions.values() for member in union.members]
        self.detectors = {*behind.detectors, *unions} - {*members}
        columns = np.zeros(max(behind.detectors) + 1, np.int64)
        columns[members] = _HEAD + np.arange(len(members))
        bounds = np.cumsum([_HEAD, *(len(union.members) for union in unions.values())])
        are_levels = np.array([union.is_level for union in unions.values()])
        self._table = _Table(np.array(list(unions)), are_levels, bounds, columns, first_only)
        self._state: Ints = np.zeros((0, bounds[-1] + len(unions)), np.int64)

    def open(self, rows: Ints, size: int) -> None:
        self._behind.open(rows, size)
        self._state = grown(self._state, size)
        self._state[rows] = 0

    def close(self, row: int) -> None:
        self._behind.close(row)

    def update(self, row: int, x: Any, tick: int | None = None) -> Signals:
        signals = self._behind.update(row, x, tick)
        if not (signals or self._state.item(row, _HAS_PULSE)):
            return ()
        lines = np.array([(0, *signal) for signal in signals], np.int64).reshape(-1, 3)
        _, *joined = self._joined(np.array([row]), lines.T).tolist()
        return tuple(sorted(zip(*joined, strict=True)))

    def update_many(self, rows: Ints, values: Any, ticks: Ints) -> Ints:
        return self._joined(rows, self._behind.update_many(rows, values, ticks))

    def _joined(self, rows: Ints, signals: Ints) -> Ints:
        is_member = self._table.columns[signals[1]] > 0
        lines = signals.T[is_member]
        lines = np.ascontiguousarray(lines[np.argsort(lines[:, 0], kind="stable")])
        # A member's signal gives at most a raise and a clear. A pulse of an earlier batch may end.
        with_pulse = set(rows[self._state[rows, _HAS_PULSE] > 0].tolist())
        joined = np.empty((2 * len(lines) + len(with_pulse) * len(self._unions), 3), np.int64)
        count = checked(_join(self._state, self._table, rows, lines, joined))
        return np.concatenate([signals[:, ~is_member], joined[:count].T], axis=1)

    def failures(self) -> Failures:
        failures = self._behind.failures()
        for detector, union in self._unions.items():
            counts, errors = zip(*(failures.pop(m, (0, None)) for m in union.members), strict=True)
            failures[detector] = sum(counts), next(filter(None, errors), None)
        return failures

    def saved(self, detector: int) -> object:
        """Of a union, this is only the phases. Its members are saved as detectors of their own."""
        if detector not in self._unions:
            return self._behind.saved(detector)
        return self._state[:, self._columns(detector)]

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        if detector not in self._unions:
            self._behind.restore(detector, state, rows, saved_rows)
            return
        phases = state[saved_rows]
        self._state[rows[:, None], self._columns(detector)] = phases
        self._state[rows, _HAS_PULSE] |= (phases == _PULSED).any(axis=1)

    def _columns(self, detector: int) -> list[int]:
        union, bounds = list(self._unions).index(detector), self._table.bounds
        return [*range(bounds[union], bounds[union + 1]), bounds[-1] + union]

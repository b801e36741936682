"""The hold, which stands in front of what takes vectors, and deals with sensors that are blank.

For what joins sensors it fills in each one's last reading, or NaN if it is silent. For a step that
takes each column on its own it fills in nothing, and only marks the silent ones with inf.

What watches how sensors move together would take a dying sensor's stale reading for a fault, long
before the sensor is silent. So it has a `grace`: it gets NaN once a sensor has missed that many
samples more than it has lately been missing.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kmstream.compiled import Floats, Ints
from kmstream.detectors.engine.bank import Bank, Failures, Signals, checked, grown
from kmstream.detectors.engine.intrinsics import compile_now
from kmstream.detectors.engine.recursion import exact, rare
from kmstream.detectors.readings import PACE, is_silent, note_reading
from kmstream.detectors.timing import Clock, split_bridges

# A row of state has a count of samples, and whether one has had a blank. Then come each sensor's
# last reading, each one's pace, how many samples each has missed, and its longest gap of late in
# samples. Until the first blank, the first pace serves for them all.
COUNT, IS_APART, HEAD = range(3)
_MEMORY = 256  # readings, over which a long gap is forgotten
_NO_TICKS = np.zeros(0, np.int64)
_SIGNATURE = "f8[:,::1], i8, b1, f8, b1, i8[::1], f8[:,::1], i8[::1]"


def _run(
    state: Floats,
    max_gap: int,
    joins: bool,
    grace: float,
    may_write: bool,
    rows: Ints,
    values: Floats,
    ticks: Ints,  # with none, gaps are counted in the samples that come
) -> int:
    """Returns how many samples it took, or -1 at a row that has no state.

    Unless it may write to the values, it stops in front of the first blank.
    """
    features = values.shape[1]
    for i in range(len(rows)):
        if np.uint64(rows[i]) >= np.uint64(len(state)):
            return -1
        stream, x = state[np.uint64(rows[i])], values[i]
        has_blank = False
        for k in range(features):
            has_blank |= x[k] - x[k] != 0.0
        if has_blank and not may_write:
            return i
        tick = ticks[i] if len(ticks) else int(stream[COUNT])
        stream[COUNT] += 1.0
        if has_blank or stream[IS_APART]:
            _hold_each(stream, x, tick, max_gap, joins, grace)
        else:
            _hold_all(stream[HEAD:], x, tick)
    return len(rows)


@exact
def _hold_all(last: Floats, x: Floats, tick: int) -> None:
    for k in range(len(x)):
        last[k] = x[k]
    note_reading(last[len(x) :], tick)


@rare
def _hold_each(
    stream: Floats, x: Floats, tick: int, max_gap: int, joins: bool, grace: float
) -> None:
    last, paces = stream[HEAD:], stream[HEAD + len(x) : -2 * len(x)]
    missed, longest = stream[-2 * len(x) :], stream[-len(x) :]
    if not stream[IS_APART]:
        stream[IS_APART] = 1.0
        for at in range(PACE, len(paces)):
            paces[at] = paces[at - PACE]
        for k in range(len(x)):
            longest[k] = 1.0 if stream[COUNT] > 2.0 else 0.0  # with one reading, no gap is known
    for k in range(len(x)):
        pace = paces[k * PACE :]
        was_silent = is_silent(pace, tick, max_gap)
        missed[k] += 1.0
        if x[k] - x[k] == 0.0:
            if not was_silent:
                longest[k] = max(missed[k], longest[k] + (missed[k] - longest[k]) / _MEMORY)
            last[k], missed[k] = x[k], 0.0
            note_reading(pace, tick)
        elif was_silent:
            x[k] = np.nan if joins else np.inf
        else:
            is_overdue = longest[k] > 0.0 and missed[k] + 0.5 >= longest[k] + grace
            x[k] = last[k] if joins and not is_overdue else np.nan


@functools.cache
def _kernel(bulk: bool) -> Callable[..., int]:
    return compile_now(_run, "hold", _SIGNATURE, bulk)


class Hold:
    """On the sample clock it heeds indices only if it `has_indices`, whatever ticks it is given."""

    def __init__(
        self, features: int, clock: Clock, joins: bool, has_indices: bool, grace: float = math.inf
    ) -> None:
        self._fixed = clock.shortest_silence, joins, float(grace)
        self._has_ticks = clock.timed or has_indices
        self._one = np.zeros(1, np.int64), np.zeros((1, features)), np.zeros(1, np.int64)
        self.state: Floats = np.zeros((0, HEAD + features * (3 + PACE)))

    def open(self, rows: Ints, size: int) -> None:
        self.state = grown(self.state, size)
        self.state[rows] = 0.0

    def run(self, rows: Ints, values: Floats, ticks: Ints) -> Floats:
        """The values themselves if they have no blank, and otherwise a copy that is filled in."""
        run = functools.partial(_kernel(True), self.state, *self._fixed)
        ticks = split_bridges(ticks)[0] if self._has_ticks else _NO_TICKS
        if (done := checked(run(False, rows, values, ticks))) < len(rows):
            values = values.copy()
            checked(run(True, rows[done:], values[done:], ticks[done:]))
        return values

    def run_one(self, row: int, x: Floats, tick: int | None) -> Floats:
        rows, values, ticks = self._one
        rows[0], values[0], ticks[0] = row, x, tick or 0
        ticks = ticks if self._has_ticks and tick is not None else _NO_TICKS
        checked(_kernel(False)(self.state, *self._fixed, True, rows, values, ticks))
        return values[0].copy()  # type: ignore[no-any-return]


def hold_of_one_stream(
    features: int, clock: Clock, joins: bool, has_indices: bool, grace: float = math.inf
) -> Hold:
    hold = Hold(features, clock, joins, has_indices, grace)
    hold.open(np.arange(1), 1)
    return hold


class HoldBank(Bank):
    """A hold and the bank behind it, whose detectors share it as they would share a step."""

    def __init__(self, hold: Hold, behind: Bank) -> None:
        self._hold, self._behind, self.detectors = hold, behind, behind.detectors

    def open(self, rows: Ints, size: int) -> None:
        self._hold.open(rows, size)
        self._behind.open(rows, size)

    def close(self, row: int) -> None:
        self._behind.close(row)

    def update(self, row: int, x: Floats, tick: int | None) -> Signals:
        return self._behind.update(row, self._hold.run_one(row, x, tick), tick)

    def update_many(self, rows: Ints, values: Floats, ticks: Ints) -> Ints:
        return self._behind.update_many(rows, self._hold.run(rows, values, ticks), ticks)

    def failures(self) -> Failures:
        return self._behind.failures()

    def saved(self, detector: int) -> object:
        return "hold", self._hold.state, self._behind.saved(detector)

    def restore(self, detector: int, state: Any, rows: Ints, saved_rows: Ints) -> None:
        match state:
            case (str(), np.ndarray() as held, behind):
                self._behind.restore(detector, behind, rows, saved_rows)
                self._hold.state[rows] = held[saved_rows]
            case _:  # formats 1 and 2 had no hold
                self._behind.restore(detector, state, rows, saved_rows)

"""Takes samples past the detectors and into the ledger, one at a time or in bulk."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kmstream.compiled import Bools, Ints, kernel
from kmstream.detectors.readings import Readings
from kmstream.monitor.rows import Name
from kmstream.monitor.running import holds_on, judged, stopped_at
from kmstream.monitor.samples import (
    AnyValues,
    NumberedSamples,
    SampleColumns,
    read_samples,
    sample,
    selected,
)
from kmstream.monitor.streams import Streams
from kmstream.runs import clock, queries
from kmstream.runs.clock import Place
from kmstream.runs.inbox import admit
from kmstream.runs.interrupts import uninterrupted
from kmstream.runs.ledger import CHUNK, NO_STOPS, NO_TICKS, ask_for_memory
from kmstream.runs.log import Signals
from kmstream.signals import is_alarm

# A record for each alarm: the `index` of its sample in the batch, the `detector`'s number, and
# `at`, which is the sample's index in its stream or its epoch seconds.
Alarms = np.recarray[tuple[int], np.dtype[np.void]]


class Fed(NamedTuple):
    """What came of feeding some samples. The first two lists have an array for each part."""

    alarms: list[Ints]  # three lines: the samples' indices, the detectors and the positions
    dropped: list[Ints]  # the indices of the samples that were out of order
    misdated: list[int]  # the rows whose last sample from before was dropped for its time

    @classmethod
    def nothing(cls) -> "Fed":
        return cls([np.zeros((3, 0), np.int64)], [NO_TICKS], [])


class Feeder:
    """In bulk it takes the lock only around the ledger's steps, and not while the detectors run.

    A caller that wants no reader to see part of its samples holds the lock throughout.
    """

    def __init__(self, streams: Streams) -> None:
        self._streams, self._ledger, self._banks = streams, streams.ledger, streams.banks
        self._lock, self._inbox, self._timed = streams.lock, streams.inbox, streams.settings.timed
        self._condition, self._sensors = streams.settings.condition, streams.sensors
        self._open_rows = streams.rows.open
        # A detector that measures time needs each sample's index on the sample clock.
        self._needs_indices = self._banks is not None and self._banks.uses_time and not self._timed
        self.listener: Callable[[NumberedSamples], None] | None = None  # hears what is fed in bulk

    def feed_one(self, stream: Name, x: Any, time: Place | None) -> tuple[str, ...]:
        """Returns the names of the detectors that alarmed."""
        sensors = None
        if type(x) is not float or x - x:  # only a finite float less itself is 0
            x = sample(x)
            if not (x is None or isinstance(x, (int, float))):
                sensors = self._sensors
        tick = clock.time_tick(time) if self._timed else None
        if tick is None and time is not None:
            raise ValueError('samples carry times only with clock="time"')
        condition, banks, inbox = self._condition, self._banks, self._inbox
        holds = None if condition is None else holds_on(condition, x)
        with self._lock:
            row = self._open_rows.get(stream)
            if row is None:
                times = None if time is None else [time]
                self.check(read_samples(stream, [x], times, None, self._timed))
                row = self._streams.open(stream)
            if tick is not None and inbox.drops(row, tick):
                return ()
            if sensors and not (self._timed or self._needs_indices):
                inbox.flush()  # It can number its samples only from when it is empty.
                self._needs_indices = True
            place = inbox.next_index(row) if self._needs_indices else tick
            is_stopped = condition is not None and inbox.is_stopped(row, holds)
            if x is None or is_stopped or banks is None:
                signals: Sequence[tuple[int, int]] = ()
            else:
                signals = banks.update(row, x, place)
            inbox.add(row, x is not None, tick, signals)
            if sensors and place is not None:
                sensors.take_one(row, x, place, not is_stopped)
        if not signals:
            return ()
        names = self._streams.detector_names
        return tuple([names[detector] for detector, signal in signals if is_alarm(signal)])

    def check(self, samples: SampleColumns) -> None:
        """Raises if the detectors cannot take these samples."""
        if not samples.present.any():
            return
        values = samples.values
        if isinstance(values, list) and not samples.present.all():
            values = selected(values, np.flatnonzero(samples.present))

        def rows() -> Ints:
            return samples.spread(self._streams.rows.expected(samples.names))[samples.present]

        self.check_values(values, rows, is_judged=samples.running is not None)

    def check_values(
        self, values: AnyValues, rows: Callable[[], Ints], is_judged: bool = False
    ) -> None:
        """Few detectors need the samples' rows for their check, so those are found on demand."""
        if self._condition and not is_judged:
            judged(self._condition, values)
        if self._banks is not None:
            with self._lock:
                self._banks.check(values, rows)

    def feed(self, samples: SampleColumns, rows: Ints | None = None, believe: bool = False) -> Fed:
        """Takes checked samples. `rows` are those of their names, if the caller has them."""
        with self._lock:
            rows = samples.spread(self._streams.open_many(samples.names) if rows is None else rows)
            self._inbox.flush()
        fed = Fed.nothing()
        for start in range(0, len(rows), CHUNK):
            part: slice | Ints = slice(start, start + CHUNK)
            ask_for_memory(len(rows[part]))
            with uninterrupted(firm=False):  # so that all that the detectors see is counted
                if len(samples.ticks):
                    with self._lock:
                        in_order, misdated = admit(
                            self._ledger, rows[part], samples.ticks[part], believe
                        )
                    fed.misdated.extend(misdated.tolist())
                    if not in_order.all():
                        part = start + np.flatnonzero(in_order)
                        fed.dropped.append(start + np.flatnonzero(~in_order))
                alarms = self._feed_in_order(rows[part], samples, part)
            alarms[0] = _in_whole(part, alarms[0])
            fed.alarms.append(alarms)
        return fed

    def alarms(self, fed: Fed) -> Alarms:
        index, detector, positions = np.concatenate(fed.alarms, axis=1)
        at = queries.shown(self._ledger, positions)
        alarms = np.empty(len(at), [("index", np.int64), ("detector", np.int64), ("at", at.dtype)])
        alarms["index"], alarms["detector"], alarms["at"] = index, detector, at
        return alarms.view(np.recarray)

    def _feed_in_order(self, rows: Ints, samples: SampleColumns, part: slice | Ints) -> Ints:
        ledger, values = self._ledger, selected(samples.values, part)
        present, ticks = samples.present[part], samples.ticks[part]
        if self._needs_indices and not len(ticks):
            ticks = np.empty_like(rows)
            _number(rows, ledger.log.streams["next"].copy(), ticks)
        stopped = self._stopped(rows, samples, part)
        given = present & ~stopped if len(stopped) else present
        index, detector, signal = signals = self._detect(rows, values, given, ticks)

        def names(indices: Ints) -> list[Name]:
            return samples.streams(_in_whole(part, indices))

        with self._lock:
            positions = ledger.add_samples(rows, present, ticks, signals, stopped)
            if self._sensors:
                self._sensors.take(
                    rows, values, ticks if self._timed else positions, present, stopped
                )
            first, ledger.taken = ledger.taken, ledger.taken + len(rows)
            if self.listener and len(rows):
                places = clock.epoch_microseconds(ticks) if self._timed else positions.copy()
                kept = values.dicts() if isinstance(values, Readings) else values
                self.listener(NumberedSamples(first, ledger.serials_of(rows), names, places, kept))
        alarmed = is_alarm(signal)
        return np.array([index[alarmed], detector[alarmed], positions[index[alarmed]]])

    def _stopped(self, rows: Ints, samples: SampleColumns, part: slice | Ints) -> Bools:
        """Tells which samples come while their streams are not running, if streams can stop."""
        if self._condition is None:
            return NO_STOPS
        if samples.running is not None:
            answers = samples.running[part].astype(np.int8)
        elif samples.present[part].any():
            answers = judged(self._condition, selected(samples.values, part))
        else:  # Missing samples have no shape to go by.
            answers = judged(self._condition, [None] * len(rows))
        with self._lock:
            return stopped_at(self._ledger.log.streams, rows, answers)

    def _detect(self, rows: Ints, values: AnyValues, is_given: Bools, ticks: Ints) -> Signals:
        """No sample reaches a detector if it is missing, or if its stream is stopped."""
        if self._banks is None or not is_given.any():
            return NO_TICKS, NO_TICKS, NO_TICKS
        if is_given.all():
            return self._banks.update_many(rows, values, ticks)
        given = np.flatnonzero(is_given)
        index, detector, signal = self._banks.update_many(
            rows[given], selected(values, given), ticks[given] if len(ticks) else ticks
        )
        return given[index], detector, signal


def _in_whole(part: slice | Ints, indices: Ints) -> Ints:
    """Turns indices in a part of a batch into indices in the whole."""
    return indices + part.start if isinstance(part, slice) else part[indices]


@kernel
def _number(rows: Ints, following: Ints, indices: Ints) -> None:
    for index, row in enumerate(rows):
        indices[index] = following[row]
        following[row] += 1

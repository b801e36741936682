"""Samples in bulk: from columns, past the detectors, into the ledger."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from kmstream.compiled import Ints, kernel
from kmstream.detectors.readings import guarded, is_blank
from kmstream.monitor import columns, samples
from kmstream.monitor.batch import Alarms, Batch, RowError
from kmstream.monitor.columns import AnyColumn
from kmstream.monitor.rows import Name, checked_name
from kmstream.monitor.samples import NumberedSamples, SampleColumns, Values, selected
from kmstream.monitor.streams import Streams
from kmstream.runs import clock, queries
from kmstream.runs.interrupts import uninterrupted
from kmstream.runs.ledger import CHUNK, NO_TICKS, ask_for_memory
from kmstream.runs.log import Signals
from kmstream.runs.misdated import admit
from kmstream.signals import is_alarm


class FedStreams(Streams):
    """It has no detectors: a subclass gives `_check_values` and `_detect`."""

    on_samples: Callable[[NumberedSamples], None] | None = None
    _needs_indices = False  # whether `_detect` is to get ticks on the sample clock too

    @property
    def taken(self) -> int:
        """How many samples have been taken in bulk."""
        return self._ledger.taken

    def update_many(
        self,
        streams: Name | AnyColumn,
        values: AnyColumn,
        times: AnyColumn | None = None,
        *,
        indices: AnyColumn | None = None,
    ) -> Alarms:
        """Takes samples of interleaved streams, all or none. `streams` may be a single name.

        On the sample clock, `indices` numbers them: a skipped index is a missing sample, and one
        that has been passed is dropped.
        """
        read = self._read(Batch(streams, values, times, indices))
        with self._lock:
            self._check(read)
            return self._alarms(self._feed(read)[0])

    def check_many(
        self, streams: Name | AnyColumn, values: AnyColumn, times: AnyColumn | None = None
    ) -> None:
        """Raises what `update_many` would raise, and changes nothing."""
        read = self._read(Batch(streams, values, times))
        with self._lock:
            self._check(read)
            self._rows.unknown(read.names)

    def _check_values(self, values: Values, rows: Callable[[], Ints]) -> None:
        """Raises if the detectors cannot take these."""

    def _detect(self, rows: Ints, values: Values, ticks: Ints) -> Signals:
        return NO_TICKS, NO_TICKS, NO_TICKS

    def _read(self, batch: Batch) -> SampleColumns:
        values, present = samples.batch(batch.values)
        ticks, timed = NO_TICKS, self.settings.timed
        if (batch.indices if timed else batch.times) is not None:
            raise ValueError('samples carry times with clock="time", and indices without')
        if batch.indices is not None or batch.times is not None or (timed and len(values)):
            ticks = clock.time_ticks(batch.times) if timed else clock.index_ticks(batch.indices)
            if len(ticks) != len(values):
                raise ValueError(
                    f"there are {len(ticks)} times or indices for {len(values)} samples"
                )
        names, codes = columns.split(batch.streams, len(values))
        if codes is not None and None in names:
            raise ValueError(f"sample {np.argmax(codes == names.index(None))} has no stream name")
        return SampleColumns(names, codes, values, present, ticks)

    def _check(self, read: SampleColumns) -> None:
        if read.present.any():
            listed = isinstance(read.values, list) and not read.present.all()
            values = selected(read.values, np.flatnonzero(read.present)) if listed else read.values

            def rows() -> Ints:
                found = self._rows_if_open(read.names)
                return (found if read.codes is None else found[read.codes])[read.present]

            self._check_values(values, rows)

    def _rows_if_open(self, names: list[Name]) -> Ints:
        """Each stream that has yet to start has a negative number of its own."""
        new = {name: ~number for number, name in enumerate(self._rows.unknown(names))}
        new |= {name: self._rows.idle[name] for name in new if name in self._rows.idle}
        return np.array([self._rows.open.get(name, new.get(name)) for name in names], np.int64)

    def _blame(self, batch: Batch) -> None:
        """Raises a RowError for the first sample at fault, unless the fault is of no one sample."""
        names, codes = columns.split(batch.streams, len(batch.values))
        places = batch.times if self.settings.timed else batch.indices
        values = batch.values if isinstance(batch.values, list) else np.asarray(batch.values)
        ticks = iter(
            () if places is None else places if isinstance(places, list) else np.asarray(places)
        )
        shapes: set[tuple[Name, object]] = set()  # which is all that detectors refuse by
        firsts: dict[Name, object] = {}
        for index, value in enumerate(values):
            try:
                name = checked_name(names[index if codes is None else codes[index]])
                self._tick(next(ticks, 0))
                if (x := samples.sample(value)) is not None:
                    parts = x.items() if isinstance(x, Mapping) else ()
                    kinds = ((key, type(part), is_blank(part)) for key, part in parts)
                    shape = np.size(value), type(x), *kinds
                    if (name, shape) not in shapes:
                        shapes.add((name, shape))
                        rows = functools.partial(self._rows_if_open, [name, name])
                        if guarded(x) is x:  # detectors that can refuse pass over any other
                            self._check_values([firsts.setdefault(name, x), x], rows)
            except (ValueError, TypeError) as error:
                raise RowError(error, sample=index) from None

    def _feed(self, read: SampleColumns, rows: Ints | None = None) -> tuple[Ints, Ints]:
        """Returns the alarms, as rows of indices, detectors and positions; and what was dropped."""
        rows = self._rows_of(read.names) if rows is None else rows
        rows = rows if read.codes is None else rows.take(read.codes)
        self._inbox.flush()
        found, dropped = [np.zeros((3, 0), np.int64)], [NO_TICKS]
        for start in range(0, len(rows), CHUNK):
            part: slice | Ints = slice(start, start + CHUNK)
            ask_for_memory(len(rows[part]))
            with uninterrupted(firm=False):  # so that all that the detectors see is counted
                if len(read.ticks):
                    in_order = admit(self._ledger, rows[part], read.ticks[part])
                    if not in_order.all():
                        part = start + np.flatnonzero(in_order)
                        dropped.append(start + np.flatnonzero(~in_order))
                alarms = self._feed_in_order(rows[part], read, part)
            alarms[0] = _within(part, alarms[0])
            found.append(alarms)
        return np.concatenate(found, axis=1), np.concatenate(dropped)

    def _feed_in_order(self, rows: Ints, read: SampleColumns, part: slice | Ints) -> Ints:
        values, present, ticks = selected(read.values, part), read.present[part], read.ticks[part]
        index = detector = signal = NO_TICKS
        if self._needs_indices and not len(ticks):
            ticks = np.empty_like(rows)
            _number(rows, self._ledger.log.streams["next"].copy(), ticks)
        if present.all() and len(rows):
            index, detector, signal = self._detect(rows, values, ticks)
        elif len(given := np.flatnonzero(present)):
            theirs = ticks[given] if len(ticks) else ticks
            index, detector, signal = self._detect(rows[given], selected(values, given), theirs)
            index = given[index]
        positions = self._ledger.add_samples(rows, present, ticks, (index, detector, signal))
        first, self._ledger.taken = self._ledger.taken, self._ledger.taken + len(rows)
        if self.on_samples and len(rows):
            places = clock.epoch_microseconds(ticks) if self.settings.timed else positions.copy()
            serials = self._ledger.serials_of(rows)
            self.on_samples(
                NumberedSamples(
                    first, serials, lambda it: read.streams(_within(part, it)), places, values
                )
            )
        alarmed = is_alarm(signal)
        return np.array([index[alarmed], detector[alarmed], positions[index[alarmed]]])

    def _alarms(self, found: Ints) -> Alarms:
        at = queries.shown(self._ledger, found[2])
        alarms = np.empty(len(at), [("index", np.int64), ("detector", np.int64), ("at", at.dtype)])
        alarms["index"], alarms["detector"], alarms["at"] = found[0], found[1], at
        return alarms.view(np.recarray)


def _within(part: slice | Ints, indices: Ints) -> Ints:
    """From indices in a part of a batch to those in the whole."""
    return indices + part.start if isinstance(part, slice) else part[indices]


@kernel
def _number(rows: Ints, following: Ints, indices: Ints) -> None:
    for sample, row in enumerate(rows):
        indices[sample] = following[row]
        following[row] += 1

"""Keeps the recent samples, for the page and for detectors that are added later.

They gather in memory, and another thread writes them as segments. A checkpoint waits for that, so
the journal holds whatever the segments do not, and its replay gathers those samples again.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import groupby
from math import inf
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from kmstream import checkpoint, kept
from kmstream.compiled import Floats, Ints
from kmstream.daemon.store.room import SegmentFiles, is_full_disk
from kmstream.daemon.store.threads import give_way
from kmstream.kept import Footer, Segment
from kmstream.monitor import Tracker
from kmstream.monitor.samples import NumberedSamples, Values, selected

log = logging.getLogger(__name__)

_SHARES = 16  # A segment holds at most about a sixteenth of the age, and of the bytes.
_MOST_WEIGHT, _BYTES_A_NUMBER = 2**20, 12
_MOST_UNWRITTEN = 4  # If more segments than this wait to be written, ingest waits for the disk.
_SMALL_BYTES = 2**19  # A smaller segment is written again with the next, so that files stay few.
_NAME_SLOTS = 2**18
_BATCH_WEIGHT = 50  # A batch costs about as much memory as this many numbers, beside its own.


class _Gathering:
    """Consecutive samples in memory. One thread adds to it, and any may read it meanwhile."""

    def __init__(self, first: int) -> None:
        self.first = self.stop = first  # the samples' numbers
        self.oldest = self.newest = 0.0  # when they arrived
        self.weight = 0  # about how many numbers it holds
        self._batches: list[tuple[Ints, Ints, Values]] = []  # serials, places and values
        # The names are packed, because keeping strings of every request would scatter the heap.
        self._names: list[tuple[Ints, bytes]] = []
        self._named = np.zeros(_NAME_SLOTS, np.int64)  # a cache of the serials whose names it has

    def add(self, samples: NumberedSamples, now: float) -> None:
        self.oldest, self.newest = self.oldest or now, now
        serials, slots = samples.serials, samples.serials & _NAME_SLOTS - 1
        new = np.flatnonzero(self._named[slots] != serials)
        if len(new):
            self._named[slots[new]] = serials[new]
            self._names.append((serials[new], msgspec.msgpack.encode(samples.names(new))))
        self._batches.append((serials, samples.places, samples.values))
        self.stop += len(serials)
        self.weight += _BATCH_WEIGHT + _weight_of(samples.values)

    def names(self) -> pa.Table:
        """The same columns as `kept.names_in` gives, but a stream may come more than once."""
        serials = np.concatenate([serials for serials, _ in self._names])
        names = [pa.array(msgspec.msgpack.decode(packed), pa.string()) for _, packed in self._names]
        return pa.table({"serial": serials, "stream": pa.concat_arrays(names)})

    def table(self, timed: bool, only: Sequence[int] | None = None) -> pa.Table:
        """A segment's columns, but for the names. `only` has the serials that are wanted."""
        batches, empty = list(self._batches), np.zeros(0, np.int64)
        serials = np.concatenate([empty, *(serials for serials, _, _ in batches)])
        places = np.concatenate([empty, *(places for _, places, _ in batches)])
        rows = np.arange(len(serials))
        if only is not None:
            rows = rows[np.isin(serials, only)]
            serials, places = serials[rows], places[rows]
        tables, start = [kept.VALUES.empty_table()], 0
        for _, alike in groupby((values for _, _, values in batches), _shape):
            values = _joined(list(alike))
            stop = start + len(values)
            if only is not None:
                values = selected(values, rows[(start <= rows) & (rows < stop)] - start)
            tables.append(kept.value_columns(values))
            start = stop
        table = pa.concat_tables(tables)
        place = {"time": pa.array(places, kept.TIME)} if timed else {"index": places}
        columns = {name: table[name] for name in table.column_names}
        return pa.table({"serial": serials, "number": self.first + rows} | place | columns)


class KeptSamples:
    """Any thread may use it."""

    def __init__(self, state: Path, identity: str, age: float, most_bytes: int) -> None:
        self._state, self._identity, self._folder = state, identity, state / kept.FOLDER
        self._folder.mkdir(0o700, exist_ok=True)
        checkpoint.remove_drafts(self._folder / "*")
        # After a restore, a checkpoint must be made before any sample is taken.
        self.were_restored = kept.bring_back(state, identity)
        self.files = SegmentFiles(state, identity, most_bytes)
        self.failures = 0
        self._age, self._now = age, time.time()
        self._small_bytes = min(_SMALL_BYTES, most_bytes // _SHARES)
        self._full_weight = min(_MOST_WEIGHT, most_bytes // _SHARES // _BYTES_A_NUMBER)
        segments = self.files.segments
        self._gathering = _Gathering(segments[-1].footer.stop if segments else 0)
        self._unwritten: list[_Gathering] = []
        self._pool, self._lock = ThreadPoolExecutor(1, "samples", give_way), threading.RLock()
        self.files.expire(-inf)  # A lower limit must help a daemon to start on a full disk.

    @property
    def size(self) -> int:
        return self.files.size

    def follow(self, tracker: Tracker) -> None:
        self._tracker, self._timed = tracker, tracker.settings.timed
        tracker.send_samples_to(self._take)

    def discard_untaken(self) -> None:
        """Call this after the replay. Segments are ahead of a checkpoint that was restored."""
        taken = self._tracker.sample_count
        if self._gathering.first > taken:
            kept.discard_from(self._state, self.files.segments, taken)
            self.files.look_again()
            self._gathering, self.were_restored = _Gathering(taken), True

    def tend(self, now: float) -> None:
        """Call this before samples are taken, and now and then, so that old ones expire."""
        self._now = now
        if self.files.has_older(now - self._age):
            self._pool.submit(self._expire)

    def flush(self) -> "Future[None]":
        """The future is done when all that was taken is on disk, or has been given up.

        It fails only if other files have filled the disk. The samples then wait for the next flush.
        """
        with self._lock:
            if self._gathering.weight:
                self._unwritten.append(self._gathering)
                self._gathering = _Gathering(self._gathering.stop)
            return self._pool.submit(self._write_unwritten)

    def close(self) -> None:
        self._pool.shutdown()

    def read(
        self, stream: str, start: float, stop: float, earlier: bool = False
    ) -> tuple[Floats, dict[str, Floats]]:
        """The places and numbers of a stream's samples, from `start` to `stop`, both included.

        On the sample clock it reads the last stream to have had that name, or the one before.
        """
        serials, scale = self._tracker.serials(stream), 1e6
        if not self._timed:
            serials, scale = serials[1:2] if earlier else serials[:1], 1
        low, high = np.rint(start * scale), np.rint(stop * scale)
        segments, gatherings = self._everything()
        tables = []
        for segment in segments:
            if low <= segment.footer.highest and segment.footer.lowest <= high:
                with suppress(OSError):  # It has just been deleted, or it is damaged.
                    tables.append(segment.read(serials))
        tables += [gathering.table(self._timed, serials) for gathering in gatherings]
        table = pa.concat_tables(tables)
        places = kept.places_in(table)
        inside = (low <= places) & (places <= high)
        return places[inside] / scale, kept.by_name(kept.values_in(table.filter(inside)))

    def since(self, number: int) -> Iterator[tuple[int, pa.Table]]:
        """Yields tables with the samples from this number on, each with its first number.

        Samples that are gone, or that cannot be read, are left out.
        """
        segments, gatherings = self._everything()
        for segment in segments:
            if segment.footer.stop > number:
                with suppress(OSError):
                    yield _starting_at(number, segment.footer.first, segment.read())
        for gathering in gatherings:
            if gathering.stop > max(number, gathering.first):
                yield _starting_at(number, gathering.first, gathering.table(self._timed))

    def _everything(self) -> tuple[list[Segment], list[_Gathering]]:
        with self._lock:
            return self.files.segments, [*self._unwritten, self._gathering]

    def _take(self, samples: NumberedSamples) -> None:
        with self._lock:
            if samples.first > self._gathering.stop:  # Samples were not kept for a while.
                self.flush()
                self._gathering = _Gathering(samples.first)
            if samples.first == self._gathering.stop:  # A replay also brings some that are on disk.
                self._gathering.add(samples, self._now)
        if self._gathering.weight >= self._full_weight:
            written = self.flush()
            if len(self._unwritten) > _MOST_UNWRITTEN:
                wait([written])

    def _expire(self) -> None:
        self.files.expire(self._now - self._age)

    def _write_unwritten(self) -> None:
        self._expire()
        for gathering in list(self._unwritten):
            segment, size_before = None, self.files.size
            try:
                segment = self._write(gathering)
            except Exception as error:  # A failure to keep samples must never cost scores.
                if is_full_disk(error) and not self.files.daemon_fills_the_disk():
                    raise
                log.error("some samples could not be kept: %s", error)
                self.failures += 1
            with self._lock:
                self._unwritten.remove(gathering)
                if segment:
                    self.files.add(segment)
            self._expire()
            self.files.stop_growing_if_short(size_before)

    def _write(self, gathering: _Gathering) -> Segment:
        table, names = gathering.table(self._timed), gathering.names()
        first, oldest = gathering.first, gathering.oldest
        segments = self.files.segments
        if segments and self._can_join(last := segments[-1], gathering):
            with suppress(OSError):
                earlier = last.read()
                table = pa.concat_tables([earlier.drop_columns("stream"), table])
                names = pa.concat_tables([kept.names_in(earlier), names])
                first, oldest = last.footer.first, last.footer.oldest
        places = kept.places_in(table)
        bounds = int(places.min()), int(places.max())
        footer = Footer(self._identity, first, gathering.stop, oldest, gathering.newest, *bounds)
        return self.files.with_room(lambda: kept.write(self._folder, table, names, footer))

    def _can_join(self, last: Segment, gathering: _Gathering) -> bool:
        return (
            last.footer.stop == gathering.first
            and last.size < self._small_bytes
            and gathering.newest - last.footer.oldest < self._age / _SHARES
            and gathering.stop - last.footer.first <= self._full_weight
        )


def _starting_at(number: int, first: int, table: pa.Table) -> tuple[int, pa.Table]:
    if first >= number:
        return first, table
    return number, table.filter(np.asarray(table["number"]) >= number)


def _shape(values: Values) -> tuple[int, ...] | None:
    return None if isinstance(values, list) else values.shape[1:]


def _joined(batches: list[Values]) -> Values:
    if isinstance(batches[0], list):
        return [sample for values in batches for sample in values]
    return np.concatenate(batches)


def _weight_of(values: Values) -> int:
    if isinstance(values, np.ndarray):
        return values.size
    # A number in a Python object takes as much room as several in an array.
    return 4 * sum(len(sample) if isinstance(sample, dict | np.ndarray) else 1 for sample in values)

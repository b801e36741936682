"""The recent samples, kept for the page and for detectors that are added later.

They gather in memory, and another thread writes them as segments. A checkpoint waits for that, so
the journal holds whatever the segments do not, and its replay gathers those again.

When the disk runs short they stop growing, and new ones take the place of the oldest. They shrink
only for the daemon's own needs. If another program fills the disk, ingest waits and they stay.
"""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from errno import EDQUOT, ENOSPC
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from kmstream import checkpoint
from kmstream.compiled import Floats
from kmstream.daemon.store.priority import give_way
from kmstream.kept import discarded, segment, values
from kmstream.kept.gathering import Gathering
from kmstream.kept.segment import Footer, Segment
from kmstream.monitor import Monitor
from kmstream.monitor.samples import Taken

log = logging.getLogger(__name__)

T = TypeVar("T")

_SHARES = 16  # a segment holds at most about one of these, of the age and of the bytes
_MOST_WEIGHT, _BYTES_A_NUMBER = 2**20, 12
_MOST_UNWRITTEN = 4  # segments, after which ingest waits for the disk
_LATEST = 1000
_SMALL = 2**19  # bytes. A smaller segment is written again with the next, so that files stay few.
_RESERVE = 2**27  # bytes that are left free for the journal, or half the room if that is less
_FOREIGN_SHARE = 0.1  # a disk on which other files have less than this was filled by the daemon


class _StoredNotes(msgspec.Struct):
    awake: float = 0.0  # when the checkpoint was made


class KeptSamples:
    """Any thread may use it."""

    def __init__(self, state: Path, identity: str, age: float, size: int) -> None:
        self.folder, self._identity = state / segment.FOLDER, identity
        self._state, self._checkpoint = state, state / "checkpoint.db"
        self.folder.mkdir(0o700, exist_ok=True)
        checkpoint.remove_drafts(self.folder / "*")
        self.were_restored = False  # then a checkpoint must be made before any sample is taken
        if discarded.exist(state) and self._checkpoint.exists():
            self._bring_back()
        self._list()
        self._ceiling: int | None = None  # of the footprint, while the disk is short of room
        self.failures = 0
        self._age, self._size, self._now = age, size, time.time()
        self._full = min(_MOST_WEIGHT, size // _SHARES // _BYTES_A_NUMBER)
        self._gathering = Gathering(self.segments[-1].footer.stop if self.segments else 0)
        self._unwritten: list[Gathering] = []
        self._pool, self._lock = ThreadPoolExecutor(1, "samples", give_way), threading.RLock()
        self._delete_oldest(self.size - size)  # a lower limit must help a start on a full disk

    @property
    def size(self) -> int:
        return sum(each.size for each in self._oldest_first())

    def follow(self, monitor: Monitor) -> None:
        self._monitor, monitor.on_samples = monitor, self._take

    def forget_untaken(self) -> None:
        """Call after the replay. With the journal set aside, segments may be ahead of it."""
        taken = self._monitor.taken
        if self._gathering.first <= taken:
            return
        # One that stops just there is set aside too, since later samples may be joined to it.
        later = [each for each in self.segments if each.footer.stop >= taken]
        first = min([taken, *(each.footer.first for each in later)])
        discarded.add(self._state, first, later)
        for each in reversed(later):
            if each.footer.first >= taken:
                each.path.unlink()
            elif each.footer.stop > taken:
                segment.cut(each, taken)
        self._list()
        self._gathering, self.were_restored = Gathering(taken), True

    def _bring_back(self) -> None:
        """A checkpoint from before a restore gets the samples that were there in its time."""
        with checkpoint.opened(self._checkpoint) as parts:
            made = msgspec.msgpack.decode(parts.get("daemon", b"\x80"), type=_StoredNotes).awake
        present = segment.segments_in(self.folder, self._identity)
        wanted = discarded.as_of(self._state, self._identity, made)
        if different := set(present) ^ set(wanted):
            first = min(each.footer.first for each in different)
            later = [each for each in present if each.footer.first >= first]
            discarded.add(self._state, first, later)
            for each in later:
                each.path.unlink()
            for each in wanted:
                if each.footer.first >= first:
                    discarded.link(each, self.folder)
            self.were_restored = True

    def _list(self) -> None:
        """Both lists are replaced, and never edited."""
        self.segments = segment.segments_in(self.folder, self._identity)
        self._discarded = discarded.segments_in(self._state, self._identity)

    def _take(self, samples: Taken) -> None:
        with self._lock:
            if samples.first > self._gathering.stop:  # they were not kept for a while
                self.flush()
                self._gathering = Gathering(samples.first)
            if samples.first == self._gathering.stop:  # or else it replays what is on disk
                self._gathering.add(samples, self._now)
        if self._gathering.weight >= self._full:
            written = self.flush()
            if len(self._unwritten) > _MOST_UNWRITTEN:
                written.exception()

    def tend(self, now: float) -> None:
        self._now = now
        oldest = self.segments[:1] + self._discarded[:1]
        if any(each.footer.newest < now - self._age for each in oldest):
            self._pool.submit(self._expire)

    def flush(self) -> "Future[None]":
        """Done when all that was taken is on disk, or has been given up.

        It fails only if other files have filled the disk. The samples then wait for the next flush.
        """
        with self._lock:
            if self._gathering.weight:
                self._unwritten.append(self._gathering)
                self._gathering = Gathering(self._gathering.stop)
            return self._pool.submit(self._write_unwritten)

    def close(self) -> None:
        self._pool.shutdown()

    def read(
        self, stream: str, start: float, stop: float, earlier: bool = False
    ) -> tuple[Floats, dict[str, Floats]]:
        """The places and numbers of a stream's samples, from `start` to `stop`, both included.

        On the sample clock it is the last stream to have had that name, or the one before.
        """
        timed = self._monitor.settings.timed
        serials, scale = self._monitor.serials(stream), 1e6 if timed else 1
        serials = serials if timed else serials[earlier : earlier + 1]
        low, high = np.rint(start * scale), np.rint(stop * scale)
        segments, gatherings = self._all()
        tables = []
        for each in segments:
            if low <= each.footer.highest and each.footer.lowest <= high:
                with suppress(OSError):  # it has just been deleted, or is damaged
                    tables.append(each.read(serials))
        table = pa.concat_tables(tables + [it.table(timed, serials) for it in gatherings])
        places = segment.places_in(table)
        inside = (low <= places) & (places <= high)
        return places[inside] / scale, values.by_name(values.from_table(table.filter(inside)))

    def since(self, number: int) -> Iterator[tuple[int, int, pa.Table]]:
        """Tables with the samples from this number on, each after its first number and its stop.

        Those that are gone, or cannot be read, are left out.
        """
        segments, gatherings = self._all()
        for each in segments:
            if each.footer.stop > number:
                with suppress(OSError):
                    yield _from(number, each.footer.first, each.read())
        for gathering in gatherings:
            if gathering.stop > max(number, gathering.first):
                yield _from(number, gathering.first, gathering.table(self._monitor.settings.timed))

    def latest(self) -> pa.Table | None:
        """Some of the samples that were taken last."""
        return next((table for *_, table in self.since(self._monitor.taken - _LATEST)), None)

    def with_room(self, write: Callable[[], T]) -> T:
        """While `write` finds the disk full, makes room if it may, and tries again."""
        size = 1
        while True:
            try:
                return write()
            except OSError as error:
                if not (size := 2 * self.make_room(error, size)):
                    raise

    def make_room(self, error: Exception, size: int) -> int:
        """As `give_up`, if the error is a full disk."""
        return self.give_up(size) if _is_full_disk(error) else 0

    def give_up(self, size: int) -> int:
        """Frees that many bytes, unless other files have taken the room. Returns how many."""
        if size <= 0 or not self._fills_the_disk():
            return 0
        if freed := self._delete_oldest(size):
            log.warning("the daemon has filled its disk, so the oldest kept samples were deleted")
        return freed

    def _fills_the_disk(self) -> bool:
        disk = shutil.disk_usage(self._state)
        own = self.size + sum(_size_of(path) for path in self._state.iterdir() if path.is_file())
        return disk.used - own < _FOREIGN_SHARE * disk.total

    def _stop_growing_if_short(self, before: int) -> None:
        """`before` is their size before the last write."""
        free, size = shutil.disk_usage(self._state).free, self.size
        checkpoints = 2 * _size_of(self._checkpoint)
        footprint = size + checkpoints
        if free >= checkpoints + min(_RESERVE, (free + size) // 2):
            self._ceiling = None
            return
        if self._ceiling is None:
            self._ceiling = before + checkpoints
            log.warning("the disk is short of room, so new samples replace the oldest kept ones")
        for each in self._oldest_first()[:-1]:
            footprint -= each.size
            if footprint < self._ceiling:
                break
            self._delete([each])

    def _all(self) -> tuple[list[Segment], list[Gathering]]:
        with self._lock:
            return self.segments, [*self._unwritten, self._gathering]

    def _write_unwritten(self) -> None:
        self._expire()
        for gathering in list(self._unwritten):
            self._write(gathering)

    def _write(self, gathering: Gathering) -> None:
        written, before = None, self.size
        try:
            written = self._segment_of(gathering)
        except Exception as error:  # samples must never cost scores
            if _is_full_disk(error) and not self._fills_the_disk():
                raise
            log.error("some samples could not be kept: %s", error)
            self.failures += 1
        with self._lock:
            self._unwritten.remove(gathering)
            if written:
                self.segments = [*(it for it in self.segments if it.path != written.path), written]
        self._expire()
        self._stop_growing_if_short(before)

    def _segment_of(self, gathering: Gathering) -> Segment:
        table, names = gathering.table(self._monitor.settings.timed), gathering.names()
        first, oldest = gathering.first, gathering.oldest
        for last in filter(lambda it: self._can_join(it, gathering), self.segments[-1:]):
            with suppress(OSError):
                earlier = last.read()
                table = pa.concat_tables([earlier.drop_columns("stream"), table])
                names = pa.concat_tables([segment.names_in(earlier), names])
                first, oldest = last.footer.first, last.footer.oldest
        places = segment.places_in(table)
        bounds = int(places.min()), int(places.max())
        footer = Footer(self._identity, first, gathering.stop, oldest, gathering.newest, *bounds)
        return self.with_room(lambda: segment.write(self.folder, table, names, footer))

    def _can_join(self, last: Segment, gathering: Gathering) -> bool:
        is_small = last.size < min(_SMALL, self._size // _SHARES)
        is_young = gathering.newest - last.footer.oldest < self._age / _SHARES
        is_short = gathering.stop - last.footer.first <= self._full
        return is_small and is_young and is_short and last.footer.stop == gathering.first

    def _expire(self) -> None:
        since = self._now - self._age
        self._delete([each for each in self._oldest_first() if each.footer.newest < since])
        self._delete_oldest(self.size - self._size)

    def _oldest_first(self) -> list[Segment]:
        """With the discarded ones. Links to one file have one footer, and come once."""
        files = {each.footer: each for each in self._discarded + self.segments}
        return sorted(files.values(), key=lambda each: each.footer.first)

    def _delete_oldest(self, size: int) -> int:
        freed = 0
        for each in self._oldest_first():
            if freed >= size:
                break
            self._delete([each])
            freed += each.size
        return freed

    def _delete(self, segments: list[Segment]) -> None:
        footers = {each.footer for each in segments}
        with self._lock:
            links = [each for each in self._discarded + self.segments if each.footer in footers]
            self.segments = [each for each in self.segments if each.footer not in footers]
            self._discarded = [each for each in self._discarded if each.footer not in footers]
        for each in links:
            with suppress(OSError):
                each.path.unlink()


def _is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT)


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _from(number: int, first: int, table: pa.Table) -> tuple[int, int, pa.Table]:
    later = table.filter(np.asarray(table["number"]) >= number) if first < number else table
    return max(first, number), first + len(table), later

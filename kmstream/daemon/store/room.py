"""Keeps the kept samples' files within their limits, and within the room on the disk.

When the disk runs short they stop growing, and new ones take the place of the oldest. They shrink
only for the daemon's own needs. If another program fills the disk, ingest waits and they stay.
"""

import logging
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from errno import EDQUOT, ENOSPC
from pathlib import Path
from typing import TypeVar

from kmstream import kept
from kmstream.kept import Segment

log = logging.getLogger(__name__)

T = TypeVar("T")

_RESERVE = 2**27  # This many bytes are left free for the journal, or half the room if that is less.
_FOREIGN_SHARE = 0.1  # If other files take less of a full disk than this, the daemon has filled it.


class SegmentFiles:
    """Any thread may use it, since its lists are replaced and never edited.

    Discarded segments count towards the limits, and are deleted like the others.
    """

    def __init__(self, state: Path, identity: str, most_bytes: int) -> None:
        self._state, self._identity, self._most_bytes = state, identity, most_bytes
        self._ceiling: int | None = None  # for them and two checkpoints, while the disk is short
        self._lock = threading.Lock()
        self.look_again()

    def look_again(self) -> None:
        self.segments = kept.segments_in(self._state / kept.FOLDER, self._identity)
        self._discarded = kept.discarded_segments(self._state, self._identity)

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self._oldest_first())

    def add(self, new: Segment) -> None:
        with self._lock:
            others = [segment for segment in self.segments if segment.path != new.path]
            self.segments = [*others, new]

    def has_older(self, time: float) -> bool:
        oldest = self.segments[:1] + self._discarded[:1]
        return any(segment.footer.newest < time for segment in oldest)

    def expire(self, time: float) -> None:
        """Deletes those from before this time, and then those that are over the limit in bytes."""
        self._delete([segment for segment in self._oldest_first() if segment.footer.newest < time])
        self._delete_oldest(self.size - self._most_bytes)

    def with_room(self, write: Callable[[], T]) -> T:
        """For as long as `write` finds the disk full, this gives up samples and tries again."""
        size = 1
        while True:
            try:
                return write()
            except OSError as error:
                if not (is_full_disk(error) and (freed := self.give_up(size))):
                    raise
                size = 2 * freed

    def give_up(self, size: int) -> int:
        """Frees that many bytes, unless other files have taken the room. Returns how many."""
        if size <= 0 or not self.daemon_fills_the_disk():
            return 0
        if freed := self._delete_oldest(size):
            log.warning("the daemon has filled its disk, so the oldest kept samples were deleted")
        return freed

    def daemon_fills_the_disk(self) -> bool:
        disk = shutil.disk_usage(self._state)
        beside = sum(_size_of(path) for path in self._state.iterdir() if path.is_file())
        return disk.used - self.size - beside < _FOREIGN_SHARE * disk.total

    def stop_growing_if_short(self, size_before: int) -> None:
        """Call this after a segment was written, with the size that they had before."""
        free, size = shutil.disk_usage(self._state).free, self.size
        checkpoints = 2 * _size_of(self._state / kept.CHECKPOINT)
        if free >= checkpoints + min(_RESERVE, (free + size) // 2):
            self._ceiling = None
            return
        if self._ceiling is None:
            self._ceiling = size_before + checkpoints
            log.warning("the disk is short of room, so new samples replace the oldest kept ones")
        for segment in self._oldest_first()[:-1]:
            size -= segment.size
            if size + checkpoints < self._ceiling:
                break
            self._delete([segment])

    def _oldest_first(self) -> list[Segment]:
        """Links to one file have the same footer, and so they come once."""
        files = {segment.footer: segment for segment in self._discarded + self.segments}
        return sorted(files.values(), key=lambda segment: segment.footer.first)

    def _delete_oldest(self, size: int) -> int:
        freed = 0
        for segment in self._oldest_first():
            if freed >= size:
                break
            self._delete([segment])
            freed += segment.size
        return freed

    def _delete(self, segments: list[Segment]) -> None:
        """Deletes every link to their files."""
        footers = {segment.footer for segment in segments}
        with self._lock:
            links = [link for link in self._discarded + self.segments if link.footer in footers]
            self.segments = [other for other in self.segments if other.footer not in footers]
            self._discarded = [other for other in self._discarded if other.footer not in footers]
        for link in links:
            with suppress(OSError):
                link.path.unlink()


def is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT)


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0

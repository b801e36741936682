"""Keeps the journal short.

A small state is forked, and another thread writes it out while ingest goes on. A large one is
written as it lies, which pauses ingest and needs next to no memory.
"""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager

from kmstream.checkpoint import Parts
from kmstream.daemon.store import forking
from kmstream.daemon.store.failure import DaemonError
from kmstream.daemon.store.folder import StateFolder
from kmstream.daemon.store.priority import give_way

log = logging.getLogger(__name__)

JOURNAL_BYTES = 64 * 2**20
_PAUSE_FACTOR = 20  # checkpoints take at most about a twentieth of the writer's time
_RETRY_SECONDS = 10.0
_ROOM_SHARE = 10  # between two checkpoints, the journal takes at most a tenth of the free room
_FAILED = "no checkpoint was made"


class Checkpointer:
    def __init__(self, folder: StateFolder, interval: float) -> None:
        self.failures = 0
        self._folder, self._interval = folder, interval
        self._pool = ThreadPoolExecutor(1, "checkpoint", give_way)
        self._saving: Future[None] | None = None
        self._current_at = self._not_before = self._retry_at = time.monotonic()
        if folder.samples and folder.samples.were_restored:
            folder.save_now()  # or the next start would take this checkpoint for an undoing
        self._allow_journal()
        if folder.saved != folder.journal.last:  # so that the next start need not replay it again
            self._long_at = -1

    @property
    def age(self) -> float:
        return time.monotonic() - self._current_at

    def work(self) -> bool:
        """Call between batches, on the writer's thread. Is there more to do at once?"""
        folder, now = self._folder, time.monotonic()
        is_due = folder.written_bytes > self._long_at or self.age >= self._interval
        is_idle = not self._saving or self._saving.done()
        is_urgent = folder.written_bytes > self._crowded_at
        if folder.saved == folder.journal.last:
            self._current_at = now
        elif now >= self._retry_at and (
            is_urgent or (is_due and is_idle and now >= self._not_before)
        ):
            self.wait()
            self._begin(began := time.monotonic())
            self._not_before = began + _PAUSE_FACTOR * (time.monotonic() - began)
        try:
            return folder.journal.trim(folder.saved)
        except OSError:  # a full disk, which the next append will report
            return False

    def wait(self) -> None:
        """Until no checkpoint is being written."""
        if self._saving:
            self._saving.result()

    def close(self, save: bool) -> None:
        """Raises DaemonError if the last checkpoint fails."""
        self._pool.shutdown()
        folder = self._folder
        if save and folder.saved != folder.journal.last:
            try:
                folder.save_now()
            except Exception as error:
                raise DaemonError(_FAILED, error) from error

    def _allow_journal(self) -> None:
        """A journal that filled the disk would leave no room for the checkpoint that trims it.

        So once it crowds the disk, ingest slows to the pace of the checkpoints.
        """
        folder = self._folder
        self._long_at = folder.written_bytes + max(JOURNAL_BYTES, folder.saved_bytes)
        self._crowded_at = folder.written_bytes + (folder.free + folder.journal.size) // _ROOM_SHARE

    def _begin(self, now: float) -> None:
        folder, number = self._folder, self._folder.journal.last
        self._allow_journal()
        try:
            if forking.is_affordable():
                fork = forking.Fork(folder.frozen)
                self._saving = self._pool.submit(self._save, number, fork, now)
                return
        except OSError as error:
            log.warning("ingest pauses for a checkpoint, since the daemon cannot fork: %s", error)
        self._save(number, folder.frozen(), now)

    def _save(self, number: int, frozen: AbstractContextManager[Parts], as_of: float) -> None:
        try:
            self._folder.save(number, frozen)
            self._current_at = as_of
        except Exception as error:
            log.error("%s", DaemonError(_FAILED, error))
            self.failures += 1
            if samples := self._folder.samples:
                samples.make_room(error, 2 * self._folder.saved_bytes)
            self._retry_at = time.monotonic() + min(self._interval, _RETRY_SECONDS)

"""Makes checkpoints, so that the journal stays short.

A small state is forked, and another thread writes it out while ingest goes on. A large one is
written as it lies, which pauses ingest but needs next to no memory.
"""

import gc
import logging
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NoReturn, Self

from kmstream.checkpoint import Parts
from kmstream.daemon.store.folder import DaemonError, StateFolder
from kmstream.daemon.store.room import is_full_disk
from kmstream.daemon.store.threads import give_way

log = logging.getLogger(__name__)

MAX_FORKED_BYTES = 2**30  # A larger process cannot afford a fork, which may double its memory.
_JOURNAL_BYTES = 64 * 2**20  # A checkpoint is due once the journal has grown by at least this.
_PAUSE_FACTOR = 20  # Checkpoints take at most about a twentieth of the writer's time.
_ROOM_SHARE = 10  # Between two checkpoints, the journal takes at most a tenth of the free room.
_RETRY_SECONDS = 10.0
_PART_SECONDS = 600  # The child has this long for each part, since pickling a detector may hang.
_FAILED = "no checkpoint was made"

Freeze = Callable[[], AbstractContextManager[Parts]]


class Checkpointer:
    def __init__(self, folder: StateFolder, interval: float) -> None:
        self.failures = 0
        self._folder, self._interval = folder, interval
        self._pool = ThreadPoolExecutor(1, "checkpoint", give_way)
        self._saving: Future[None] | None = None
        self._current_at = self._not_before = self._retry_at = time.monotonic()
        if folder.samples and folder.samples.were_restored:
            folder.save_now()  # Otherwise the next start would think that the restore was undone.
        self._allow_journal()
        if not folder.is_saved:  # The next start should not have to replay the same entries again.
            self._long_at = -1

    @property
    def age(self) -> float:
        """Seconds since the checkpoint was up to date."""
        return time.monotonic() - self._current_at

    def work(self) -> bool:
        """Call this between entries, on the writer's thread. Is there more to do at once?"""
        folder, now = self._folder, time.monotonic()
        if folder.is_saved:
            self._current_at = now
        elif now >= self._retry_at and self._is_due(now):
            self.wait()
            self._begin(began := time.monotonic())
            self._not_before = began + _PAUSE_FACTOR * (time.monotonic() - began)
        try:
            return folder.journal.trim(folder.saved_entry)
        except OSError:  # The disk is full, which the next append will report.
            return False

    def wait(self) -> None:
        """Returns once no checkpoint is being written."""
        if self._saving:
            self._saving.result()

    def close(self, save: bool) -> None:
        """Raises DaemonError if the last checkpoint fails."""
        self._pool.shutdown()
        if save and not self._folder.is_saved:
            try:
                self._folder.save_now()
            except Exception as error:
                raise DaemonError(_FAILED, error) from error

    def _is_due(self, now: float) -> bool:
        """A journal that filled the disk would leave no room for the checkpoint that trims it.

        So once it crowds the disk, ingest slows to the pace of the checkpoints.
        """
        written = self._folder.written_bytes
        if written > self._crowded_at:
            return True
        if now < self._not_before or (self._saving and not self._saving.done()):
            return False
        return written > self._long_at or self.age >= self._interval

    def _allow_journal(self) -> None:
        folder = self._folder
        self._long_at = folder.written_bytes + max(_JOURNAL_BYTES, folder.saved_bytes)
        self._crowded_at = folder.written_bytes + (folder.free + folder.journal.size) // _ROOM_SHARE

    def _begin(self, now: float) -> None:
        folder, entry = self._folder, self._folder.journal.last
        self._allow_journal()
        try:
            if _can_afford_a_fork():
                self._saving = self._pool.submit(self._save, entry, Fork(folder.frozen), now)
                return
        except OSError as error:
            log.warning("ingest pauses for a checkpoint, since the daemon cannot fork: %s", error)
        self._save(entry, folder.frozen(), now)

    def _save(self, entry: int, frozen: AbstractContextManager[Parts], as_of: float) -> None:
        folder = self._folder
        try:
            folder.save(entry, frozen)
            self._current_at = as_of
        except Exception as error:
            log.error("%s", DaemonError(_FAILED, error))
            self.failures += 1
            if folder.samples and is_full_disk(error):
                folder.samples.files.give_up(2 * folder.saved_bytes)
            self._retry_at = time.monotonic() + min(self._interval, _RETRY_SECONDS)


class Fork:
    """The state at one moment, read at leisure from a forked copy of the process.

    A fork copies only the pages that change afterwards, so ingest hardly pauses. The child calls
    `freeze`, and writes the parts to a pipe. It has no other file open, and so it ends when the
    daemon does. Any thread can take the parts, once.
    """

    def __init__(self, freeze: Freeze) -> None:
        reading, writing = os.pipe()
        self._pipe = os.fdopen(reading, "rb")
        with os.fdopen(writing, "wb") as pipe, warnings.catch_warnings():
            # Python warns of a fork beside other threads. `kmstream.locks` makes this one safe.
            warnings.simplefilter("ignore", DeprecationWarning)
            self._child = os.fork()
            if not self._child:
                _send_parts(freeze, pipe)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.close()
        os.kill(self._child, signal.SIGKILL)
        os.waitpid(self._child, 0)

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        try:
            while isinstance(message := pickle.load(self._pipe), tuple):
                yield message
        except (EOFError, pickle.UnpicklingError):
            message = "it was killed, for want of memory or because it hung"
        if message:
            raise ChildProcessError(f"the process that reads the state failed: {message}")


def _can_afford_a_fork() -> bool:
    if sys.platform != "linux":
        return False
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") < MAX_FORKED_BYTES


def _send_parts(freeze: Freeze, pipe: BinaryIO) -> NoReturn:
    """Runs in the child. After the parts it sends a text, which is empty unless it failed."""
    try:
        gc.disable()  # A collection would touch every page, and run the daemon's finalizers.
        logging.disable()
        give_way()
        os.closerange(0, pipe.fileno())
        os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        for stop in signal.SIGINT, signal.SIGTERM:  # A daemon that stops lets a checkpoint finish.
            signal.signal(stop, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_PART_SECONDS)
        with freeze() as parts:
            for part in parts:
                pickle.dump(part, pipe)
                signal.alarm(_PART_SECONDS)
        pickle.dump("", pipe)
    except BaseException as error:
        pickle.dump(repr(error), pipe)
    finally:
        try:
            pipe.flush()
        finally:
            os._exit(0)

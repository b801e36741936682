"""The worker processes of one program, as one source of scores.

They share a folder, with a part for each set of detectors and settings:

    PART/NAME.counts   a worker's snapshots, a line each: for all time, and recent
    PART/NAME.alive    locked for as long as that worker lives
    PART/retired       the names of the last workers that died, and the sum of all that did
    incidents          see `bulletin`

A worker writes its own counts before it adds up anyone's, so no total ever goes back.
"""

import atexit
import hashlib
import importlib.util
import logging
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from kmstream.export.snapshots import Scored, snapshots_of
from kmstream.fleet.bulletin import Bulletin
from kmstream.monitor import Incident, Settings, Snapshot
from kmstream.monitor.rows import Name
from kmstream.runs.clock import Place

with suppress(ImportError):  # Windows has none, and must still be able to import every public name
    import fcntl

log = logging.getLogger("kmstream")

SHARE_SECONDS = 1.0
_COST_FACTOR = 20  # sharing takes at most about a twentieth of a processor
_COUNTED_TWICE = (
    "this monitor had counts before it was shared or forked, and every worker would add them "
    "again; give each worker a monitor that has taken no samples"
)


class Workers:
    """Stands in for `source`, a `Monitor` or a `Monitored`, with the sum over all processes.

    Make it in each worker, or once before they are forked. `folder` is on a local disk.
    """

    def __init__(self, source: Scored, folder: str | os.PathLike[str]) -> None:
        if not importlib.util.find_spec("fcntl"):
            raise OSError("Workers needs the file locks of Linux or macOS (fcntl)")
        if _has_counts(empty := source.snapshot()):
            raise ValueError(_COUNTED_TWICE)
        alike = repr((source.settings, sorted((k, v.fingerprint) for k, v in empty.setups.items())))
        self._source, self._is_copy = source, False
        self._folder = Path(folder).absolute() / hashlib.sha256(alike.encode()).hexdigest()[:16]
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        self._bulletin = Bulletin(source, self._folder.with_name("incidents"))
        self._alive: IO[bytes] | None = None
        self._start()
        os.register_at_fork(after_in_child=self._forked)
        atexit.register(self.close)

    @property
    def settings(self) -> Settings:
        return self._source.settings

    def snapshot(self, recent: bool = False) -> Snapshot:
        """A worker that has died keeps its part in the scores for all time, and not the recent."""
        with self._lock:
            if self._is_copy:
                raise RuntimeError(_COUNTED_TWICE)
            self._share()
            with _locked(self._folder / "lock"):
                retired = self._retire_the_dead()
                lines = [it.read_bytes().splitlines() for it in self._folder.glob("*.counts")]
        parts = [] if recent else retired
        parts += [Snapshot.loads(each[recent]) for each in lines if len(each) > recent]
        return Snapshot.total(parts) if parts else self._source.snapshot(recent)

    def mark_incident(
        self,
        stream: Name,
        start: Place,
        end: Place | None = None,
        kind: str | None = None,
        id: str | None = None,
    ) -> str:
        """As a monitor's, in every worker that has or gets this stream. It needs the time clock."""
        return self._bulletin.post(Incident(stream, start, end, kind, id))

    def withdraw_incident(self, stream: Name, id: str) -> None:
        with self._lock:
            self._bulletin.withdraw(stream, id)

    def close(self) -> None:
        """Shares the last counts, and leaves. A process that exits normally does so by itself."""
        with self._lock:
            self._share()
            self._closed.set()
            self._let_go()

    def _start(self) -> None:
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._own, self._written = self._folder / f"{secrets.token_hex(8)}.counts", b""
        threading.Thread(target=self._run, name="kmstream workers", daemon=True).start()

    def _forked(self) -> None:
        if not self._closed.is_set():
            self._is_copy = self._is_copy or bool(self._written)
            self._is_copy = self._is_copy or _has_counts(self._source.snapshot())
            self._let_go()
            self._start()

    def _let_go(self) -> None:
        if self._alive:
            self._alive.close()
        self._alive = None

    def _run(self) -> None:
        cost = 0.0
        while not (self._is_copy or self._closed.wait(max(SHARE_SECONDS, _COST_FACTOR * cost))):
            began = time.thread_time()
            try:
                with self._lock:
                    self._share()
            except OSError as error:
                log.error("this worker's counts cannot be shared: %s", error)
            cost = min(time.thread_time() - began, 0.5)  # the first may have compiled

    def _share(self) -> None:
        if self._is_copy or self._closed.is_set():
            return
        self._bulletin.apply_news()
        whole, recent = snapshots_of(self._source)
        data = b"\n".join(it.dumps() for it in (whole, recent) if it is not None)
        if _has_counts(whole) and data != self._written:
            if not self._alive:
                self._alive = self._own.with_suffix(".alive").open("wb")
                fcntl.flock(self._alive, fcntl.LOCK_EX)
            _replace(self._own, data)
            self._written = data

    def _retire_the_dead(self) -> list[Snapshot]:
        """Their sum, if there are any. The names tell which files a crash here has left behind."""
        path = self._folder / "retired"
        names, *sums = path.read_bytes().splitlines() if path.exists() else [b""]
        retired = list(map(Snapshot.loads, sums))
        self._remove(names.decode().split())
        if dead := [it for it in self._folder.glob("*.counts") if not _is_alive(it)]:
            last = [Snapshot.loads(it.read_bytes().splitlines()[0]) for it in dead]
            retired = [Snapshot.total([*retired, *map(_ended, last)])]
            _replace(path, " ".join(it.stem for it in dead).encode() + b"\n" + retired[0].dumps())
            self._remove([it.stem for it in dead])
        return retired

    def _remove(self, names: list[str]) -> None:
        for name in names:
            for file in self._folder.glob(f"{name}.*"):
                file.unlink()


def _has_counts(snapshot: Snapshot) -> bool:
    return bool(snapshot.samples or snapshot.watched)


def _ended(last: Snapshot) -> Snapshot:
    ended = last.ended + last.streams
    return replace(last, streams=0, ended=ended, pending=0, waiting_labels=0, unended_incidents=0)


def _is_alive(counts: Path) -> bool:
    with counts.with_suffix(".alive").open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a child that was forked meanwhile has the file too


def _replace(path: Path, data: bytes) -> None:
    with path.with_suffix(".draft").open("wb") as draft:
        draft.write(data)
        draft.flush()
        os.fsync(draft)
    Path(draft.name).replace(path)

"""The worker processes of one program, as one source of scores.

They share a folder, with a part for each set of detectors and settings:

    PART/NAME.counts   a worker's snapshots, a line each: for all time, and recent
    PART/NAME.alive    locked for as long as that worker lives
    PART/retired       the names of the last workers that died, and the sum of all that did
    incidents          a JSON line for each incident or withdrawal; the last of an id holds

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

import msgspec

from kmstream.checkpoint import replacing
from kmstream.export.results import Scored, snapshots_of
from kmstream.fleet.split import SplitIncidents
from kmstream.monitor import Edit, Incident, Monitor, Settings, Snapshot, tracker_of
from kmstream.monitor.rows import Name, checked_name
from kmstream.monitor.sensors import Silence
from kmstream.runs.clock import Place, checked_seconds

with suppress(ImportError):  # Windows lacks it, but must be able to import every public name.
    import fcntl

log = logging.getLogger("kmstream")

SHARE_SECONDS = 1.0
_COST_FACTOR = 20  # Sharing takes at most about a twentieth of a processor.
_COUNTED_TWICE = (
    "this monitor had counts before it was shared or forked, and every worker would add them "
    "again; give each worker a monitor that has taken no samples"
)

_Fault = tuple[float, float | None, str | None]  # an incident's start, end and kind
_Line = tuple[Name, str, _Fault | None]  # its stream and id, and None for a withdrawal


class Workers:
    """Stands in for `source`, a `Monitor` or a `Monitored`, with the sum over all processes.

    Make it in each worker, or once before they are forked. `folder` is on a local disk.
    """

    def __init__(self, source: Scored, folder: str | os.PathLike[str]) -> None:
        if not importlib.util.find_spec("fcntl"):
            raise OSError("Workers needs the file locks of Linux or macOS (fcntl)")
        if _has_counts(empty := source.snapshot()):
            raise ValueError(_COUNTED_TWICE)
        self._source = source
        self._is_copy = False  # whether a fork has copied counts that the parent also has
        fingerprints = sorted((name, setup.fingerprint) for name, setup in empty.setups.items())
        part = hashlib.sha256(repr((source.settings, fingerprints)).encode()).hexdigest()[:16]
        self._folder = Path(folder).absolute() / part
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        self._incidents = _SharedIncidents(source, self._folder.with_name("incidents"))
        self._split = SplitIncidents("worker")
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
                files = [path.read_bytes().splitlines() for path in self._folder.glob("*.counts")]
        if recent:
            parts = [Snapshot.loads(lines[1]) for lines in files if len(lines) > 1]
        else:
            parts = retired + [Snapshot.loads(lines[0]) for lines in files if lines]
            self._split.check(parts)
        return Snapshot.total(parts) if parts else self._source.snapshot(recent)

    def mark_incident(
        self,
        stream: Name,
        start: Place,
        end: Place | None = None,
        kind: str | None = None,
        id: str | None = None,
    ) -> str:
        """Marks it in every worker that has or gets this stream. This needs the time clock."""
        return self._incidents.mark(Incident(stream, start, end, kind, id))

    def withdraw_incident(self, stream: Name, id: str) -> None:
        with self._lock:
            self._incidents.withdraw(stream, id)

    def close(self) -> None:
        """Shares the last counts, and leaves. A process that exits normally does so by itself."""
        with self._lock:
            self._share()
            self._closed.set()
            self._unlock_alive()

    def _start(self) -> None:
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._counts_file = self._folder / f"{secrets.token_hex(8)}.counts"
        self._written = b""
        threading.Thread(target=self._run, name="kmstream workers", daemon=True).start()

    def _forked(self) -> None:
        if not self._closed.is_set():
            if self._is_copy or self._written or _has_counts(self._source.snapshot()):
                self._is_copy = True
            self._unlock_alive()
            self._start()

    def _unlock_alive(self) -> None:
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
            cost = min(time.thread_time() - began, 0.5)  # The first round may have compiled.

    def _share(self) -> None:
        if self._is_copy or self._closed.is_set():
            return
        self._incidents.apply_news()
        whole, recent = snapshots_of(self._source)
        data = b"\n".join(part.dumps() for part in (whole, recent) if part is not None)
        if _has_counts(whole) and data != self._written:
            if not self._alive:
                self._alive = self._counts_file.with_suffix(".alive").open("wb")
                fcntl.flock(self._alive, fcntl.LOCK_EX)
            _replace(self._counts_file, data)
            self._written = data

    def _retire_the_dead(self) -> list[Snapshot]:
        """Adds the workers that have died to the retired ones, and returns the sum, if any.

        Their names are stored with the sum. If this process crashes before it has removed their
        files, the next one removes them, and does not add them again.
        """
        path = self._folder / "retired"
        names, *sums = path.read_bytes().splitlines() if path.exists() else [b""]
        retired = list(map(Snapshot.loads, sums))
        self._remove(names.decode().split())
        if dead := [file for file in self._folder.glob("*.counts") if not _is_alive(file)]:
            last = [Snapshot.loads(file.read_bytes().splitlines()[0]) for file in dead]
            retired = [Snapshot.total([*retired, *map(_ended, last)])]
            stems = [file.stem for file in dead]
            _replace(path, " ".join(stems).encode() + b"\n" + retired[0].dumps())
            self._remove(stems)
        return retired

    def _remove(self, names: list[str]) -> None:
        for name in names:
            for file in self._folder.glob(f"*{name}.*"):  # A draft's name starts with a dot.
                file.unlink()


class _SharedIncidents:
    """Passes incidents to all workers through a file, since a request reaches only one of them."""

    def __init__(self, source: Scored, path: Path) -> None:
        self._monitor = source if isinstance(source, Monitor) and source.settings.timed else None
        self._path = path
        self._read = 0  # bytes of the file
        self._waiting: dict[tuple[Name, str], _Fault | None] = {}  # until the stream comes here
        self._known: set[tuple[Name, str]] = set()
        path.touch(0o600)

    def mark(self, incident: Incident) -> str:
        if self._monitor is None:
            raise ValueError('workers share incidents only with a Monitor that has clock="time"')
        stream, start, end, kind, id_ = incident
        if isinstance(stream, list | tuple):
            raise TypeError(
                "workers cannot count an incident on several streams as one, since none sees the "
                "others' alarms. Mark it on each stream, or send the samples to one daemon"
            )
        tracker_of(self._monitor).check(Edit("incident", stream, start, kind, end, id=id_))
        start = checked_seconds(start)
        end = None if end is None else checked_seconds(end)
        id_ = id_ or f"{start:.6f}"
        self._append((checked_name(stream), id_, (start, end, kind)))
        return id_

    def withdraw(self, stream: Name, id_: str) -> None:
        self.apply_news()
        if (stream, id_) not in self._known:
            raise ValueError(f"the stream {stream!r} has no incident {id_!r}")
        self._append((checked_name(stream), id_, None))

    def apply_news(self) -> None:
        """Reads the file's new lines, and applies those whose streams this worker has seen."""
        if (monitor := self._monitor) is None:
            return
        with self._path.open("rb") as file:
            file.seek(self._read)
            whole_lines = file.read().rpartition(b"\n")[0]
        self._read += len(whole_lines)
        for line in filter(None, whole_lines.splitlines()):
            with suppress(msgspec.DecodeError):  # A full disk cut it short; its sender was told.
                stream, id_, fault = msgspec.json.decode(line, type=_Line)
                self._waiting[stream, id_] = fault
                if fault:
                    self._known.add((stream, id_))
                else:
                    self._known.discard((stream, id_))
        tracker = tracker_of(monitor)
        for stream, id_ in [key for key in self._waiting if tracker.serials(key[0])]:
            with suppress(ValueError):  # The incident is from before this worker's time.
                if fault := self._waiting.pop((stream, id_)):
                    monitor.mark_incident(stream, *fault, id_)
                else:
                    monitor.withdraw_incident(stream, id_)

    def _append(self, line: _Line) -> None:
        with self._path.open("ab") as file:
            # The first newline ends any line that was cut short.
            file.write(b"\n%b\n" % msgspec.json.encode(line))


def _has_counts(snapshot: Snapshot) -> bool:
    return bool(snapshot.samples or snapshot.watched)


def _ended(last: Snapshot) -> Snapshot:
    ended = last.ended + last.streams
    silent = {name: Silence(past.duration) for name, past in last.silent.items() if past.duration}
    return replace(
        last,
        streams=0,
        ended=ended,
        pending=0,
        waiting_labels=0,
        unended_incidents=0,
        silent=silent,
    )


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
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough if a fork has copied the file.


def _replace(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        Path(draft).write_bytes(data)

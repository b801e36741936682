"""Named streams: their rows, their ends, and what can be read from their histories."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmstream.compiled import Bools, Ints
from kmstream.locks import fork_safe_lock
from kmstream.monitor.rows import Name, StreamRows, checked_name
from kmstream.monitor.worst import Miss, Noise, missed, noisiest
from kmstream.runs import clock, edits, queries
from kmstream.runs.clock import Place
from kmstream.runs.inbox import Inbox
from kmstream.runs.incidents import IncidentList
from kmstream.runs.ledger import Ledger, ask_for_memory
from kmstream.runs.outcomes import ALARMED
from kmstream.runs.queries import Label, Runs
from kmstream.runs.settings import Settings
from kmstream.runs.trace import Trace, trace

_RELEASE_BATCH = 256


class Timeline(NamedTuple):
    alarms: dict[str, NDArray[Any]]  # by detector: sample indices, or epoch seconds
    labels: list[Label]


class Streams:
    """Every public method takes the lock. `at` is a sample index, or a time on the time clock."""

    def __init__(
        self,
        names: Sequence[str],
        external: Sequence[int],
        ledger: Ledger,
        rows: StreamRows | None = None,
    ) -> None:
        """`names` are the detectors', and `external` numbers those that run elsewhere."""
        self._names, self._external = list(names), list(external)
        self._ledger, self._inbox = ledger, Inbox(ledger)
        self._rows = rows or StreamRows(ledger.settings.history)
        self._tick = clock.time_tick if ledger.settings.timed else clock.index_tick
        self._lock = fork_safe_lock()

    @property
    def settings(self) -> Settings:
        return self._ledger.settings

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(self._ledger.groups)

    @property
    def kinds(self) -> tuple[str, ...]:
        with self._lock:
            return tuple(edits.kinds_in_use(self._inbox.flush()))

    @property
    def stream_count(self) -> int:
        return len(self._rows.open)

    def __contains__(self, stream: object) -> bool:
        return stream in self._rows.open

    def streams(self) -> list[Name]:
        """The names of the open streams."""
        with self._lock:
            return list(self._rows.open)

    def position(self, stream: Name) -> float | None:
        """An open or idle stream's next index, or its last time. None before its first sample."""
        with self._lock:
            log, row = self._inbox.flush().log, self._rows.current(stream)
            if row is None or not log.streams["next"][row]:
                return None
            if self.settings.timed:
                return float(clock.epoch_seconds(log.latest[row]))
            return int(log.streams["next"][row])

    def serials(self, stream: Name) -> list[int]:
        """Of the streams that have had this name, the latest first. See `on_samples`."""
        with self._lock:
            rows = self._rows.all_named(stream)
            return [int(self._ledger.log.streams["serial"][row]) for row in rows]

    def holds(self, serials: Ints) -> Bools:
        """Which of these streams are open, or ended so lately that they still take labels."""
        with self._lock:
            known = self._release().log.streams["serial"].copy()
        return np.isin(serials, known)

    def names_of(self, serials: list[Name]) -> list[Name]:
        """A stream that it no longer `holds` has no name but its serial."""
        with self._lock:
            names, known = self._rows.names(), self._ledger.log.streams["serial"].tolist()
        by_serial: dict[Name, Name] = {known[row]: name for row, name in names.items()}
        return [by_serial.get(serial, serial) for serial in serials]

    def group(self, stream: Name) -> str | None:
        """An open or idle stream's group."""
        with self._lock:
            row = self._rows.current(stream)
            number = 0 if row is None else self._ledger.log.streams["group"].item(row)
            return self._ledger.groups[number - 1] if number else None

    def advance(self, time: Place) -> None:
        """Moves `window` and `label_delay` on to this time, which otherwise only samples do."""
        if not self.settings.timed:
            raise ValueError('time passes only with clock="time"')
        with self._lock:
            self._ledger.now = max(self._ledger.now, self._tick(time))

    def end(self, stream: Name) -> None:
        """Ends a stream and frees its detectors. The last `history` ended streams take labels."""
        self.end_many([stream])

    def end_many(self, streams: Iterable[Name]) -> None:
        given = streams.tolist() if isinstance(streams, np.ndarray) else streams
        names = list(map(checked_name, [given] if isinstance(given, str) else given))
        with self._lock:
            self._end(names)
            self._forget_old_streams()

    def timeline(self, stream: Name) -> Timeline:
        """The alarms and labels in the history of the open, or last ended, stream of this name."""
        with self._lock:
            row, ledger = self._latest_row(stream), self._inbox.flush()
            alarms = {name: queries.alarms(ledger, row, d) for d, name in enumerate(self._names)}
            return Timeline(alarms, queries.labels(ledger, row))

    def trace(self, detector: str, stream: Name | None = None) -> Trace:
        """What became of each alarm and each change that history holds, as tables.

        By default it covers all streams; with a name, the open or last ended one.
        """
        with self._lock:
            ledger, number = self._release(), self._detector(detector)
            if stream is None:
                return trace(ledger, number, ledger.log.started(), self._rows.names())
            row = self._latest_row(stream)
            return trace(ledger, number, np.array([row]), {row: stream})

    def runs(self, detector: str) -> tuple[Runs, Runs]:
        """The clean runs and the delays that history holds, with their streams' numbers."""
        found = self.trace(detector)
        clean, changes = found.clean, found.changes
        return (
            Runs(clean.stream, clean.duration, clean.outcome == ALARMED),
            Runs(changes.stream, changes.delay, changes.outcome == ALARMED),
        )

    def noisiest(self, detector: str, top: int = 10) -> list[Noise]:
        """The streams with the most false alarms in their history."""
        return noisiest(self.trace(detector), top)

    def missed(self, detector: str) -> list[Miss]:
        """The changes in history that the detector missed, earliest first."""
        return missed(self.trace(detector))

    def _latest_row(self, stream: Name) -> int:
        if not (rows := self._rows.all_named(checked_name(stream))):
            raise ValueError(f"there is no stream named {stream!r}")
        return rows[0]

    def _end(self, names: Iterable[Name]) -> None:
        current, latest = self._rows.current, self._ledger.log.latest
        ending = {row: name for name in names if (row := current(name)) is not None}
        ask_for_memory(len(ending))
        with self._ledger.editing():
            for row, name in ending.items():
                self._rows.close(name)
                self._rows.idle.pop(name, None)
                self._closed(row)
                self._rows.add_ended(name, latest.item(row), row)
            self._inbox.ends += ending
            if self.settings.timed:
                self._pass_on_early_labels(ending)

    def _idle(self, names: Iterable[Name]) -> None:
        """Counts as an end until the stream comes back. Its detectors keep their states."""
        opened, ledger = self._rows.open, self._inbox.flush()
        idle = {name: opened[name] for name in names if name in opened}
        with ledger.editing():
            for name, row in idle.items():
                self._rows.close(name)
                self._rows.idle[name] = row
            ledger.count_as_ended(np.fromiter(idle.values(), np.int64))

    def _wake(self, names: list[Name]) -> None:
        stream_rows = self._rows
        rows = np.array([stream_rows.idle[name] for name in names], np.int64)
        with self._inbox.flush().editing():
            self._ledger.take_back_end(rows)
            stream_rows.open.update((name, stream_rows.idle.pop(name)) for name in names)

    def _forget_old_streams(self) -> None:
        if self._rows.idle and (surplus := self._rows.surplus_idle()):
            self._end(surplus)
        if self._rows.is_overfull:
            with self._ledger.editing():
                self._rows.forget_oldest()
        if len(self._rows.expired) >= _RELEASE_BATCH:
            self._release()

    def _pass_on_early_labels(self, ending: dict[int, Name]) -> None:
        """A time after a stream's end belongs to the next stream of its name."""
        ledger = self._ledger
        listed = ledger.incidents.keys() & ending if ledger.incidents else set()
        for row in sorted(listed):
            if waiting := edits.take_waiting_incidents(self._inbox.flush(), row):
                ledger.revise({self._row(ending[row]): IncidentList().revised(waiting)})
        rows = np.array([row for row in ending if row not in listed], np.int64)
        if self._ledger.log.labels.lengths[rows].any():
            owners, labels = edits.take_waiting(self._inbox.flush(), rows)
            names = [ending[row] for row in rows[owners].tolist()]
            self._ledger.add_labels(self._rows_of(names), labels)

    def _row(self, stream: Name) -> int:
        if stream not in self._rows.open:
            self._open([checked_name(stream)])
        return self._rows.open[stream]

    def _rows_of(self, names: list[Name]) -> Ints:
        try:
            return self._rows.rows(names)
        except KeyError:
            self._open(self._rows.unknown(names))
            return self._rows.rows(names)

    def _open(self, names: list[Name]) -> Ints:
        """Grows first and publishes last, so that no name leads to a row that an array lacks."""
        if self._rows.idle and (idle := [name for name in names if name in self._rows.idle]):
            self._wake(idle)
            names = [name for name in names if name not in self._rows.open]
        rows = self._rows.vacant(len(names))
        self._ledger.reserve(max(rows, default=-1) + 1)
        self._opening(np.array(rows, np.int64), names)
        self._rows.add(names, rows)
        return np.array(rows, np.int64)

    def _opening(self, rows: Ints, names: list[Name]) -> None:
        """For a subclass to make these rows fresh."""

    def _closed(self, row: int) -> None:
        """For a subclass to free what it holds for a row."""

    def _release(self) -> Ledger:
        ledger, stream_rows = self._inbox.flush(), self._rows
        if stream_rows.expired:
            ask_for_memory(len(stream_rows.expired))
            with ledger.editing():
                ledger.release(np.array(stream_rows.expired))
                stream_rows.free += stream_rows.expired
                stream_rows.expired.clear()
        return ledger

    def _detector(self, name: str) -> int:
        if name not in self._names:
            raise ValueError(f"there is no detector named {name!r}")
        return self._names.index(name)
